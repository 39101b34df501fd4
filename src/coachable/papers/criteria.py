"""The criteria that give a claim its verdict. Intervals are 95% confidence intervals over runs."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.experiments import statistics
from coachable.experiments.statistics import CONFIDENCE, Estimate

_LEAD_FACTOR, _LEAD_RESAMPLE_COUNT = 2.0, 200


class ClaimStatus(Enum):
    REPRODUCED = "reproduced"
    PARTLY = "partly"
    NOT_REPRODUCED = "not reproduced"
    NOT_MEASURED = "not measured"


CRITERION_DESCRIPTIONS = {
    "more": "Reproduced if the interval of the difference lies above 0; partly if only its "
    "estimate does.",
    "alike": "Reproduced if the interval of the difference lies within the tolerance; partly if "
    "only its estimate does.",
    "near": "Reproduced if our estimate is within the tolerance of the paper's number; partly if "
    "within twice the tolerance.",
    "lead": "The paper's test: an unpaired t-test at each point of the smoothed curves. Reproduced "
    f"if the lead ends within a factor of {_LEAD_FACTOR:g} of the paper's game; partly if it ends "
    "elsewhere. A lead counts only if the mean difference up to its end is clearly above 0.",
}


class Lead(NamedTuple):
    end: Estimate
    """The episode at which one condition stops being ahead of another; 0 if it never is."""
    is_significant: bool


def grade_superiority(difference: Estimate) -> ClaimStatus:
    return _get_status(difference.low > 0, difference.value > 0)


def grade_equivalence(difference: Estimate, tolerance: float) -> ClaimStatus:
    value, low, high = difference
    return _get_status(-tolerance <= low and high <= tolerance, abs(value) <= tolerance)


def grade_proximity(actual: float, expected: float, tolerance: float) -> ClaimStatus:
    return _get_status(abs(actual - expected) <= tolerance, abs(actual - expected) <= 2 * tolerance)


def grade_lead(lead: Lead, expected_end: float) -> ClaimStatus:
    is_near = expected_end / _LEAD_FACTOR <= lead.end.value <= expected_end * _LEAD_FACTOR
    return _get_status(lead.is_significant and is_near, lead.is_significant)


def estimate_lead_end(curves: Floats, baseline: Floats, points: Floats) -> Estimate:
    """Return where `curves` stop being significantly above `baseline`. Both are (runs, points).

    The bounds are bootstrap percentiles. The end grows with the number of runs, so they are no
    confidence interval, and are never shown as one.
    """

    def find_end(first: Floats, second: Floats) -> float:
        interval = statistics.find_lead_interval(first, second)
        return 0.0 if interval is None else float(points[interval[1]])

    rng = np.random.default_rng(0)
    resampled_ends = [
        find_end(rng.choice(curves, len(curves)), rng.choice(baseline, len(baseline)))
        for _ in range(_LEAD_RESAMPLE_COUNT)
    ]
    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(resampled_ends, [tail, 1 - tail], method="nearest")
    return Estimate(find_end(curves, baseline), float(low), float(high))


def check_lead(end: Estimate, curves: Floats, baseline: Floats, points: Floats) -> Lead:
    """Test the mean difference up to `end`, on mutually independent curves.

    The pointwise t-tests are uncorrected, so they almost always give a false positive on their own.
    """
    in_lead = points <= max(end.value, points[0])
    means = curves[:, in_lead].mean(axis=1), baseline[:, in_lead].mean(axis=1)
    return Lead(end, end.value > 0 and statistics.estimate_difference(*means).low > 0)


def _get_status(is_reproduced: bool, is_partial: bool) -> ClaimStatus:
    if is_reproduced:
        return ClaimStatus.REPRODUCED
    return ClaimStatus.PARTLY if is_partial else ClaimStatus.NOT_REPRODUCED
