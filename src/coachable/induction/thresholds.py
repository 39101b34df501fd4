"""Discretization of continuous variables by information gain."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Floats, Ints

THRESHOLD_COUNT = 25
_CANDIDATE_COUNT = 100
_TIE_BREAK_WEIGHT = 1e-9
_BATCH_SIZE = 64
# Quantiles are per class, so that a rare class gets as many candidates as a frequent one.
_QUANTILES = np.linspace(0, 1, _CANDIDATE_COUNT // 2)


class SplitCandidates(NamedTuple):
    """Candidate thresholds (variables, candidates), and the cumulative count of each class."""

    thresholds: Floats
    positive_counts: Ints  # Per row: 0, the count below each threshold, and the total.
    negative_counts: Ints

    @classmethod
    def from_values(cls, variables: Iterable[tuple[Floats, Floats]]) -> Self:
        """Build candidates from each variable's values in the positive and negative class."""
        batches = map(_count_candidates, batched(variables, _BATCH_SIZE, strict=False))
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def take_rows(self, rows: Ints) -> Self:
        thresholds, positives, negatives = self
        return type(self)(thresholds[rows], positives[rows], negatives[rows])

    def compute_max_gains(self) -> Floats:
        """Return the information gain of each variable's best threshold, in nats per value."""
        _, gains = next(self._generate_splits())
        return np.asarray(gains / (self.positive_counts[:, -1] + self.negative_counts[:, -1]))

    def select_thresholds(self) -> Floats:
        """Return (variables, THRESHOLD_COUNT), sorted, with repeats if there are too few."""
        splits = islice(self._generate_splits(), THRESHOLD_COUNT)
        return np.sort(np.hstack([thresholds for thresholds, _ in splits]))

    def _generate_splits(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield each variable's best threshold given the earlier ones, and its gain.

        If ranked independently, all thresholds would cluster around the best one.
        """
        thresholds, positives, negatives = self
        rows, edges = np.arange(len(thresholds))[:, None], np.arange(_CANDIDATE_COUNT + 2)
        x = np.arange((positives + negatives).max() + 1)
        x_log_x = x * np.log(np.maximum(x, 1))

        def compute_entropy(start: Ints, end: Ints) -> Floats:
            positive, negative = end - start
            return np.asarray(x_log_x[positive + negative] - x_log_x[positive] - x_log_x[negative])

        # Per edge: the ends of the interval that it would split, and the counts below those ends.
        left, right = np.zeros_like(positives), np.full_like(positives, edges[-1])
        counts = np.stack([positives, negatives])
        start, end = counts[:, :, :1], counts[:, :, -1:]
        while True:
            gains = compute_entropy(start, end) - compute_entropy(start, counts)
            gains -= compute_entropy(counts, end)
            # With no gain left, bisect the widest interval: it may matter beside another literal.
            gains += _TIE_BREAK_WEIGHT * np.minimum(edges - left, right - edges)
            best = 1 + gains[:, 1:-1].argmax(axis=1, keepdims=True)
            yield thresholds[rows, best - 1], gains.max(axis=1)
            above, below = (left < best) & (best <= edges), (edges <= best) & (best < right)
            left, right = np.where(above, best, left), np.where(below, best, right)
            start = np.where(above, counts[:, rows, best], start)
            end = np.where(below, counts[:, rows, best], end)


def round_midpoints(low: Floats, high: Floats) -> Floats:
    """Return a number with few digits in the middle half of each interval."""
    digits = np.clip(-np.floor(np.log10(high / 2 - low / 2)), -300, 300)
    middle, scale = low / 2 + high / 2, 10.0 ** np.abs(digits)
    with np.errstate(over="ignore", invalid="ignore"):
        fractional, integral = np.round(middle * scale) / scale, np.round(middle / scale) * scale
    rounded = np.where(digits > 0, fractional, integral)
    return np.where((low < rounded) & (rounded <= high), rounded, high) + 0.0


def _count_candidates(variables: Sequence[tuple[Floats, Floats]]) -> SplitCandidates:
    sorted_values = [[np.sort(values, axis=None) for values in classes] for classes in variables]
    quantiles = np.array([list(map(_get_quantiles, classes)) for classes in sorted_values])
    thresholds = _compute_thresholds(quantiles.reshape(len(variables), -1))
    counts = np.zeros((2, len(variables), _CANDIDATE_COUNT + 2), np.int64)
    for row, classes in enumerate(sorted_values):
        for cumulative, values in zip(counts[:, row], classes, strict=True):
            cumulative[1:-1], cumulative[-1] = values.searchsorted(thresholds[row]), len(values)
    return SplitCandidates(thresholds, *counts)


def _get_quantiles(sorted_values: Floats) -> Floats:
    if not len(sorted_values):
        return np.full(len(_QUANTILES), np.nan)
    return np.asarray(sorted_values[(_QUANTILES * (len(sorted_values) - 1)).astype(int)])


def _compute_thresholds(quantiles: Floats) -> Floats:
    """Return a threshold per gap between finite quantiles, padded with the row's last one, or 0."""
    quantiles = np.sort(np.where(np.isfinite(quantiles), quantiles, np.nan))
    low, high = quantiles[:, :-1], quantiles[:, 1:]
    is_gap = low < high
    thresholds = np.append(round_midpoints(low[is_gap], high[is_gap]), 0.0)
    counts = is_gap.sum(axis=1, keepdims=True)
    indices = counts.cumsum(axis=0) - counts + np.minimum(np.arange(_CANDIDATE_COUNT), counts - 1)
    return thresholds[np.where(counts > 0, indices, -1)]
