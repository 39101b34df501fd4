import numpy as np
import pytest

from coachable.experiments.statistics import Estimate
from coachable.papers import criteria
from coachable.papers.criteria import ClaimStatus
from coachable.papers.evaluation import ClaimResult

POINTS = np.arange(15.0, 3001, 15)
REPRODUCED, PARTLY, NOT_REPRODUCED, _ = ClaimStatus


def sample_curves(seed, advantage=0.0):
    """Return 25 curves, each with a random offset and pointwise noise."""
    rng = np.random.default_rng(seed)
    return rng.normal(0, 0.02, (25, 1)) + rng.normal(0, 0.05, (25, len(POINTS))) + advantage


def estimate_lead(curves, baseline):
    end = criteria.estimate_lead_end(curves, baseline, POINTS)
    return criteria.check_lead(end, curves, baseline, POINTS)


@pytest.mark.parametrize(
    ("difference", "expected_superiority", "expected_equivalence"),
    [
        (Estimate(0.2, 0.1, 0.3), REPRODUCED, NOT_REPRODUCED),
        (Estimate(0.02, -0.1, 0.1), PARTLY, PARTLY),
        (Estimate(-0.01, -0.03, 0.01), NOT_REPRODUCED, REPRODUCED),
        (Estimate(0.02, np.nan, np.nan), PARTLY, PARTLY),
    ],
)
def test_difference_is_graded_by_its_interval(
    difference, expected_superiority, expected_equivalence
):
    assert criteria.grade_superiority(difference) == expected_superiority
    assert criteria.grade_equivalence(difference, 0.05) == expected_equivalence


@pytest.mark.parametrize(
    ("actual", "expected"), [(9, REPRODUCED), (12, PARTLY), (8, PARTLY), (12.5, NOT_REPRODUCED)]
)
def test_proximity_is_partial_within_twice_the_tolerance(actual, expected):
    assert criteria.grade_proximity(actual, 10, tolerance=1) == expected


def test_lead_end_matches_the_synthetic_advantage():
    lead = estimate_lead(sample_curves(0, np.where(POINTS <= 1200, 0.2, 0)), sample_curves(1))
    assert lead.end.low <= 1200 <= lead.end.value < 1300
    assert criteria.grade_lead(lead, 1750) == REPRODUCED
    assert criteria.grade_lead(lead, 2750) == PARTLY


def test_noise_rarely_gives_a_significant_lead(monkeypatch):
    monkeypatch.setattr(criteria, "_LEAD_RESAMPLE_COUNT", 1)
    leads = [estimate_lead(sample_curves(seed), sample_curves(seed + 100)) for seed in range(40)]
    assert sum(lead.end.value > 0 for lead in leads) > 30
    assert sum(lead.is_significant for lead in leads) <= 4


def test_one_outlier_source_gives_no_significant_lead():
    advantages = np.repeat([0.3, 0.02, 0.02, 0.02, 0.02], 5)
    curves, baseline = sample_curves(0, advantages[:, None]), sample_curves(1)
    lead_by_run = estimate_lead(curves, baseline)
    source_means = curves.reshape(5, 5, -1).mean(axis=1)
    assert lead_by_run.is_significant
    assert not criteria.check_lead(lead_by_run.end, source_means, baseline, POINTS).is_significant


def test_combined_claim_is_partial_unless_its_parts_agree():
    passed, failed = ClaimResult("a", "more", REPRODUCED), ClaimResult("b", "lead", NOT_REPRODUCED)
    assert passed & failed == ("a; b", "more, lead", PARTLY)
    assert failed & failed == ("b; b", "lead", NOT_REPRODUCED)
