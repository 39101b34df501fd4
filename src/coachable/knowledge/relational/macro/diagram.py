"""A macro's diagram: a column of nodes, with the rules of each arc beside its source node.

The font is monospaced, so x is measured in characters and y in lines.
"""

import io
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from coachable.errors import CoachableError
from coachable.knowledge.relational.macro.fsm import ANY_NODE, Node, get_destination, get_preference
from coachable.rules.names import NameIndex
from coachable.rules.syntax import And, Branch
from coachable.storage.outputs import write_output

_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_LINES, _MAX_RULES, _MAX_RULE_LINES = 1500, 3, 8
_TEXT_WIDTH, _PADDING, _ARC_SPACING, _BOX_SPACING = 64, 2, 2.5, 1.5
_FONT_SIZE = 8
_CHARACTER_INCHES, _LINE_INCHES = 0.605 * _FONT_SIZE / 72, 1.45 * _FONT_SIZE / 72
_GRAY = "#5f6672"
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B07A00", "#6A4C9C")

type _Point = tuple[float, float]
type _ScoredRule = tuple[float, list[str]]


class _Box(NamedTuple):
    name: str
    rule_lines: list[str]
    arcs: dict[int, list[str]]
    """The lines of each arc's label, by destination index."""

    @property
    def height(self) -> float:
        return max(len(self.rule_lines), sum(len(label) + 1 for label in self.arcs.values())) + 2.5


class _Layout(NamedTuple):
    tops: list[float]
    """The y of each box, followed by the y of the bottom edge."""
    box_width: float
    first_arc_x: float

    @classmethod
    def from_boxes(cls, boxes: list[_Box]) -> Self:
        tops = list(itertools.accumulate((box.height + _BOX_SPACING for box in boxes), initial=0.0))
        box_lines = (line for box in boxes for line in (box.name, *box.rule_lines))
        arc_lines = (line for box in boxes for label in box.arcs.values() for line in label)
        box_width = min(max(map(len, box_lines)), _TEXT_WIDTH) + 3 * _PADDING
        return cls(tops, box_width, box_width + max(map(len, arc_lines), default=0) + 3 * _PADDING)


def draw_diagram(nodes: Sequence[Node], any_node: Node, path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise CoachableError(f"a diagram's path must end in {', '.join(_SUFFIXES)}; got {path}")
    names = NameIndex(node.name for node in nodes)
    visible_nodes = [*nodes, any_node] if any_node.branches else nodes
    boxes = [_build_box(node, names) for node in visible_nodes]
    layout = _Layout.from_boxes(boxes)
    if (bottom := layout.tops[-1]) > _MAX_LINES:
        raise CoachableError(f"the diagram needs {bottom:,.0f} lines; the limit is {_MAX_LINES:,}")
    width, height = layout.first_arc_x + _ARC_SPACING * len(nodes) + 4, bottom + 3
    figure = Figure(figsize=(width * _CHARACTER_INCHES, height * _LINE_INCHES))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-2, width - 2), ylim=(height - 3, -3))
    axes.set_axis_off()
    _draw_text(axes, (5, -2.2), ["start"], _GRAY)
    _draw_arrow(axes, (3, -2.4), (3, 0), _GRAY)
    for index, box in enumerate(boxes):
        color = _GRAY if box.name == ANY_NODE else _COLORS[index % len(_COLORS)]
        _draw_box(axes, box, layout.tops[index], layout.box_width, color)
        _draw_arcs(axes, box, layout.tops[index], layout)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=130)
    write_output(path, image.getvalue(), overwrite=overwrite)


def _build_box(node: Node, names: NameIndex) -> _Box:
    rules: dict[int | None, list[_ScoredRule]] = {}
    for statement in node.advice.statements:
        for index, branch in enumerate(statement.branches):
            score = get_preference(branch).margin
            prefix = "" if score is None else f"[{score:.2f}] "
            for action in get_preference(branch).actions:
                destination = get_destination(action)
                first, *rest = _format_branch(branch, "" if destination else str(action), index > 0)
                lines = _wrap_lines([prefix + first, *(" " * len(prefix) + line for line in rest)])
                key = names.find(destination) if destination else None
                rules.setdefault(key, []).append((1 if score is None else score, lines))
    arcs = {key: _format_top_rules(label) for key, label in rules.items() if key is not None}
    return _Box(node.name, _format_top_rules(rules.get(None, [])), arcs)


def _format_branch(branch: Branch, action: str, is_else: bool) -> Iterator[str]:
    """Yield lines such as `pass(Teammate)`, `if a`, `and b`."""
    condition = branch.condition
    if action or condition is None:
        yield "else " * is_else + action or "always"
    if condition is not None:
        first, *rest = condition.operands if isinstance(condition, And) else [condition]
        yield f"{'else ' * (is_else and not action)}if {And((first,))}"
        yield from (f"  and {And((operand,))}" for operand in rest)


def _wrap_lines(lines: list[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(_TEXT_WIDTH, subsequent_indent=" " * 13)
    wrapped = [part for line in lines for part in wrapper.wrap(line)]
    return wrapped[:_MAX_RULE_LINES] + ["    …"] * (len(wrapped) > _MAX_RULE_LINES)


def _format_top_rules(rules: list[_ScoredRule]) -> list[str]:
    ranked = sorted(rules, key=lambda rule: -rule[0])
    lines = [line for _, rule_lines in ranked[:_MAX_RULES] for line in rule_lines]
    return lines + [f"… and {len(rules) - _MAX_RULES} more"] * (len(rules) > _MAX_RULES)


def _draw_box(axes: Axes, box: _Box, top: float, width: float, color: str) -> None:
    patch = FancyBboxPatch((0, top), width, box.height, "round,pad=0,rounding_size=1.5")
    patch.set_mutation_aspect(_CHARACTER_INCHES / _LINE_INCHES)
    line_style = "dashed" if box.name == ANY_NODE else "solid"
    patch.set(facecolor=(color, 0.07), edgecolor=color, linestyle=line_style)
    axes.add_patch(patch)
    _draw_text(axes, (_PADDING, top + 0.5), [box.name[:_TEXT_WIDTH]], color, weight="bold")
    _draw_text(axes, (_PADDING, top + 2), box.rule_lines, "black")


def _draw_arcs(axes: Axes, box: _Box, top: float, layout: _Layout) -> None:
    """Draw outgoing arcs. All arcs to a node share one vertical line and end beside its name."""
    y, box_x = top + 1.7, layout.box_width
    for destination, label in box.arcs.items():
        color, end_y = _COLORS[destination % len(_COLORS)], layout.tops[destination] + 1
        arc_x = layout.first_arc_x + _ARC_SPACING * destination
        _draw_text(axes, (box_x + _PADDING, y), label, "black")
        y += len(label) + 0.2
        axes.plot([box_x, arc_x, arc_x], [y, y, end_y], color=color, linewidth=1.2)
        _draw_arrow(axes, (arc_x, end_y), (box_x, end_y), color)
        y += 0.8


def _draw_text(
    axes: Axes, top_left: _Point, lines: list[str], color: str, weight: str = "normal"
) -> None:
    font = {"family": "monospace", "size": _FONT_SIZE, "weight": weight, "color": color}
    for index, line in enumerate(lines):
        axes.text(top_left[0], top_left[1] + index + 0.75, line, font, parse_math=False)


def _draw_arrow(axes: Axes, start: _Point, end: _Point, color: str) -> None:
    style = {"arrowstyle": "-|>", "color": color, "linewidth": 1.2, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", end, start, arrowprops=style)
