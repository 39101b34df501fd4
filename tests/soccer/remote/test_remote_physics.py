"""The environments against a mock server."""

import gc
import re
import time

import gymnasium
import numpy as np
import pytest

from coachable import soccer
from coachable.errors import CoachableError
from coachable.soccer.engine.loop import step_physics
from coachable.soccer.engine.records import Phase
from tests.soccer.remote.helpers import run_random_episode, wait_until
from tests.soccer.remote.mock_server import CYCLE_TIMEOUT_SECONDS

TEAM_FULL_ERROR = "(error no_more_player_or_goalie_or_illegal_client_version)"


@pytest.mark.parametrize("task", ["keepaway-3v2", "breakaway-3v2", "movedownfield-3v2"])
def test_remote_episode_matches_local_episode_without_noise(server, task):
    with soccer.make(task, server=server.address, sensor_noise=False) as env:
        actual, outcome = run_random_episode(env, 1)

    # The mock has no noise, so run the local physics cycle by cycle with its noise disabled.
    local_env = soccer.make(task, sensor_noise=False)
    batch = local_env._batch

    def step_without_noise(single_cycle=False):
        batch.params["remote_physics"] = True
        original_step()
        while batch.matches["phase"][0] == Phase.AWAITING_PHYSICS:
            batch.matches["noise_scale"] = 0
            step_physics(batch.matches[0])
            batch.matches["phase"] = Phase.AWAITING_REFEREE
            original_step()

    original_step, batch.step = batch.step, step_without_noise
    expected, expected_outcome = run_random_episode(local_env, 1)
    assert outcome == expected_outcome
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_client_pause_does_not_change_the_trajectory(server):
    def pause_client(step_number):
        start_cycle = server.cycle
        if step_number == 1:
            assert wait_until(lambda: server.cycle > start_cycle)
        elif step_number == 2:
            # Block the keepalive thread, as a long compiled call does.
            with env._batch._remote_physics._lock:
                time.sleep(CYCLE_TIMEOUT_SECONDS)
                assert wait_until(lambda: server.cycle > start_cycle)

    with soccer.make("keepaway-3v2", server=server.address) as env:
        expected, paused = run_random_episode(env, 1), run_random_episode(env, 1, pause_client)
    assert len(expected[0]) > 3
    np.testing.assert_allclose(paused[0], expected[0], atol=0.05)


def test_server_is_reusable_across_tasks(server):
    for task in ["keepaway-8v7", "breakaway-4v6", "keepaway-11v11", "breakaway-2v1"]:
        with soccer.make(task, server=server.address, time_limit=0.5) as env:
            run_random_episode(env, 0)
            assert len(set(server.player_ids.values())) == len(env.game.players)
        assert wait_until(lambda: not server.player_ids)


def test_garbage_collected_env_disconnects(server):
    soccer.make("breakaway-3v2", server=server.address).reset()
    gc.collect()
    assert wait_until(lambda: not server.player_ids and server.trainer is None)


def test_remote_step_renders_one_frame_per_cycle(server):
    with soccer.make("breakaway-2v1", server=server.address, render_mode="rgb_array") as env:
        env.reset(seed=0)
        *_, info = env.step(0)
        assert len(env.step_frames()) == info["cycles"] > 1


def test_vector_env_on_server_requires_a_single_env(server):
    with pytest.raises(CoachableError, match="one match at a time"):
        gymnasium.make_vec("coachable/KeepAway-v0", 2, server=server.address)
    envs = gymnasium.make_vec("coachable/KeepAway-v0", 1, server=server.address)
    envs.reset(seed=0)
    assert envs.step([0])[1][0] >= 1
    assert len(server.player_ids) == 5
    envs.close()
    assert wait_until(lambda: not server.player_ids)


def build_substitution(pattern, replacement):
    return lambda text: re.sub(pattern, replacement, text)


@pytest.mark.usefixtures("_short_timeouts")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"is_unresponsive": True}, "no response on port"),
        ({"settings": {}}, "restart it with server::synch_mode=1 server::coach=1"),
        (
            {
                "handshake_replies": {
                    "(init (": "(error connected_offline_coach_without_coach_mode)"
                }
            },
            "wrong settings: restart it with server::coach=1$",
        ),
        (
            {"handshake_replies": {"(init (": "(error already_have_offline_coach)"}},
            "another trainer",
        ),
        ({"handshake_replies": {"(init (": "HTTP/1.1 400"}}, "malformed message: 'HTTP/1.1 400'"),
        ({"handshake_replies": {"(init A": "(error no_more_team)"}}, "other teams have played"),
        ({"handshake_replies": {"(init A": "(init r 1 play_on)"}}, "other teams have played"),
        ({"handshake_replies": {"(init A": "(init l one)"}}, "malformed"),
        (
            {
                "handshake_replies": {
                    "(init A": TEAM_FULL_ERROR,
                    "(rec": "(error red_carded_player)",
                }
            },
            "Attackers is full",
        ),
        (
            {"transform_message": build_substitution("ok look", 'ok look ((p "Others" 1))')},
            "teams are in use",
        ),
        (
            {"transform_message": build_substitution("ok move.*", "error illegal_object_form)")},
            "illegal_object_form",
        ),
        ({"transform_message": build_substitution(r"\(b\) \S+", "(b) nan")}, "malformed"),
        ({"transform_message": build_substitution(r"\(\(p r 1.*", ")")}, "malformed"),
        (
            {"transform_message": build_substitution(r"\(\(b\)", "((p r 9 0) 0 0 0 0 0 0) ((b)")},
            "other players",
        ),
        ({"transform_message": build_substitution(r" \(\(b\).*", " \x1b[2J")}, r"malformed.*\\x1b"),
        ({"transform_message": build_substitution("fullstate", "other")}, "no fullstate"),
    ],
)
def test_server_fault_is_reported_and_players_disconnect(server, fault, message):
    vars(server).update(fault)
    env = soccer.make("keepaway-3v2", server=server.address)
    with pytest.raises(CoachableError, match=f"^server {server.address}: .*{message}"):
        env.reset()
    assert wait_until(lambda: not server.player_ids)
