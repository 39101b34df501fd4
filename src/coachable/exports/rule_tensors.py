"""Rules as ONNX: the nodes of a ground graph, and the votes and ranks that they give."""

import math
from collections.abc import Sequence

import numpy as np

from coachable.advice.sources import MAX_RANK
from coachable.arrays import Float32s
from coachable.exports.tensors import Tensor, concatenate
from coachable.rules.graph import NO_NODE, Graph, Node, Op
from coachable.rules.program import find_threshold_aliases

_ONNX_OPS = {
    Op.ADD: "Add",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.POWER: "Pow",
    Op.LT: "Less",
    Op.LE: "LessOrEqual",
} | {
    op: op.name.title()
    for op in (
        *(Op.MIN, Op.MAX, Op.ABS, Op.SQRT, Op.SIN, Op.COS, Op.LOG, Op.EXP, Op.FLOOR, Op.ROUND),
        *(Op.NOT, Op.AND, Op.OR),
    )
}


class GraphTranslator:
    """Translates each node once, to a (batch, 1) tensor or to a constant that broadcasts."""

    def __init__(self, graph: Graph, columns: Tensor, masks: Tensor | None = None) -> None:
        self._graph, self._columns, self._masks = graph, columns, masks
        self._tensors: dict[int, Tensor] = {}
        self._zeros = (columns.take([0]) > 0).select(0, 0)

    def translate(self, nodes: Sequence[int]) -> Tensor:
        """Return (batch, nodes) float64 values. A condition is 1 or 0."""
        reachable = self._graph.find_reachable(nodes)
        aliases = find_threshold_aliases(self._graph, reachable)
        for index in reachable:
            if index not in self._tensors:
                self._tensors[index] = self._translate_node(
                    self._graph.nodes[index], aliases.get(index)
                )
        distinct, positions = np.unique(nodes, return_inverse=True)
        values = [
            self._tensors[node].astype(np.float64) + self._zeros for node in distinct.tolist()
        ]
        return concatenate([*values, self._zeros]).take(positions)

    def _translate_node(self, node: Node, alias: float | None) -> Tensor:
        op, value, add_constant = node.op, node.value, self._columns.graph.add_constant
        if op == Op.COLUMN:
            return self._columns.take([int(value)])
        if op == Op.CONSTANT:
            return add_constant([[value]], np.float64)
        if op == Op.UNMASKED and self._masks is not None:
            return self._masks.take([int(value)])
        if op in (Op.UNMASKED, Op.FALSE):
            return add_constant([[op == Op.UNMASKED]], np.bool_)
        left, *right = (self._tensors[x] for x in (node.left, node.right) if x != NO_NODE)
        if op in _ONNX_OPS:
            return left.apply(_ONNX_OPS[op], *right)
        if right:
            return _translate_binary(op, left, right[0], value)
        is_equal = left.equals(value) | left.equals(alias)
        strictly = left < value if op <= Op.LE_VALUE else left > value
        return strictly | is_equal if op in (Op.LE_VALUE, Op.GE_VALUE) else strictly & ~is_equal


def _translate_binary(op: Op, left: Tensor, right: Tensor, default: float) -> Tensor:
    if op == Op.SELECT:
        return right.select(left, default)
    if op == Op.FMIN:
        return (left.apply("IsNaN") | (right < left)).select(right, left)
    if op == Op.MODULO:
        remainder = left.apply("Mod", right, fmod=1)  # It has the sign of `left`.
        return (remainder * right < 0).select(remainder + right, remainder)
    angle = (left.equals(0) & right.equals(0)).select(0, (left / right).apply("Atan"))
    return (right < 0).select(angle + (left < 0).select(-math.pi, math.pi), angle)


def build_greedy_votes(values: Tensor) -> Tensor:
    """As `compute_greedy_votes`."""
    is_finite = ~(values.apply("IsNaN") | values.apply("IsInf"))
    maxima = is_finite.select(values, -np.inf).reduce("Max")
    rejected = is_finite & (values < maxima)
    return (values.equals(maxima) & rejected.any()).select(1, 0) - rejected.select(1, 0)


def build_ranks(votes: Tensor, margins: Float32s, action_count: int) -> Tensor:
    """As `AdviceSources.compute_ranks`, from (batch, sources, actions) `votes`."""
    counts = (votes < 0).select(len(margins) + 1, votes * -1).reduce("Sum")
    totals = (votes * -margins[:, None]).reduce("Sum")
    # Axis 1 is the action that is ranked, and axis 2 the one that it is compared with.
    own_counts, own_totals = (x.reshape(-1, action_count, 1) for x in (counts, totals))
    has_same_count = counts.equals(own_counts)
    is_better = (counts < own_counts) | (has_same_count & (totals < own_totals))
    level_sizes = (has_same_count & totals.equals(own_totals)).select(1, 0).reduce("Sum")
    ranks = (is_better.select(1, 0) / level_sizes).reduce("Sum", 2, keepdims=False)
    return ranks.apply("Round").apply("Min", MAX_RANK)


def apply_ranks(values: Tensor, ranks: Tensor, weight: float) -> Tensor:
    """As `apply_advice`."""
    if math.isfinite(weight):
        return values - weight * ranks
    spans = values.reduce("Max") - values.reduce("Min")
    return values - (spans > 0).select(2 * spans, 1) * ranks
