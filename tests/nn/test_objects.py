import numpy as np
import pytest

from coachable.nn.objects import ObjectViews
from coachable.rules.schema import Schema


def build_schema(count):
    bins = [f"b{index}" for index in range(count)]
    features = ["item", *(f"{name}({b})" for b in bins for name in ("free", "age")), "lid(b0)"]
    return Schema(features, ["wait", *(f"put({b})" for b in bins)], {"Bin": bins})


def test_view_holds_the_global_own_and_pooled_features():
    views = ObjectViews(build_schema(3))
    state = np.array([[9, 1, 10, 2, 20, 6, 60, 7]], float)
    pooled = [3, 30, 1, 10, 6, 60]
    assert views.encode(state).tolist() == [
        [9, 7, 3, 30, *pooled, 0, 0],
        [9, 7, 1, 10, *pooled, 1, 0],
        [9, 7, 2, 20, *pooled, 0, 1],
        [9, 7, 6, 60, *pooled, 1, 1],
    ]
    assert views.encode(state, np.array([2])).tolist() == views.encode(state)[2:3].tolist()


@pytest.mark.parametrize("count", [2, 200])
def test_only_the_identity_inputs_grow_with_the_object_count(count):
    views = ObjectViews(build_schema(count))
    assert (views.identity_inputs.start, len(views.schema.actions)) == (10, 2)
    values = np.random.default_rng(0).random((5, count + 1))
    np.testing.assert_array_equal(views.gather(views.scatter(values)), values)


@pytest.mark.parametrize(
    "schema",
    [
        Schema(["x(a)", "x(b)"], ["left", "right"], {"T": ["a", "b"]}),
        Schema(["x(a)", "y(b)"], ["take(a)", "take(b)"], {"T": ["a", "b"]}),
        Schema(["x(a)", "x(b)"], ["take(a)", "take(b)", "swap(a, b)"], {"T": ["a", "b"]}),
        Schema(["x"], ["take(a)"], {"T": ["a"], "Empty": []}),
    ],
    ids=["no common action", "no common feature", "pair of objects", "one object"],
)
def test_state_is_its_own_view_without_a_shared_type(schema):
    views, states = ObjectViews(schema), np.ones((3, len(schema.features)))
    assert views.schema is schema
    assert views.encode(states) is states
