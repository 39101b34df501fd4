"""Learning curves: smoothing, and the style that every plot shares."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from coachable.arrays import Floats
from coachable.envs.episode_log import History

# Okabe and Ito's palette, which stays distinct for color-blind readers.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MAX_POINTS = 2000


def compute_trailing_mean(values: Floats, window: int) -> Floats:
    """Return the moving average along the last axis, over fewer values at the start."""
    sums = np.cumsum(values, axis=-1, dtype=np.float64)
    sums[..., window:] -= sums[..., :-window].copy()
    return sums / np.minimum(np.arange(1, sums.shape[-1] + 1), window)


def create_axes(title: str, x_label: str, y_label: str, *, rate: bool = False) -> Axes:
    axes = Figure(figsize=(7.2, 4.2), layout="constrained").add_subplot()
    axes.set_title(title, loc="left", fontweight="bold", parse_math=False)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.margins(x=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
    if rate:
        axes.yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))
    return axes


def get_figure(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def draw_learning_curve(history: History, title: str) -> bytes:
    """Return a PNG of one run's success rate or, if the task reports no success, its return."""
    rate = not np.isnan(history.successes).all()
    scores = np.nan_to_num(history.successes) if rate else history.returns
    window = int(np.clip(len(scores) // 10, 1, 500))
    measure = "Success rate" if rate else "Return"
    axes = create_axes(title, "Episodes", f"{measure}, mean of the last {window}", rate=rate)
    points = slice(None, None, len(scores) // _MAX_POINTS + 1)
    episodes = np.arange(1, len(scores) + 1)
    if not rate:
        axes.plot(episodes[points], scores[points], ".", color=COLORS[0], alpha=0.2, markersize=3)
    # The first few means are of so few episodes that they would only stretch the axis.
    is_stable = episodes[points] > window // 4
    means = compute_trailing_mean(scores, window)
    axes.plot(episodes[points][is_stable], means[points][is_stable], color=COLORS[0])
    axes.set_xlim(left=0)
    png = io.BytesIO()
    get_figure(axes).savefig(png, format="png", dpi=130)
    return png.getvalue()
