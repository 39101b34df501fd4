"""The comparison, of one feature or of a weighted sum, whose states have the largest total gain."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.jit import kernel
from coachable.rules import syntax

_TERM_PENALTY = 0.03  # Each further term must add this fraction of the attainable gain.
_NEWTON_STEPS, _RIDGE = 4, 1e-3
_MAX_REGRESSION_VALUES = 200_000


class _Split(NamedTuple):
    comparison: syntax.Comparison
    score: float


def round_number(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that is within `tolerance` of `value`."""
    if abs(value) <= tolerance:
        return 0.0
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 16))
    return next((x for x in candidates if abs(x - value) <= tolerance), value)


def build_sum(
    terms: Sequence[tuple[syntax.Expression, float]], offset: float = 0
) -> syntax.Expression:
    """Return the weighted sum as a person writes it, without factors of 1 or added negatives."""
    operands: list[syntax.Expression] = []
    for value, weight in terms:
        weight = float(abs(weight) if operands else weight)
        product = syntax.Arithmetic((syntax.Number(weight), value), ("*",))
        operands.append({1.0: value, -1.0: syntax.Negative(value)}.get(weight, product))
    weights = [weight for _, weight in terms]
    if offset or not operands:
        operands.append(syntax.Number(float(abs(offset) if operands else offset)))
        weights.append(offset)
    operators = tuple("+" if weight > 0 else "-" for weight in weights[1:])
    return syntax.Arithmetic(tuple(operands), operators) if operators else operands[0]


class ComparisonSearch:
    """`names` are the expressions whose values are the columns of `states`."""

    def __init__(
        self, names: Sequence[syntax.Expression], states: Floats, categorical: Bools, max_terms: int
    ) -> None:
        self._names, self._states, self._orders = names, states, states.T.argsort(axis=1)
        self._categories = {
            column: np.unique(states[:, column], return_inverse=True)
            for column in np.flatnonzero(categorical).tolist()
        }
        # An infinite std keeps a column out of weighted sums.
        stds = states.std(axis=0)
        self._means, self._stds = (
            states.mean(axis=0),
            np.where(stds * ~categorical > 0, stds, np.inf),
        )
        self._max_terms = min(max_terms, int(np.isfinite(self._stds).sum()))

    def find_best(self, gains: Floats) -> syntax.Comparison | None:
        """Return None unless some comparison beats keeping every state, and keeping none."""
        baseline, attainable = max(gains.sum(), 0), gains[gains > 0].sum()
        if attainable <= baseline:
            return None
        feature, *cut = _find_best_cut(self._states, self._orders, gains)
        threshold = self._build_split({int(feature): 1.0}, gains, *cut)
        splits = [max([*self._iterate_equalities(gains), threshold], key=lambda split: split.score)]
        for weights in self._fit_weights(gains, int(feature)) if self._max_terms > 1 else ():
            sums = self._states[:, list(weights)] @ list(weights.values())
            _, *cut = _find_best_cut(sums[:, None], sums[None].argsort(), gains)
            splits.append(self._build_split(weights, gains, *cut))
        penalty = _TERM_PENALTY * (attainable - baseline)
        best = max(range(len(splits)), key=lambda index: splits[index].score - penalty * index)
        return splits[best].comparison if splits[best].score > baseline + penalty else None

    def _iterate_equalities(self, gains: Floats) -> Iterator[_Split]:
        for column, (categories, indices) in self._categories.items():
            totals = np.bincount(indices, gains)
            for operator, scores in (("==", totals), ("!=", totals.sum() - totals)):
                value = syntax.Number(float(categories[scores.argmax()]))
                yield _Split(syntax.Comparison(self._names[column], operator, value), scores.max())

    def _fit_weights(self, gains: Floats, first_feature: int) -> list[dict[int, float]]:
        """Add features one by one to a logistic regression of the gains' signs."""
        rows = np.flatnonzero(gains)
        rows = rows[:: 1 + len(rows) * len(self._stds) // _MAX_REGRESSION_VALUES]
        inputs = (self._states[rows] - self._means) / self._stds
        labels, sizes = gains[rows] > 0, np.abs(gains[rows])
        sizes, features, results = sizes / sizes.sum(), [first_feature], []
        while True:
            design = np.column_stack([inputs[:, features], np.ones(len(rows))])
            weights = np.zeros(len(features) + 1)
            for _ in range(_NEWTON_STEPS + 1):
                predictions = 0.5 + 0.5 * np.tanh(design @ weights / 2)
                errors = sizes * (labels - predictions)
                curvatures = sizes * predictions * (1 - predictions)
                hessian = design.T * curvatures @ design + _RIDGE * np.eye(len(weights))
                weights += np.linalg.solve(hessian, design.T @ errors - _RIDGE * weights)
            if len(features) > 1:
                results.append(self._simplify_weights(features, weights[:-1]))
            if len(features) == self._max_terms:
                return results
            # The score test: the gradient along a feature, beyond what the others explain.
            overlaps = design.T * curvatures @ inputs
            variances = curvatures @ np.square(inputs) - (
                overlaps * np.linalg.solve(hessian, overlaps)
            ).sum(axis=0)
            statistics = np.square(errors @ inputs) / (variances + _RIDGE)
            statistics[features] = -1
            features.append(int(statistics.argmax()))

    def _simplify_weights(self, features: list[int], weights: Floats) -> dict[int, float]:
        """Return rounded weights on the raw features. The most important is 1, and comes first."""
        order = np.argsort(-np.abs(weights))
        raw = (weights / self._stds[features])[order]
        ratios = (raw / (raw[0] or 1)).tolist()
        return {
            features[i]: round_number(x, 0.04 * abs(x))
            for i, x in zip(order, ratios, strict=True)
            if x
        } or {features[0]: 1.0}

    def _build_split(
        self, weights: dict[int, float], gains: Floats, low: float, high: float, sign: float
    ) -> _Split:
        sums = self._states[:, list(weights)] @ list(weights.values())
        tolerance = max(0.49 * (high - low), 0.01 * sums.std())
        threshold = round_number((low + high) / 2, tolerance)
        left = build_sum([(self._names[index], weight) for index, weight in weights.items()])
        holds = sign * sums > sign * threshold
        comparison = syntax.Comparison(left, ">" if sign > 0 else "<", syntax.Number(threshold))
        return _Split(comparison, float(gains[holds].sum()))


@kernel
def _find_best_cut(
    states: Floats, orders: Ints, gains: Floats
) -> tuple[float, float, float, float]:
    """Return the column, the values on both sides of the cut, and 1 if the upper side is kept."""
    total, best_score, best = gains.sum(), -math.inf, (0.0, 0.0, 0.0, 1.0)
    for column in range(len(orders)):
        below, previous = 0.0, math.inf
        for row in orders[column]:
            if gains[row] == 0:
                continue
            value = states[row, column]
            if value > previous and max(below, total - below) > best_score:
                best_score = max(below, total - below)
                best = float(column), previous, value, 1.0 if total - below > below else -1.0
            below, previous = below + gains[row], value
    return best
