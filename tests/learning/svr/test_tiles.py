import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from coachable import CoachableError, TileCoder

LOW, HIGH = np.array([-2.0, 10.0]), np.array([2.0, 110.0])


def test_each_feature_has_a_scaled_value_and_eight_tilings_of_eight():
    matrix = TileCoder(LOW, HIGH).transform([[0, 35], [2, 10]])
    assert sparse.issparse(matrix)
    assert matrix.shape == (2, 2 + 2 * 64)
    scaled, first, second = np.split(matrix.toarray(), [2, 66], axis=1)
    assert scaled.tolist() == [[0.5, 0.25], [1, 0]]
    for tiles in (first, second):
        assert (tiles.reshape(2, 8, 8).sum(axis=1) == 1).all()


@given(st.integers(0, 200), st.integers(0, 999))
def test_tile_is_active_exactly_in_its_interval(tiles, seed):
    coder = TileCoder(LOW, HIGH, tiles)
    states = np.random.default_rng(seed).uniform(LOW, HIGH, (20, 2))
    matrix = coder.transform(states).toarray()
    assert matrix.shape[1] == coder.column_count == 2 * (1 + tiles)
    for feature in range(2):
        starts, ends = coder.intervals(feature).T
        inside = (starts <= states[:, [feature]]) & (states[:, [feature]] < ends)
        assert (matrix[:, coder.tile_columns(feature)] == inside).all()


def test_values_are_clipped_to_bounds():
    coder = TileCoder(LOW, HIGH)
    outside = coder.transform([[-np.inf, -5], [1e300, 111]])
    assert (outside != coder.transform([LOW, HIGH])).nnz == 0


def test_feature_with_equal_bounds_is_constant():
    first, second = TileCoder([3], [3], 16).transform([[3], [4]]).toarray()
    assert first.tolist() == second.tolist() == [0, 1, 1] + [0] * 14


def test_categorical_feature_is_one_hot_encoded():
    coder = TileCoder([-1, 0], [47, 1], 0, categorical=[True, False])
    categories = np.arange(-1, 48)
    matrix = coder.transform(np.column_stack([categories, np.zeros(49)])).toarray()
    assert (matrix[:, 1:] == np.eye(49)).all()
    assert coder.intervals(0)[:, 0].tolist() == categories.tolist()


def test_encoded_linear_function_preserves_values():
    coder = TileCoder([-2, 1], [2, 4], 8, categorical=[False, True])
    states, coefficients = np.array([[-1, 1], [0.5, 4], [2, 2]]), np.array([3.0, -0.5])
    weights, offset = coder.encode_linear(coefficients, 7.0)
    np.testing.assert_allclose(
        coder.transform(states) @ weights + offset, states @ coefficients + 7
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TileCoder([0, 0], [1, np.inf]), "feature 1: expected finite bounds"),
        (lambda: TileCoder([2], [1]), "low <= high, got low=2 and high=1"),
        (lambda: TileCoder([0, 0], [1, 1, 1]), "one number per feature"),
        (lambda: TileCoder([0], [1], -1), "tiles: expected an integer .* got -1"),
        (lambda: TileCoder([0], [1], 10**9), "at most 10,000,000"),
        (lambda: TileCoder(LOW, HIGH).transform(np.zeros((4, 3))), r"\(states, 2\)"),
        (lambda: TileCoder(LOW, HIGH).transform([[0, np.nan]]), "NaN"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(CoachableError, match=message):
        call()
