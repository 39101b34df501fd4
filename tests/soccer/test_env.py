import copy
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import Agent, soccer
from coachable.errors import CoachableError
from coachable.soccer import batch
from coachable.soccer.rendering import Renderer

ENV_NAMES = ["KeepAway", "BreakAway", "BreakAway2005", "MoveDownfield"]
families = st.sampled_from(list(soccer.FAMILIES))
team_sizes = st.tuples(st.integers(2, 11), st.integers(1, 11))
seeds = st.integers(0, 2**40)


def run_random_episode(env, seed):
    rng = np.random.default_rng(seed)
    steps = [env.reset(seed=seed)]
    while "outcome" not in steps[-1][-1]:
        steps.append(env.step(rng.integers(env.action_space.n)))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", soccer.FAMILIES)
def test_check_env_passes_without_warnings(family):
    check_env(soccer.make(f"{family}-3v2"))


def test_import_registers_env_ids_without_importing_numba():
    code = (
        "import sys, gymnasium, coachable.soccer;"
        "gymnasium.spec('coachable/KeepAway-v0');"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@given(families, team_sizes, seeds, st.booleans())
def test_episode_depends_only_on_seed_and_actions(family, players, seed, sensor_noise):
    fresh_env, used_env = (
        soccer.SoccerEnv(family, players=players, sensor_noise=sensor_noise) for _ in range(2)
    )
    other_episode = run_random_episode(used_env, seed + 1)
    episode = run_random_episode(fresh_env, seed)
    assert data_equivalence(episode, run_random_episode(used_env, seed), exact=True)
    assert not np.array_equal(episode[0][0], other_episode[0][0])


@settings(max_examples=12)
@given(families, team_sizes, seeds)
def test_kernel_stays_in_bounds_and_matches_uncompiled_code(family, players, seed):
    env = soccer.SoccerEnv(family, players=players, time_limit=1.0)
    expected = run_random_episode(env, seed)
    with pytest.MonkeyPatch.context() as patch, np.errstate(over="ignore"):
        kernel = batch.advance_matches
        patch.setattr(batch, "advance_matches", getattr(kernel, "py_func", kernel))
        assert data_equivalence(expected, run_random_episode(env, seed))


@pytest.mark.parametrize("name", ENV_NAMES)
def test_vector_env_matches_sync_vector_env(name):
    env_id = f"coachable.soccer:coachable/{name}-v0"
    vector_env = gymnasium.make_vec(env_id, 5, players=(4, 3), time_limit=3)
    sync_env = gymnasium.make_vec(env_id, 5, "sync", players=(4, 3), time_limit=3)
    assert isinstance(vector_env, soccer.SoccerVectorEnv)
    vector_env.action_space.seed(0)
    for seed in (7, None, [3, None, 1, 1, 9]):
        assert data_equivalence(vector_env.reset(seed=seed), sync_env.reset(seed=seed), exact=True)
        for _ in range(60):
            actions = vector_env.action_space.sample()
            assert data_equivalence(vector_env.step(actions), sync_env.step(actions), exact=True)


@pytest.mark.parametrize("family", soccer.FAMILIES)
def test_observations_cover_their_space_and_are_rarely_clipped(family):
    envs = soccer.SoccerVectorEnv(family, 200)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    observations = np.concatenate([envs.step(envs.action_space.sample())[0] for _ in range(200)])
    high = envs.schema.high
    assert ((observations >= 0) & (observations <= high)).all()
    assert (observations.max(axis=0) > 0.3 * high).all()
    is_time_feature = np.array(envs.schema.features) == "timeLeft"
    assert ((observations == high).mean(axis=0)[~is_time_feature] < 0.01).all()


@pytest.mark.parametrize(
    ("family", "expects_truncation"),
    [("keepaway", True), ("breakaway", False), ("movedownfield", False)],
)
def test_time_limit_terminates_only_if_it_is_observed(family, expects_truncation):
    steps = run_random_episode(soccer.make(f"{family}-3v2", time_limit=0.2), seed=0)
    *_, terminated, truncated, info = steps[-1]
    assert (terminated, truncated, info["outcome"]) == (
        not expects_truncation,
        expects_truncation,
        "timeout",
    )
    assert sum(step[-1]["cycles"] for step in steps[1:]) == 2


def test_deep_copy_during_an_episode_steps_identically():
    env = soccer.make("breakaway-3v2")
    env.reset(seed=0)
    env.step(0)
    env_copy = copy.deepcopy(env)
    assert data_equivalence(env.step(1), env_copy.step(1), exact=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("brekaway-3v2", {}, "did you mean 'breakaway-3v2'"),
        ("breakaway", {}, "expected player counts"),
        ("keepaway-1v1", {}, "2 to 11 players against 1 to 11"),
        ("breakaway-3v0", {}, "got 3 against 0"),
        ("movedownfield-12v2", {}, "got 12 against 2"),
        ("keepaway-3v2", {"field_size": (2, 20)}, "field_size.*15"),
        ("keepaway-3v2", {"time_limit": 0}, "time_limit"),
        ("keepaway-3v2", {"timelimit": 5}, "did you mean 'time_limit'"),
        ("keepaway-3v2", {"sensor_noise": "no"}, "True or False"),
    ],
)
def test_invalid_task_name_or_option_is_rejected(name, options, message):
    with pytest.raises(CoachableError, match=message):
        soccer.make(name, **options)


