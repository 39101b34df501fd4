"""`transfer` gives a model its wrappers, masks, recurrent state and time limit."""

import threading

import gymnasium
import numpy as np
import pytest
import stable_baselines3
from gymnasium import spaces
from gymnasium.wrappers import (
    FrameStackObservation,
    NormalizeObservation,
    TimeLimit,
    TransformAction,
    TransformObservation,
)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvWrapper

from coachable import CoachableError, transfer
from coachable.deep import DQN, PPO
from coachable.rules.guide import Guide
from coachable.runs.expert import ExpertPolicy
from coachable.runs.task import Task
from tests.deep.envs import MASK_FORMS, MaskedEnv, build_model, reload_model
from tests.toys import Signpost


class FakeModel:
    def __init__(self, env, select_action):
        self.env = DummyVecEnv([lambda: env]) if isinstance(env, gymnasium.Env) else env
        self.observation_space, self.action_space = (
            self.env.observation_space,
            self.env.action_space,
        )
        self._select_action, self.calls = select_action, []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert self.observation_space.contains(observation)
        self.calls.append((np.copy(observation), state, bool(episode_start[0])))
        return self._select_action(observation), (state or 0) + 1


class Negate(gymnasium.Wrapper):
    """Changes observations and actions, although its class and its spaces do not show it."""

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return -observation, info

    def step(self, action):
        observation, *outcome = self.env.step(1 - action)
        return -observation, *outcome


def add_offset(env, offset=100):
    box = spaces.Box(50, 150, env.observation_space.shape)
    return TransformObservation(env, lambda observation: observation + offset, box)


def distill(model, to=Signpost, **arguments):
    return transfer(model, to=to, steps=100, rounds=1, **arguments)


def list_actions(rules, to=Signpost, states=((-0.8, 0), (0.8, 0))):
    guide, masks = Guide(Task.create(to).schema, [rules.advice]), np.ones((2, 2), np.bool_)
    return guide.select_actions(np.array(states), masks, np.random.default_rng(0)).tolist()


@pytest.mark.parametrize(
    ("wrap", "select_action"),
    [
        (add_offset, lambda observation: int(observation[0] > 100)),
        (Negate, lambda observation: int(observation[0] > 0)),
        (lambda env: FrameStackObservation(env, 3), lambda frames: int(frames[-1, 0] > 0)),
        (
            lambda env: TransformAction(env, lambda force: int(force[0] > 0), spaces.Box(-1, 1)),
            lambda observation: observation[:1],
        ),
        (
            lambda env: VecFrameStack(DummyVecEnv([lambda: add_offset(env)]), 1),
            lambda observation: int(observation[0] > 100),
        ),
    ],
)
@pytest.mark.parametrize("arguments", [{}, {"source_task": Signpost}])
def test_rules_of_a_wrapped_model_refer_to_the_target(wrap, select_action, arguments):
    model = FakeModel(wrap(env := Signpost()), select_action)
    assert list_actions(distill(model, **arguments)) == [0, 1]
    assert env.steps_taken == 0


def test_rules_refer_to_the_wrappers_that_the_target_shares():
    def make_env():
        return add_offset(Signpost())

    model = FakeModel(FrameStackObservation(make_env(), 2), lambda frames: int(frames[1, 0] > 100))
    assert list_actions(distill(model, make_env), make_env, [(99.2, 100), (100.8, 100)]) == [0, 1]


@pytest.mark.parametrize("is_explicit", [False, True])
def test_model_keeps_the_statistics_of_its_normalize_observation(is_explicit):
    def make_env():
        return NormalizeObservation(Signpost())

    model = FakeModel(env := make_env(), lambda observation: int(observation[1] > 0))
    env.obs_rms.mean[0] = -100
    distill(model, make_env, source_task=make_env if is_explicit else None)
    assert min(observation[0] for observation, *_ in model.calls) > 98


def test_vec_frame_stack_restarts_with_each_episode():
    envs = VecFrameStack(make_vec_env(Signpost, 2), 2)
    model = FakeModel(envs, lambda frames: int(frames[2] > 0))
    assert list_actions(distill(model)) == [0, 1]
    frames, _, is_start = map(np.array, zip(*model.calls, strict=True))
    expected = np.where(is_start[:, None], 0, np.roll(frames[:, 2:], 1, axis=0))
    np.testing.assert_array_equal(frames[:, :2], expected)
    assert not envs.stacked_obs.stacked_obs.any()


