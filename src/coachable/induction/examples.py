"""Labeled examples: pairs of a state and a grounding of an action's variables."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coachable.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class LabeledExamples:
    """Positive examples, then negative ones. In a subsample, class weights restore the totals."""

    states: Floats
    state_indices: Ints
    grounding_indices: Ints
    positive_count: int
    positive_weight: float = 1.0
    negative_weight: float = 1.0

    @classmethod
    def from_masks(cls, states: Floats, positive: Bools, negative: Bools) -> Self:
        """Build examples from two masks of shape (states, groundings)."""
        rows, groundings = np.concatenate([np.nonzero(positive), np.nonzero(negative)], axis=1)
        return cls(states, rows, groundings, int(np.count_nonzero(positive)))

    def __len__(self) -> int:
        return len(self.state_indices)

    @property
    def negative_count(self) -> int:
        return len(self) - self.positive_count

    def draw_subsample(self, size: int, rng: np.random.Generator) -> Self:
        """Return at most `size` examples, with up to half of them from the minority class."""
        if len(self) <= size:
            return self
        positive_count = min(self.positive_count, max(size // 2, size - self.negative_count))
        positives = rng.choice(self.positive_count, positive_count, replace=False)
        negatives = rng.choice(self.negative_count, size - positive_count, replace=False)
        indices = np.concatenate([positives, self.positive_count + negatives])
        return type(self)(
            self.states[self.state_indices[indices]],
            np.arange(size),
            self.grounding_indices[indices],
            positive_count,
            self.positive_count / max(len(positives), 1),
            self.negative_count / max(len(negatives), 1),
        )

    def count_covered(self, covered: Bools) -> tuple[float, float]:
        """Return the weighted counts of true and false positives among the `covered` examples."""
        positives, negatives = map(np.count_nonzero, np.split(covered, [self.positive_count]))
        return float(positives * self.positive_weight), float(negatives * self.negative_weight)
