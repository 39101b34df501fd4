"""Exact optimization of a clause's thresholds, and pruning of redundant literals."""

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.induction.clauses import Clause, evaluate_clause, is_below
from coachable.induction.examples import LabeledExamples
from coachable.induction.objectives import FScore
from coachable.induction.thresholds import round_midpoints

_MAX_SWEEPS = 3
_MAX_ROUNDING_LOSS = 0.002  # Relative to the error, so that a perfect fit stays perfect.


def refine_clause(
    clause: Clause, examples: LabeledExamples, objective: FScore, subset: Bools
) -> Clause:
    """Optimize the thresholds by coordinate ascent, scored on the examples in `subset`."""
    values = {literal.template: literal.template.compute_values(examples) for literal in clause}
    for _ in range(_MAX_SWEEPS):
        previous = clause
        for literal in previous:
            template, threshold, group = literal
            others = tuple(other for other in clause if other is not literal)
            other_values = [values[other.template] for other in others]
            covered, groups = evaluate_clause(others, other_values, len(examples))
            # Only objects that satisfy the rest of the literal's group are candidates.
            minima = np.where(groups.get(group, True), values[template], np.inf).min(axis=0)
            scorer = _ThresholdScorer(
                minima, template.precision, covered & subset, examples, objective
            )
            if template.category is None:
                threshold = scorer.find_best_threshold(threshold)
            base_score = objective.compute_score(*examples.count_covered(covered & subset))
            gain = scorer.score_threshold(threshold) - base_score
            is_useful = gain > objective.penalty * template.cost / 2
            clause = (*others, literal._replace(threshold=threshold)) if is_useful else others
        if clause == previous:
            break
    return clause


class _ThresholdScorer:
    def __init__(
        self,
        values: Floats,
        precision: int,
        subset: Bools,
        examples: LabeledExamples,
        objective: FScore,
    ) -> None:
        self._objective, self._precision = objective, precision
        self._class_weights = np.array([[examples.positive_weight], [examples.negative_weight]])
        split = np.count_nonzero(subset[: examples.positive_count])
        self._values_by_class = [np.sort(part) for part in np.split(values[subset], [split])]

    def score_threshold(self, threshold: float) -> float:
        masks = (is_below(part, threshold, self._precision) for part in self._values_by_class)
        counts = [[np.count_nonzero(mask)] for mask in masks]
        return float(self._objective.compute_score(*(self._class_weights * counts))[0])

    def find_best_threshold(self, current: float) -> float:
        distinct = np.unique(np.concatenate(self._values_by_class))
        distinct = distinct[np.isfinite(distinct)]
        if len(distinct) < 2:
            return current
        counts = [np.searchsorted(part, distinct[1:]) for part in self._values_by_class]
        index = self._objective.compute_score(*(self._class_weights * counts)).argmax()
        midpoint = float(round_midpoints(distinct[index], distinct[index + 1]))
        best = max(midpoint, current, key=self.score_threshold)
        best_score = self.score_threshold(best)
        min_score = best_score - _MAX_ROUNDING_LOSS * (1 - best_score)
        rounded = (float(f"{best:.{digits}g}") for digits in range(1, 18))
        return next((value for value in rounded if self.score_threshold(value) >= min_score), best)
