"""Per-feature statistics of observed states."""

from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Floats
from coachable.rules.schema import Schema

CONSTANTS = ("min", "mid", "max", "mean")


class FeatureStatistics(NamedTuple):
    minimum: Floats
    maximum: Floats
    mean: Floats
    """The mode, for a categorical feature."""

    @classmethod
    def from_states(cls, schema: Schema, states: Floats) -> Self:
        mean = states.mean(axis=0)
        for index in np.flatnonzero(schema.categorical):
            categories, counts = np.unique(states[:, index], return_counts=True)
            mean[index] = categories[counts.argmax()]
        return cls(states.min(axis=0), states.max(axis=0), mean)

    def compute_constants(self, schema: Schema) -> dict[str, Floats]:
        """Return the values of `CONSTANTS`. Observed extremes replace infinite bounds."""
        low = np.where(np.isfinite(schema.low), schema.low, self.minimum)
        high = np.where(np.isfinite(schema.high), schema.high, self.maximum)
        midpoint = np.where(schema.categorical, (low + high) // 2, (low + high) / 2)
        return dict(zip(CONSTANTS, (low, midpoint, high, self.mean), strict=True))

    def compute_overlap(self, index: int, other: FeatureStatistics, other_index: int) -> float:
        """Return the fraction of the narrower of two features' ranges that is within the wider."""
        lows = self.minimum[index], other.minimum[other_index]
        highs = self.maximum[index], other.maximum[other_index]
        overlap, min_width = min(highs) - max(lows), min(highs[0] - lows[0], highs[1] - lows[1])
        return float(max(overlap, 0) / min_width if min_width else overlap >= 0)
