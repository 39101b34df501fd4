"""Learning curves with confidence bands."""

import io
import itertools
import warnings
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coachable.experiments.results import FigureResult
from coachable.experiments.verdicts import MetricFormatter
from coachable.runs.curves import COLORS, create_axes, get_figure

_BASELINE_COLOR = "#5f6672"
_DASH_PATTERNS = ("solid", "dashdot", "dotted")
# Above these counts, the bands obscure the curves and the legend obscures the plot.
_MAX_BAND_COUNT = 8
_MAX_LEGEND_ENTRIES = 24
_MAX_LABEL_LENGTH = 70
_LEGEND_ROW_INCHES = 0.22
_Y_PADDING = 0.1
_WIDE_INCHES, _NARROW_INCHES = (8.6, 4.2), (4.0, 3.4)


class LineStyle(NamedTuple):
    color: str
    dash: str


def assign_line_styles(result: FigureResult) -> dict[str, LineStyle]:
    """Make the baseline gray and fixed policies dashed. Rules have the color of their learner."""
    comparison = result.comparison
    unused = itertools.cycle(LineStyle(color, dash) for dash in _DASH_PATTERNS for color in COLORS)
    styles = {comparison.baseline: LineStyle(_BASELINE_COLOR, "solid")}
    styles |= {name: next(unused) for name in comparison.contrasts}
    for learner, rules_only in result.rules_only.items():
        styles.setdefault(rules_only, LineStyle(styles[learner].color, "dashed"))
    names = comparison.standings
    return {name: styles.get(name) or LineStyle(next(unused).color, "dashed") for name in names}


def render_standalone(result: FigureResult, title: str) -> dict[str, bytes]:
    """Return the plot with its title and legend, by file format."""
    axes = _plot_curves(result, _truncate_label(title))
    figure, names = get_figure(axes), list(result.comparison.standings)[:_MAX_LEGEND_ENTRIES]
    column_count = 2 if max(map(len, names)) <= _MAX_LABEL_LENGTH * 0.6 else 1
    lines, labels = axes.lines[: len(names)], list(map(_truncate_label, names))
    legend = figure.legend(
        lines, labels, loc="outside lower center", ncols=column_count, frameon=False
    )
    for label in legend.get_texts():
        label.set_parse_math(False)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * len(names) / column_count)
    return {file_format: _render_figure(figure, file_format) for file_format in ("png", "svg")}


def render_embedded(result: FigureResult) -> tuple[bytes, bytes]:
    """Return SVG for wide and narrow screens. The legend is in the HTML, where it can wrap."""
    axes = _plot_curves(result, "")
    figure = get_figure(axes)
    figure.set_size_inches(_WIDE_INCHES)
    wide_svg = _render_figure(figure, "svg")
    figure.set_size_inches(_NARROW_INCHES)
    axes.locator_params(axis="x", nbins=4)
    return wide_svg, _render_figure(figure, "svg")


def _plot_curves(result: FigureResult, title: str) -> Axes:
    config, standings = result.comparison.metric_config, result.comparison.standings
    formatter, is_rate = MetricFormatter(config), config.measure == "success"
    y_label = (
        f"{formatter.measure_name.capitalize()}, last {formatter.format_length(config.window)}"
    )
    axes = create_axes(title, config.axis.capitalize(), y_label, rate=is_rate)
    # The first points average so few episodes that their noise would dominate the y range.
    is_visible = config.points >= config.jumpstart_window / 2
    points = config.points[is_visible]
    for name, style in assign_line_styles(result).items():
        standing = standings[name]
        # The curve of a fixed policy is only noise around its mean, so plot the mean.
        band = standing.band if standing.is_learner else standing.estimates["area"]
        mean, low, high = (np.broadcast_to(row, is_visible.shape)[is_visible] for row in band)
        width, alpha = (2.0, 0.16) if standing.is_learner else (1.3, 0.06)
        axes.plot(points, mean, color=style.color, linestyle=style.dash, linewidth=width)
        if len(standings) <= _MAX_BAND_COUNT:
            low, high = np.where(np.isfinite(high), [low, high], np.nan)
            low, high = np.clip([low, high], 0, 1) if is_rate else (low, high)
            axes.fill_between(points, low, high, color=style.color, alpha=alpha, linewidth=0)
    axes.set_xlim(0, config.horizon)
    # The band of a few runs may be many times wider than the scores, and would flatten the curves.
    scores = np.concatenate([standing.curves[:, is_visible] for standing in standings.values()])
    bottom, top = axes.get_ylim()
    if padding := _Y_PADDING * np.ptp(scores):
        bottom, top = max(bottom, scores.min() - padding), min(top, scores.max() + padding)
    axes.set_ylim(0 if is_rate else bottom, top)
    return axes


def _render_figure(figure: Figure, file_format: str) -> bytes:
    """Render deterministically: the same figure gives the same bytes."""
    buffer = io.BytesIO()
    svg_settings = mpl.rc_context({"svg.hashsalt": "coachable", "svg.fonttype": "none"})
    with svg_settings, warnings.catch_warnings():
        # SVG and HTML store names as text, so they display characters that this font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=file_format, dpi=160, metadata={"Date": None})
    return buffer.getvalue()


def _truncate_label(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}…"
