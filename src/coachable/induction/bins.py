"""Q-value bins from agglomerative clustering, as in the 2008 paper."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Floats, Ints
from coachable.errors import CoachableError


class Bins(NamedTuple):
    """The minimum and maximum value of each bin, in ascending order."""

    low: Floats
    high: Floats

    def find_indices(self, values: ArrayLike) -> Ints:
        """Return the index of the bin that contains each value, or else of the nearest bin."""
        edges = (self.high[:-1] + self.low[1:]) / 2
        return np.asarray(np.digitize(np.asarray(values), edges, right=True))


def cluster_values(values: ArrayLike, gap: float = 0.1) -> Bins:
    """Start with one bin per value and merge the closest midpoints until none are within `gap`."""
    distinct = np.unique(np.asarray(values, np.float64))
    if not len(distinct) or not np.isfinite(distinct).all():
        raise CoachableError(f"values: expected one or more numbers, all finite, got {distinct}")
    # A merge only widens the adjacent gaps, so merging any pair that is closer than its
    # neighbors gives the same bins as merging the closest pair first, in linear time.
    pending = [(value, value) for value in reversed(distinct.tolist())]
    bins: list[tuple[float, float]] = []
    while True:
        previous_gap = _compute_gap(*bins[-2:]) if len(bins) > 1 else math.inf
        next_gap = _compute_gap(bins[-1], pending[-1]) if bins and pending else math.inf
        if previous_gap < gap and previous_gap <= next_gap:
            (_, high), (low, _) = bins.pop(), bins.pop()
            pending.append((low, high))
        elif pending:
            bins.append(pending.pop())
        else:
            return Bins(*np.array(bins).T)


def _compute_gap(lower_bin: tuple[float, float], upper_bin: tuple[float, float]) -> float:
    return (sum(upper_bin) - sum(lower_bin)) / 2
