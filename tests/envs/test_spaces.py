import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st

from coachable import CoachableError
from coachable.envs.spaces import ObservationCodec, build_schema

TWO_ACTIONS = spaces.Discrete(2)

leaf_spaces = st.one_of(
    st.builds(spaces.Box, st.just(-2), st.just(3), st.sampled_from([(), (1,), (3,), (2, 2)])),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda subspaces: (
        st.builds(spaces.Tuple, st.lists(subspaces, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("abc"), subspaces, min_size=1))
    ),
    max_leaves=5,
)


@given(nested_spaces)
def test_observations_round_trip_within_bounds(space):
    space.seed(0)
    codec = ObservationCodec.restore(
        json.loads(json.dumps(ObservationCodec.from_space(space).snapshot()))
    )
    schema = build_schema(space, TWO_ACTIONS)
    observations = [space.sample() for _ in range(3)]
    states = np.array([codec.flatten(observation) for observation in observations])
    assert states.shape == (3, len(schema.features))
    assert ((schema.low <= states) & (states <= schema.high)).all()
    decoded = [codec.unflatten(state) for state in states]
    batch, decoded_batch = (
        concatenate(space, items, create_empty_array(space, 3)) for items in (observations, decoded)
    )
    assert data_equivalence(batch, decoded_batch)
    assert (codec.flatten(batch) == states).all()


def test_dict_keys_name_the_features():
    arm = spaces.Dict(grip=spaces.Discrete(2), joints=spaces.Box(0, 1, (2,)))
    schema = build_schema(spaces.Dict(arm=arm, fuel=spaces.Box(0, 9, (1,))), TWO_ACTIONS)
    assert schema.features == ("arm.grip", "arm.joints[0]", "arm.joints[1]", "fuel")
    assert schema.categorical.tolist() == [True, False, False, False]


def test_largest_float_means_unbounded():
    largest = np.finfo(np.float32).max
    schema = build_schema(spaces.Box(-largest, largest, (1,)), TWO_ACTIONS)
    assert (schema.low[0], schema.high[0]) == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("observations", "actions", "remedy"),
    [
        (spaces.Discrete(3), spaces.Box(-np.inf, 1, (1,)), "finite"),
        (spaces.Discrete(3), spaces.Tuple([TWO_ACTIONS] * 2), "TransformAction"),
        (spaces.Box(0, 255, (84, 84, 3), np.uint8), TWO_ACTIONS, "images.*TransformObservation"),
        (spaces.Box(0, 1, (96, 96, 3)), TWO_ACTIONS, "27,648 numbers.*TransformObservation"),
        (spaces.Text(5), TWO_ACTIONS, "Text observations.*TransformObservation"),
    ],
)
def test_unsupported_space_names_the_wrapper_to_use(observations, actions, remedy):
    with pytest.raises(CoachableError, match=remedy):
        build_schema(observations, actions)