@pytest.mark.parametrize("action", [-1, 3, 0.5, "hold", None])
def test_action_outside_action_space_is_rejected(action):
    env, envs = soccer.SoccerEnv("keepaway"), soccer.SoccerVectorEnv("keepaway", 2)
    env.reset(seed=0)
    envs.reset(seed=0)
    with pytest.raises(CoachableError, match="from 0 to 2"):
        env.step(action)
    with pytest.raises(CoachableError, match="from 0 to 2"):
        envs.step([0, action])


def test_step_outside_an_episode_raises_reset_needed():
    env = soccer.make("breakaway-3v2")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    run_random_episode(env, seed=0)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("family", soccer.FAMILIES)
def test_rendering_does_not_change_the_trajectory(family):
    plain_env, rendering_env = (
        soccer.make(f"{family}-3v2", render_mode=mode) for mode in (None, "rgb_array")
    )
    for seed in range(5):
        assert data_equivalence(
            run_random_episode(plain_env, seed), run_random_episode(rendering_env, seed), exact=True
        )


def test_step_frames_returns_one_frame_per_cycle():
    env = soccer.make("breakaway-3v2", render_mode="rgb_array")
    env.reset(seed=0)
    info = env.step(env.schema.actions.index("pass(a1)"))[-1]
    frames = env.step_frames()
    assert len({frame.tobytes() for frame in frames}) == info["cycles"] > 3
    assert np.array_equal(frames[-1], env.render())


@pytest.mark.parametrize("interval", [3, 17])
def test_frames_do_not_depend_on_how_often_render_is_called(interval):
    frequent, rare = (soccer.make("keepaway-3v2", render_mode="rgb_array") for _ in range(2))
    frequent.reset(seed=0), rare.reset(seed=0)
    for step in range(1, 35):
        action = int(step == 2)
        result = frequent.step(action)
        assert data_equivalence(rare.step(action), result, exact=True)
        frame = frequent.render()
        if step % interval == 0:
            assert np.array_equal(rare.render(), frame)
        if any(result[2:4]):
            frequent.reset(), rare.reset()


def test_steps_are_not_recorded_until_render_is_called(monkeypatch):
    env = soccer.make("keepaway-3v2", render_mode="rgb_array")
    env.reset(seed=0)
    monkeypatch.delattr(Renderer, "record_cycle")
    assert env.step(1)[-1]["cycles"] > 1


def test_max_episode_steps_truncates_and_keeps_the_schema():
    agent = Agent("keepaway-3v2", seed=0, task_options={"max_episode_steps": 2})
    assert agent.learn(episodes=20).steps.max() == 2
    assert agent.schema == soccer.make("keepaway-3v2").schema


def test_env_can_be_deep_copied_after_rendering():
    env = soccer.make("breakaway-3v2", render_mode="rgb_array")
    env.reset(seed=0)
    frame = env.render()
    assert np.array_equal(copy.deepcopy(env).render(), frame)


def test_vector_env_renders_one_frame_per_env():
    envs = soccer.SoccerVectorEnv("movedownfield", 2, render_mode="rgb_array")
    envs.reset(seed=0)
    first_frame, second_frame = envs.render()
    assert first_frame.shape == second_frame.shape
    assert not np.array_equal(first_frame, second_frame)
