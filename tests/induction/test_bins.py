import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coachable.errors import CoachableError
from coachable.induction.bins import cluster_values


@given(st.integers(0, 999), st.integers(1, 60), st.floats(0.01, 0.5))
def test_bins_match_naive_agglomerative_clustering(seed, value_count, gap):
    values = np.random.default_rng(seed).random(value_count) ** 2
    expected = [(value, value) for value in np.sort(values)]
    while len(expected) > 1 and (gaps := np.diff(np.mean(expected, axis=1))).min() < gap:
        index = gaps.argmin()
        expected[index : index + 2] = [(expected[index][0], expected[index + 1][1])]
    bins = cluster_values(values, gap)
    assert list(zip(*bins, strict=True)) == expected
    indices = bins.find_indices(values)
    assert ((bins.low[indices] <= values) & (values <= bins.high[indices])).all()


def test_unseen_value_is_assigned_to_nearest_bin():
    assert cluster_values([0, 0.01, 1]).find_indices([-5, 0.4, 0.6, 7]).tolist() == [0, 0, 1, 1]


def test_non_finite_values_are_rejected():
    with pytest.raises(CoachableError, match="finite"):
        cluster_values([0, np.nan])
