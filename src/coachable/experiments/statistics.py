"""Statistics over whole runs, as pure functions. The first axis of an array indexes runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coachable.arrays import Floats

CONFIDENCE = 0.95
_UPPER_QUANTILE = (1 + CONFIDENCE) / 2
# Fitted by simulation, so that the interval of a mean covers 95% for exponential data (skewness 2).
_SKEW_ALLOWANCE, _SKEW_DOF_OFFSET = 6.0, 4.5


class Estimate(NamedTuple):
    """A point estimate and its confidence interval.

    The bounds are NaN for a single run, and infinite where the runs cannot bound the value.
    """

    value: float
    low: float
    high: float

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.high - self.low)


class ConfidenceBand(NamedTuple):
    mean: Floats
    low: Floats
    high: Floats


def compute_window_means(ends: Floats, scores: Floats, stops: ArrayLike, window: float) -> Floats:
    """Return one run's mean score over the `window` before each stop, clipped to the run.

    Episode i lasts from `ends[i - 1]` to `ends[i]`, and is weighted by the fraction of it inside
    the window. With `ends` 1, 2, 3, … these are the papers' trailing means. With `ends` in steps,
    a long episode still weighs no more than a short one.
    """
    edges = np.concatenate([[0.0], ends])
    window_ends = np.minimum(stops, edges[-1])
    bounds = np.stack([np.maximum(window_ends - window, 0.0), window_ends])
    totals = np.interp(bounds, edges, np.concatenate([[0.0], np.cumsum(scores)]))
    counts = np.interp(bounds, edges, np.arange(len(edges)))
    return np.asarray((totals[1] - totals[0]) / (counts[1] - counts[0]))


def find_first_streak(scores: Floats, threshold: float, length: int) -> int | None:
    """Return the start of the first `length` consecutive scores whose mean reaches `threshold`."""
    excess = np.concatenate([[0.0], np.cumsum(scores - threshold)])
    tolerance = 1e-9 * length * abs(threshold)
    starts = np.flatnonzero(excess[length:] - excess[:-length] >= -tolerance)
    return int(starts[0]) if len(starts) else None


def estimate_mean_curve(curves: Floats) -> ConfidenceBand:
    """Return the mean of (runs, points), with a confidence interval at each point."""
    mean = curves.mean(axis=0)
    if len(curves) < 2:
        return ConfidenceBand(mean, mean * np.nan, mean * np.nan)
    standard_error = curves.std(axis=0, ddof=1) / math.sqrt(len(curves))
    margin = _compute_margin(standard_error, _count_dof(curves))
    return ConfidenceBand(mean, mean - margin, mean + margin)


def estimate_mean(values: Floats) -> Estimate:
    return Estimate(*(bound.item() for bound in estimate_mean_curve(values[:, None])))


def estimate_difference(values: Floats, baseline: Floats) -> Estimate:
    """Estimate the mean of `values` minus that of `baseline`, with Welch's standard error."""
    first, second = float(values.mean()), float(baseline.mean())
    difference = 0.0 if math.isclose(first, second) else first - second
    if min(len(values), len(baseline)) < 2:
        return Estimate(difference, math.nan, math.nan)
    standard_error, dof = _compute_welch_terms(values, baseline)
    dof = np.minimum(dof, _count_dof(values) + _count_dof(baseline))
    margin = float(_compute_margin(standard_error, dof))
    return Estimate(difference, difference - margin, difference + margin)


def estimate_median(times: Floats) -> Estimate:
    """Estimate the median time to a threshold. A run that never reaches it counts as infinite.

    The bounds are order statistics, which cover any distribution. Below six runs no pair of them
    covers 95%, so the interval is from 0 to infinity.
    """
    count = len(times)
    if count < 2:
        return Estimate(float(times[0]), math.nan, math.nan)
    rank = np.count_nonzero(special.bdtr(np.arange(count), count, 0.5) <= 1 - _UPPER_QUANTILE)
    bounds = [0.0, *np.sort(times), math.inf]
    return Estimate(float(np.median(times)), float(bounds[rank]), float(bounds[-1 - rank]))


def compute_p_values(values: Floats, baseline: Floats) -> Floats:
    """Return the two-sided p-value of Welch's t-test, for a metric or each point of a curve."""
    difference = np.abs(values.mean(axis=0) - baseline.mean(axis=0))
    if min(len(values), len(baseline)) < 2:
        return np.ones(np.shape(difference))
    standard_error, dof = _compute_welch_terms(values, baseline)
    # With zero variance, a rounding error must not count as a significant difference.
    tolerance = 1e-9 * max(np.abs(values).max(), np.abs(baseline).max()) + np.finfo(float).tiny
    return np.asarray(2 * special.stdtr(dof, -difference / (standard_error + tolerance)))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values to control the family-wise error rate."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1.0)
    return list(map(float, adjusted))


def find_lead_interval(curves: Floats, baseline: Floats) -> tuple[int, int] | None:
    """Return the first and last index of the interval in which `curves` most clearly lead.

    This is the papers' test: an uncorrected t-test at each point. It is noisy with few runs, so
    of the intervals in which the mean stays ahead, this is the one whose significant points
    outnumber the other points by the largest margin.
    """
    is_significant = compute_p_values(curves, baseline) < 1 - CONFIDENCE
    is_ahead = curves.mean(axis=0) > baseline.mean(axis=0)
    best_interval, max_margin, start, margin = None, 1, 0, 0
    for index in range(len(is_significant)):
        margin += 1 if is_significant[index] else -1
        if margin < 0 or not is_ahead[index]:
            start, margin = index + 1, 0
        elif margin >= max_margin:
            best_interval, max_margin = (start, index), margin
    return best_interval


def _count_dof(values: Floats) -> Floats:
    """Return the degrees of freedom. Runs tied at a limit, such as a maximum score, count once."""
    tolerance = 1e-9 * np.abs(values).max(axis=0)
    above_min = np.sum(values > values.min(axis=0) + tolerance, axis=0)
    below_max = np.sum(values < values.max(axis=0) - tolerance, axis=0)
    return np.asarray(np.minimum(above_min, below_max))


def _compute_margin(standard_error: Floats, dof: Floats) -> Floats:
    """Return the half-width of Student's t interval, widened for skewed data."""
    widening = 1 + _SKEW_ALLOWANCE / (dof + _SKEW_DOF_OFFSET)
    margin = widening * special.stdtrit(dof, _UPPER_QUANTILE) * standard_error
    return np.where(dof > 0, margin, np.inf)


def _compute_welch_terms(values: Floats, baseline: Floats) -> tuple[Floats, Floats]:
    """Return the standard error of the difference of the means, and its degrees of freedom."""
    variances = [runs.var(axis=0, ddof=1) / len(runs) for runs in (values, baseline)]
    total = variances[0] + variances[1]
    fraction = np.divide(variances[0], total, out=np.full_like(total, 0.5), where=total > 0)
    dof = 1 / (fraction**2 / (len(values) - 1) + (1 - fraction) ** 2 / (len(baseline) - 1))
    return np.sqrt(total), dof
