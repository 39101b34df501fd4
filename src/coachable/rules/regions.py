"""Ground conditions as unions of polyhedra, for the static analysis of rules."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.rules.graph import NO_NODE, Graph, Op
from coachable.rules.precision import INTEGER, UNKNOWN, is_exact
from coachable.rules.schema import Schema

_MAX_STEPS_PER_SEARCH = 10_000
_MAX_SEGMENTS = 16

type LinearForm = dict[int, float]
"""The coefficient of each node. The key NO_NODE holds the constant term."""
type _Limits = dict[tuple[int, int], tuple[float, bool]]
"""Maps (node, sign) to (limit, is_inclusive), for the tightest `sign * node <= limit`."""
type _Goals = tuple[int, bool, _Goals] | None
"""A linked list of boolean nodes, each with its required truth value."""
type _SearchState = tuple[_Goals, Polyhedron]


class AffineFunction(NamedTuple):
    weights: Floats
    offset: float


class SearchLimitError(Exception):
    """The enumeration of a condition's polyhedra exceeded its step limit."""


class Inequality(NamedTuple):
    """`form < 0` if strict, otherwise `form <= 0`."""

    form: LinearForm
    strict: bool


class _Segment(NamedTuple):
    """One segment of a piecewise linear function, which equals `form` where `guards` hold."""

    guards: tuple[Inequality, ...]
    form: LinearForm


class Polyhedron(NamedTuple):
    univariate: _Limits
    multivariate: tuple[Inequality, ...]

    @property
    def inequalities(self) -> list[Inequality]:
        return [
            Inequality({node: sign, NO_NODE: -limit}, not is_inclusive)
            for (node, sign), (limit, is_inclusive) in self.univariate.items()
        ] + list(self.multivariate)


