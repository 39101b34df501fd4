import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from coachable import Agent, CoachableError, transfer
from coachable.envs import slot
from tests.toys import Signpost


class ValidEnv(gymnasium.Env):
    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, 1.0, True, False, {}


def build_env_class(**overrides):
    return type("CustomEnv", (ValidEnv,), overrides)


def build_step(observation=1, reward=1.0, terminated=False):
    return lambda self, action: (observation, reward, terminated, False, {})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_registered", [False, True])
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"reset": lambda self: (0, {})}, "no seed parameter"),
        ({"reset": lambda self, **_: np.zeros(2)}, r"must return \(observation, info\)"),
        ({"step": lambda self, action: (1, 1.0, True, {})}, "returned 4 values"),
        ({"step": lambda self, action: (1, 1.0, True, False, None)}, "info.*None"),
        ({"step": lambda self, action: None}, r"must return \(observation, reward"),
        ({"step": build_step(observation=None)}, "got None"),
        ({"step": build_step(observation=2)}, "from 0 to 1, got 2"),
        ({"step": build_step(observation=0.5)}, "from 0 to 1, got 0.5"),
        ({"step": build_step(reward=np.ones(2))}, "one number as the reward"),
        ({"action_space": 2}, "action.space"),
    ],
)
def test_violation_names_its_cause(overrides, message, is_registered, monkeypatch):
    task = build_env_class(**overrides)
    if is_registered:
        spec = EnvSpec("Custom-v0", task, max_episode_steps=5)
        monkeypatch.setitem(gymnasium.registry, task := spec.id, spec)
    with pytest.raises(CoachableError, match=message):
        Agent(task, seed=0).learn(steps=3)


def test_legacy_step_is_named_under_any_gymnasium_wrapper():
    env = build_env_class(step=lambda self, action: (1, 1.0, True, {}))()
    with pytest.raises(CoachableError, match="returned 4 values"):
        Agent(gymnasium.wrappers.NormalizeReward(env)).learn(steps=1)


def test_class_from_another_library_is_named():
    with pytest.raises(CoachableError, match=r"expected a gymnasium.Env, got builtins.dict"):
        Agent(dict)


def test_exception_in_the_environment_is_not_reported_as_a_violation():
    env_class = build_env_class(step=lambda self, action: int("a bug"))
    with pytest.raises(ValueError, match="a bug") as error:
        Agent(lambda: gymnasium.wrappers.TimeLimit(env_class(), 5)).learn(steps=1)
    assert not isinstance(error.value, CoachableError)


@pytest.mark.parametrize("reward", [np.array([2.5]), np.array([[2.5]]), [2.5], np.float32(2.5)])
def test_reward_may_be_an_array_of_one_number(reward):
    env_class = build_env_class(step=build_step(reward=reward, terminated=np.array([True])))
    assert Agent(env_class).learn(episodes=2).returns.tolist() == [2.5, 2.5]


def test_final_observation_may_be_past_its_space():
    env_class = build_env_class(step=build_step(observation=2, terminated=True))
    assert len(Agent(env_class).learn(episodes=100)) == 100


@pytest.mark.parametrize(("dtype", "value"), [(np.int64, 0.2), (np.uint8, -3.0), (np.float32, 0.1)])
def test_advice_function_receives_the_value_that_the_environment_returned(dtype, value):
    received = set()
    env_class = build_env_class(
        observation_space=spaces.Box(0, 1, (1,), dtype),
        reset=lambda self, **_: (np.array([value]), {}),
        step=build_step(np.array([value])),
    )
    agent = Agent(env_class, lambda observation: received.add(observation[0].item()))
    agent.learn(steps=40)
    agent.predict([value])
    assert received == {value}


def test_endless_episode_is_an_error_only_without_a_step_budget_or_time_limit(monkeypatch):
    monkeypatch.setattr(slot, "MAX_EPISODE_STEPS", 50)
    agent = Agent(Signpost(length=None), seed=0)
    with pytest.raises(CoachableError, match=r"not ended after 50 steps.*--steps"):
        agent.learn(episodes=1)
    agent.learn(steps=80)
    assert agent.episode_log.steps == [50, 80]
    limited = gymnasium.wrappers.TimeLimit(Signpost(length=None), 70)
    assert Agent(limited).learn(episodes=1).steps.tolist() == [70]


@pytest.fixture
def closable_env():
    class ClosableEnv(Signpost):
        close_counts = {}  # noqa: RUF012

        def __init__(self):
            super().__init__()
            self.close_counts[self] = 0

        def step(self, action):
            assert not self.close_counts[self], "stepped after close"
            return super().step(action)

        def close(self):
            self.close_counts[self] += 1

    return ClosableEnv


def test_agent_closes_each_env_once_and_can_train_again(closable_env):
    with Agent(closable_env, learner="svr-2008", seed=0) as agent:
        agent.learn(steps=33)
    assert len(closable_env.close_counts) > 1
    assert set(closable_env.close_counts.values()) == {1}
    assert len(agent.learn(episodes=2)) == 2


def test_env_that_was_passed_in_stays_open(closable_env):
    env = closable_env()
    with Agent(env, seed=0) as agent:
        agent.learn(steps=3)
    assert closable_env.close_counts == {env: 0}


def test_envs_are_closed_after_transfer_and_after_errors(closable_env, tmp_path):
    transfer(lambda _: 1, to=closable_env, steps=100, rounds=1)
    Agent("CartPole-v1").save(tmp_path)
    for call in (
        lambda: Agent(closable_env, "missing.advice"),
        lambda: Agent(closable_env, schema="missing.toml"),
        lambda: Agent.load(tmp_path, closable_env),
    ):
        with pytest.raises(CoachableError):
            call()
    assert list(closable_env.close_counts.values()) == [1] * 4
