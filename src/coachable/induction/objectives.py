"""Clause scores from true and false positives. Each literal must gain at least `penalty`."""

from dataclasses import dataclass

from coachable.arrays import Floats

# The best of thousands of literals corrects a few examples by chance, so it must correct more.
_CHANCE_CORRECTIONS = 4
_MAX_PENALTY = 0.01


@dataclass(frozen=True)
class FScore:
    """The F-beta score: F1 by default, and weighted towards precision if `beta` is below 1."""

    positive_count: float
    penalty: float = 0.0
    beta: float = 1.0
    base_counts: tuple[float, float] = (0.0, 0.0)
    """The true and false positives of the rule's other clauses."""

    def compute_score[T: (float, Floats)](self, true_positives: T, false_positives: T) -> T:
        weight, (base_true, base_false) = self.beta**2, self.base_counts
        covered = true_positives + false_positives + (base_true + base_false)
        denominator = covered + weight * self.positive_count
        return (1 + weight) * (true_positives + base_true) / denominator


def compute_literal_penalty(positive_count: int) -> float:
    """Return the F1 that each additional literal must gain."""
    return min(_CHANCE_CORRECTIONS / positive_count, _MAX_PENALTY)