class LinearRegionAnalyzer:
    """Interprets graph nodes as piecewise linear functions. A nonlinear node is a free variable.

    Args:
        step_budget: The total for all searches. Once it is spent, they raise `SearchLimitError`.
    """

    def __init__(self, graph: Graph, schema: Schema, step_budget: float = math.inf) -> None:
        self._graph, self._schema, self.step_budget = graph, schema, step_budget
        self._segments: dict[int, list[_Segment]] = {}

    def find_affine_function(self, node: int) -> AffineFunction | None:
        """Return a numeric node as a function of the features, or None if it is not affine."""
        (_, form), *other_segments = self._get_segments(node)
        weights = np.zeros(len(self._schema.features))
        for variable in form.keys() - {NO_NODE}:
            if (index := self.find_feature_index(variable)) is None:
                return None
            weights[index] = form[variable]
        return None if other_segments else AffineFunction(weights, form.get(NO_NODE, 0.0))

    def iterate_regions(self, condition: int) -> Iterator[Polyhedron]:
        """Yield polyhedra whose union is `condition`, except those with an empty interval."""
        stack: list[_SearchState] = [((condition, True, None), Polyhedron({}, ()))]
        for _ in range(_MAX_STEPS_PER_SEARCH):
            if not stack:
                return
            if self.step_budget <= 0:
                break
            self.step_budget -= 1
            goals, region = stack.pop()
            if goals is None:
                yield region
            else:
                stack += self._expand_goal(*goals, region)
        raise SearchLimitError

    def find_feature_index(self, node: int) -> int | None:
        return self._graph.find_feature_index(node, len(self._schema.features))

    def get_range(self, node: int) -> tuple[float, float]:
        """Return the bounds on a node's value that the schema or its operation guarantees."""
        if (index := self.find_feature_index(node)) is not None:
            return float(self._schema.low[index]), float(self._schema.high[index])
        op = self._graph.nodes[node].op
        if op in (Op.SIN, Op.COS):
            return -1.0, 1.0
        return (0.0 if op in (Op.ABS, Op.SQRT, Op.EXP) else -np.inf), np.inf

    def _expand_goal(
        self, node: int, polarity: bool, tail: _Goals, region: Polyhedron
    ) -> list[_SearchState]:
        op, left, right, value = self._graph.nodes[node]
        if op == Op.FALSE:
            return [] if polarity else [(tail, region)]
        if op == Op.UNMASKED:
            return [(tail, region)]  # The mask may have either value.
        if op == Op.NOT:
            return [((left, not polarity, tail), region)]
        if op in (Op.AND, Op.OR):
            if (op == Op.AND) != polarity:
                return [((operand, polarity, tail), region) for operand in (right, left)]
            # Branch on disjunctions last, when the other conjuncts can already prune most cases.
            if self._is_disjunction(left, polarity):
                left, right = right, left
            return [((left, polarity, (right, polarity, tail)), region)]
        rhs = self._get_segments(right) if op >= Op.LT else [_Segment((), {NO_NODE: value})]
        sign = 1 if (op not in (Op.GT_VALUE, Op.GE_VALUE)) == polarity else -1
        strict = (op in (Op.LT_VALUE, Op.GT_VALUE, Op.LT)) == polarity
        subregions = []
        for first, second in itertools.product(self._get_segments(left), rhs):
            row = Inequality(_combine_forms(first.form, sign, second.form, -sign), strict)
            subregions.append(self._intersect_region(region, (*first.guards, *second.guards, row)))
        return [(tail, subregion) for subregion in subregions if subregion is not None]

    def _is_disjunction(self, node: int, polarity: bool) -> bool:
        op, left, _, _ = self._graph.nodes[node]
        if op == Op.NOT:
            return self._is_disjunction(left, not polarity)
        return op == (Op.OR if polarity else Op.AND)

    def _intersect_region(
        self, region: Polyhedron, inequalities: tuple[Inequality, ...]
    ) -> Polyhedron | None:
        """Add `inequalities` to `region`. Return None if the result is trivially empty."""
        limits, multivariate = dict(region.univariate), region.multivariate
        for row in inequalities:
            nodes, constant = row.form.keys() - {NO_NODE}, row.form.get(NO_NODE, 0.0)
            if len(nodes) > 1:
                multivariate += (row,)
            elif nodes:
                (node,) = nodes
                sign = 1 if row.form[node] > 0 else -1
                limit = (-constant / abs(row.form[node]), not row.strict)
                limits[node, sign] = min(limit, limits.get((node, sign), limit))
                if self._is_interval_empty(node, limits):
                    return None
            elif not (constant < 0 if row.strict else constant <= 0):
                return None
        return Polyhedron(limits, multivariate)

    def _is_interval_empty(self, node: int, limits: _Limits) -> bool:
        index = self.find_feature_index(node)
        precision = UNKNOWN if index is None else self._graph.precisions[index]
        low, high = self.get_range(node)
        if not is_exact(precision):
            # A float32 bound that prints as 0.07 must equal the 0.07 in a rule.
            low, high = _round_as_printed(low), _round_as_printed(high)
        upper, includes_upper = min(limits.get((node, 1), (high, True)), (high, True))
        negated_lower, includes_lower = min(limits.get((node, -1), (-low, True)), (-low, True))
        lower = -negated_lower
        if index is not None and (self._schema.categorical[index] or precision == INTEGER):
            max_integer = np.floor(upper) if includes_upper else np.ceil(upper) - 1
            min_integer = np.ceil(lower) if includes_lower else np.floor(lower) + 1
            return bool(min_integer > max_integer)
        return lower > upper or (lower == upper and not (includes_upper and includes_lower))

    def _get_segments(self, root: int) -> list[_Segment]:
        if root not in self._segments:
            for node in self._graph.find_reachable([root]):
                if node not in self._segments:
                    segments = self._compute_segments(node)
                    is_usable = 0 < len(segments) <= _MAX_SEGMENTS and all(
                        np.isfinite(list(segment.form.values())).all() for segment in segments
                    )
                    self._segments[node] = segments if is_usable else [_Segment((), {node: 1.0})]
        return self._segments[root]

    def _compute_segments(self, node: int) -> list[_Segment]:
        """Return the linear segments of `node`, or [] if it is not piecewise linear."""
        op, left, right, value = self._graph.nodes[node]
        if op == Op.CONSTANT:
            return [_Segment((), {NO_NODE: value})]
        if op == Op.ABS:
            return [
                _Segment((*guards, Inequality(_scale_form(signed, -1), False)), signed)
                for guards, form in self._segments[left]
                for signed in (_scale_form(form, 1), _scale_form(form, -1))
            ]
        if right == NO_NODE:
            return []
        segments = []
        for first, second in itertools.product(self._segments[left], self._segments[right]):
            if not (results := _apply_operation(op, first.form, second.form)):
                return []
            operand_guards = first.guards + second.guards
            segments += [_Segment(operand_guards + guards, form) for guards, form in results]
        return segments


def _apply_operation(op: Op, left: LinearForm, right: LinearForm) -> list[_Segment]:
    if op in (Op.ADD, Op.SUBTRACT):
        return [_Segment((), _combine_forms(left, 1, right, 1 if op == Op.ADD else -1))]
    if op in (Op.MIN, Op.MAX):
        sign = 1 if op == Op.MIN else -1
        return [
            _Segment((Inequality(_combine_forms(selected, sign, other, -sign), False),), selected)
            for selected, other in ((left, right), (right, left))
        ]
    if op == Op.MULTIPLY and left.keys() <= {NO_NODE}:
        left, right = right, left
    factor = right.get(NO_NODE, 0.0)
    if right.keys() <= {NO_NODE} and (op == Op.MULTIPLY or (op == Op.DIVIDE and factor)):
        return [_Segment((), _scale_form(left, factor if op == Op.MULTIPLY else 1 / factor))]
    return []


def _scale_form(form: LinearForm, factor: float) -> LinearForm:
    return _combine_forms(form, factor, {}, 0)


def _combine_forms(x: LinearForm, a: float, y: LinearForm, b: float) -> LinearForm:
    """Return `a * x + b * y`, without zero coefficients."""
    total = {node: a * coefficient for node, coefficient in x.items()}
    for node, coefficient in y.items():
        total[node] = total.get(node, 0.0) + b * coefficient
    return {node: coefficient for node, coefficient in total.items() if coefficient}


@functools.lru_cache(maxsize=4096)
def _round_as_printed(bound: float) -> float:
    with np.errstate(over="ignore"):
        rounded = np.float32(bound)
    return float(str(rounded)) if float(rounded) == bound and not bound.is_integer() else bound
