import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coachable.errors import CoachableError
from coachable.soccer import World

RECORDING = json.loads(
    gzip.decompress((Path(__file__).parent / "data/rcssserver.json.gz").read_bytes())
)
SINGLE_PLAYER_STATE = {"ball": {"pos": [0.6, 0]}, "players": [{"pos": [0, 0]}]}


@pytest.mark.parametrize("trace", RECORDING["traces"], ids=lambda trace: trace["name"])
def test_trajectory_matches_real_server(trace):
    world = World(trace["initial"], noise=False)
    for cycle in trace["cycles"]:
        state = world.step(cycle["commands"])
        assert state["caught"] == cycle.get("caught", False)
        bodies = zip(
            [state["ball"], *state["players"]], [cycle["ball"], *cycle["players"]], strict=True
        )
        for actual, expected in bodies:
            for key in expected:
                error = np.subtract(actual[key], expected[key])
                if key == "body":
                    error = (error + 180) % 360 - 180
                assert np.abs(error).max() < 1e-6, key


@pytest.mark.parametrize("name", RECORDING["noise"])
def test_noise_distribution_matches_real_server(name):
    experiment = RECORDING["noise"][name]
    states = [
        World(experiment["initial"], noise=True, seed=seed).step([experiment["command"]])
        for seed in range(800)
    ]
    samples = {
        "ball_vel": [state["ball"]["vel"] for state in states],
        "player_vel": [state["players"][0]["vel"] for state in states],
        "body": [state["players"][0]["body"] for state in states],
    }
    for key, recorded in experiment["samples"].items():
        expected = np.reshape(recorded, (len(recorded), -1))
        actual = np.reshape(samples[key], (len(states), -1))
        mean = actual.mean(axis=0)
        # Compare each coordinate and the radius, which separates uniform-disc from polar noise.
        statistics = [
            np.column_stack([values, np.linalg.norm(values - mean, axis=1)]).round(8)
            for values in (expected, actual)
        ]
        assert stats.ks_2samp(*statistics, method="asymp").pvalue.min() > 0.001, key


positions = st.tuples(st.floats(-2, 2), st.floats(-2, 2))
command_arguments = st.floats(-500, 500)
commands = st.none() | st.tuples(
    st.sampled_from(["dash", "kick"]), command_arguments, command_arguments
)


@given(positions, st.lists(st.tuples(positions, commands), min_size=1, max_size=5))
def test_random_commands_keep_state_finite_and_speeds_bounded(ball, players):
    world = World(
        {"ball": {"pos": ball}, "players": [{"pos": pos} for pos, _ in players]}, noise=False
    )
    for _ in range(5):
        state = world.step([command for _, command in players])
        assert math.hypot(*state["ball"]["vel"]) <= 3.0
        for player in state["players"]:
            assert math.hypot(*player["vel"]) <= 1.05
            assert np.isfinite(player["pos"]).all()


def test_caught_ball_follows_goalie_until_kicked():
    goalie = {"pos": [-50, 0], "goalie": True}
    world = World({"ball": {"pos": [-49, 0]}, "players": [goalie]})
    assert world.step([["catch", 0]])["caught"]
    state = world.step([["dash", 100]])
    assert state["ball"]["pos"][0] == pytest.approx(state["players"][0]["pos"][0] + 0.385)
    assert not world.step([["kick", 100, 0]])["caught"]


def test_goalie_cannot_catch_outside_penalty_area():
    world = World({"ball": {"pos": [1, 0]}, "players": [{"pos": [0, 0], "goalie": True}]})
    assert not world.step([["catch", 0]])["caught"]


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ([], "expected 1 commands"),
        ([["dahs", 100]], "did you mean 'dash'"),
        ([["kick", 100]], "power, angle"),
        ([["turn", math.nan]], "expected"),
        ([["dash", "100"]], "expected"),
    ],
)
def test_invalid_commands_are_rejected(commands, message):
    with pytest.raises(CoachableError, match=message):
        World(SINGLE_PLAYER_STATE).step(commands)


def test_unknown_key_error_suggests_closest_key():
    with pytest.raises(CoachableError, match="did you mean 'body'"):
        World({"ball": {"pos": [0, 0]}, "players": [{"pos": [0, 0], "bodi": 90}]})
