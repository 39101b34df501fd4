import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coachable.induction.thresholds import THRESHOLD_COUNT, SplitCandidates, round_midpoints


def test_thresholds_include_both_ends_of_an_interval():
    values = np.random.default_rng(0).random(4000)
    inside = (values > 0.2) & (values < 0.7)
    variables = [(values[inside], values[~inside]), (values[::2], values[1::2])]
    candidates = SplitCandidates.from_values(variables)
    (thresholds, _), (gain, noise_gain) = (
        candidates.select_thresholds(),
        candidates.compute_max_gains(),
    )
    assert len(set(thresholds)) == THRESHOLD_COUNT
    assert np.abs(thresholds[:, None] - [0.2, 0.7]).min(axis=0).max() < 0.005
    assert gain > 100 * noise_gain


VALUE_ARRAYS = st.lists(st.floats(-9, 9, width=16) | st.just(np.inf), max_size=30).map(np.array)


@given(st.lists(st.tuples(VALUE_ARRAYS.filter(len), VALUE_ARRAYS), min_size=1, max_size=4))
def test_thresholds_are_independent_of_batching(variables):
    expected = [
        SplitCandidates.from_values([variable]).select_thresholds()[0] for variable in variables
    ]
    np.testing.assert_equal(
        SplitCandidates.from_values(variables * 20).select_thresholds(), np.array(expected * 20)
    )


@given(st.lists(st.floats(-1e30, 1e30, allow_subnormal=False), min_size=2, max_size=2, unique=True))
def test_rounded_midpoint_separates_its_two_values(pair):
    low, high = np.sort(pair)
    assert low < round_midpoints(low, high) <= high
