import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coachable.experiments import statistics
from coachable.runs.curves import compute_trailing_mean

SCORES = st.lists(st.floats(-100, 100), min_size=1, max_size=30).map(np.array)


@given(SCORES, st.integers(1, 40))
def test_episode_windows_equal_trailing_means(scores, window):
    episodes = np.arange(1.0, len(scores) + 1)
    means = statistics.compute_window_means(episodes, scores, episodes, window)
    np.testing.assert_allclose(means, compute_trailing_mean(scores, window), atol=1e-9)


def test_episode_weight_is_independent_of_length():
    ends, scores = np.array([2.0, 10.0]), np.array([1.0, 0.0])
    assert statistics.compute_window_means(ends, scores, 10, 10) == 0.5


def test_window_inside_one_episode_or_after_last_has_its_score():
    ends, scores = np.array([100.0, 300.0]), np.array([7.0, 9.0])
    assert statistics.compute_window_means(ends, scores, [5, 200, 999], 10) == pytest.approx(
        [7, 9, 9]
    )


@given(st.lists(st.integers(0, 5), max_size=20), st.integers(0, 5), st.integers(1, 8))
def test_first_streak_matches_brute_force_search(scores, threshold, length):
    starts = range(len(scores) - length + 1)
    expected = next((i for i in starts if sum(scores[i : i + length]) >= threshold * length), None)
    assert statistics.find_first_streak(np.array(scores, float), threshold, length) == expected


def test_streak_at_threshold_tolerates_rounding():
    assert statistics.find_first_streak(np.array([0.0] * 9 + [1.0]), 0.1, 10) == 0


def test_p_values_match_scipy_welch_test():
    rng = np.random.default_rng(0)
    first, second = rng.normal(1, 3, (4, 6)), rng.normal(0, 1, (7, 6))
    expected = stats.ttest_ind(first, second, equal_var=False).pvalue
    np.testing.assert_allclose(statistics.compute_p_values(first, second), expected, rtol=1e-6)


def test_zero_variance_is_significant_only_if_means_differ():
    assert statistics.compute_p_values(np.zeros(5), np.zeros(5)) == 1
    assert statistics.compute_p_values(np.full(5, 0.1 + 0.2), np.full(5, 0.3)) > 0.99
    assert statistics.compute_p_values(np.full(5, -200.0), np.full(5, -150.0)) < 1e-6


def test_holm_correction_matches_manual_calculation():
    assert statistics.apply_holm_correction([0.04, 0.01, 0.03, 0.5]) == pytest.approx(
        [0.09, 0.04, 0.09, 0.5]
    )


# Each distribution's sampler and mean.
DISTRIBUTIONS = {
    "normal": (lambda rng, shape: rng.normal(size=shape), 0),
    "exponential": (lambda rng, shape: rng.exponential(size=shape), 1),
    "censored": (lambda rng, shape: np.maximum(rng.normal(size=shape), 0), stats.norm.pdf(0)),
    "binary": (lambda rng, shape: 1.0 * (rng.random(shape) < 0.25), 0.25),
}


@pytest.mark.parametrize("run_count", [2, 3, 5, 10])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_intervals_of_means_and_differences_cover_95_percent(name, run_count):
    (sample, expected), rng = DISTRIBUTIONS[name], np.random.default_rng(0)
    band = statistics.estimate_mean_curve(sample(rng, (run_count, 20_000)))
    assert np.mean((band.low <= expected) & (expected <= band.high)) > 0.945
    pairs = zip(3 * sample(rng, (400, run_count)), rng.normal(size=(400, run_count)), strict=True)
    gaps = [statistics.estimate_difference(*pair) for pair in pairs]
    assert np.mean([gap.low <= 3 * expected <= gap.high for gap in gaps]) > 0.93


def test_interval_of_mean_approaches_student_interval():
    values = np.random.default_rng(0).normal(size=1000)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.estimate_mean(values)[1:] == pytest.approx(expected, abs=1e-3)


def test_equal_runs_give_unbounded_interval():
    assert statistics.estimate_mean(np.full(3, 500.0)) == (500, -np.inf, np.inf)
    assert not statistics.estimate_difference(np.full(3, 0.1), np.zeros(3)).is_bounded


@pytest.mark.parametrize("run_count", [*range(2, 11), 25])
def test_median_interval_is_the_narrowest_with_exact_coverage(run_count):
    _, low, high = statistics.estimate_median(np.arange(1.0, run_count + 1))
    tails = 2 * stats.binom.cdf([low - 1, low], run_count, 0.5)
    assert tails[0] <= 0.05 < tails[1]
    assert high == (run_count + 1 - low if low else np.inf)


def test_single_run_has_nan_interval():
    value, low, high = statistics.estimate_mean(np.array([3.0]))
    assert value == 3
    assert np.isnan([low, high]).all()


def test_median_includes_infinite_times():
    times = np.array([10, 20, 30, 40, np.inf, np.inf])
    assert statistics.estimate_median(times) == (35, 10, np.inf)
    assert statistics.estimate_median(np.array([10, np.inf, np.inf])).value == np.inf


def test_lead_spans_nonsignificant_point_and_ends_with_gap():
    noise = np.array([[-1.0], [0.0], [1.0]])
    gaps = np.array([9, 9, 9, 1, 9, 9, 1, 1, 1, -1, 9])
    assert statistics.find_lead_interval(noise + gaps, noise + 0 * gaps) == (0, 5)
    assert statistics.find_lead_interval(noise + 0 * gaps, noise + gaps) is None