def test_recurrent_state_and_time_limit_apply_in_every_rollout():
    model = FakeModel(TimeLimit(Signpost(), 4), lambda observation: int(observation[0] > 0))
    distill(model)
    episode = [(None, True), (1, False), (2, False), (3, False)]
    assert [call[1:] for call in model.calls] == episode * 75


@pytest.mark.parametrize("form", MASK_FORMS)
def test_masks_reach_a_drop_in_model(form):
    model = build_model(DQN, MaskedEnv(form), "ALWAYS PREFER 2")
    with Task.create(lambda: MaskedEnv(form)) as task:
        labeled = ExpertPolicy(model, None, task).collect_labels(100, seed=0)
    np.testing.assert_array_equal(labeled.actions == 2, labeled.masks[:, 2])
    assert labeled.masks[np.arange(len(labeled.actions)), labeled.actions].all()


def test_sb3_contrib_models_get_masks_and_states():
    contrib = pytest.importorskip("sb3_contrib")
    calls = []

    def record_calls(algorithm):
        class RecordingModel(algorithm):
            def predict(self, *args, **kwargs):
                calls.append(kwargs)
                return super().predict(*args, **kwargs)

        return RecordingModel

    model = record_calls(contrib.MaskablePPO)("MlpPolicy", MaskedEnv("method"), seed=0)
    distill(model, lambda: MaskedEnv("method"))
    assert {call["action_masks"].sum() for call in calls} == {2}
    calls.clear()
    settings = {"seed": 0, "policy_kwargs": {"lstm_hidden_size": 4}}
    distill(record_calls(contrib.RecurrentPPO)("MlpLstmPolicy", Signpost(), **settings))
    assert [call["state"] is None for call in calls] == [True, False, False, False, False] * 60


def test_copies_are_closed_and_leave_the_monitor_file_alone(tmp_path):
    used, closed = [], []

    class TrackedEnv(Signpost):
        def reset(self, **kwargs):
            used.append(self)
            return super().reset(**kwargs)

        def close(self):
            closed.append(self)

    model = FakeModel(make_vec_env(TrackedEnv, monitor_dir=str(tmp_path)), lambda _: 0)
    distill(model, TrackedEnv)
    assert set(used) <= set(closed)
    assert model.env.envs[0].unwrapped not in {*used, *closed}
    model.env.close()
    assert len((tmp_path / "0.monitor.csv").read_text().splitlines()) == 2


def test_unpicklable_registered_environment_is_made_again():
    env = add_offset(gymnasium.make("Signpost-v0"))
    env.unwrapped.lock = threading.Lock()
    model = FakeModel(env, lambda observation: int(observation[0] > 100))
    assert list_actions(distill(model, "Signpost-v0")) == [0, 1]


def test_unpicklable_wrapper_needs_the_source_task():
    def make_env():
        env = Negate(Signpost())
        env.lock = threading.Lock()
        return env

    model = FakeModel(make_env(), lambda observation: int(observation[0] > 0))
    with pytest.raises(CoachableError, match=r"Negate.*source_task="):
        distill(model)
    assert list_actions(distill(model, make_env, source_task=make_env)) == [0, 1]


@pytest.mark.parametrize(
    ("wrap_model", "wrap_target"),
    [(lambda env: env, Negate), (add_offset, lambda env: add_offset(env, 101))],
)
def test_target_with_other_wrappers_needs_the_source_task(wrap_model, wrap_target):
    with pytest.raises(CoachableError, match="source_task="):
        distill(FakeModel(wrap_model(Signpost()), lambda _: 0), lambda: wrap_target(Signpost()))


def test_custom_vec_wrapper_needs_the_source_task():
    class VecIdentity(VecEnvWrapper):
        def reset(self):
            return self.venv.reset()

        def step_wait(self):
            return self.venv.step_wait()

    model = FakeModel(VecIdentity(make_vec_env(Signpost)), lambda sign: int(sign[0] > 0))
    with pytest.raises(CoachableError, match=r"VecIdentity.*source_task="):
        distill(model)
    assert list_actions(distill(model, source_task=Signpost)) == [0, 1]


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_model(PPO, Negate(Signpost())),
        lambda: stable_baselines3.PPO("MlpPolicy", add_offset(Signpost())),
        lambda: stable_baselines3.A2C("MlpPolicy", VecNormalize(make_vec_env(Signpost))).learn(5),
    ],
)
def test_model_loaded_without_its_wrappers_needs_the_source_task(build):
    with pytest.raises(CoachableError, match="source_task="):
        distill(reload_model(build()))
