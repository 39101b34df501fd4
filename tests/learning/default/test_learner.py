"""Learning with no advice."""

import gymnasium
import numpy as np
import pytest

from coachable import Agent
from coachable.learning.default.table import is_tabular
from coachable.rules.schema import Schema
from tests.learning.default.envs import Chain, OneState, Quadrants, compute_quadrant

parametrize_model = pytest.mark.parametrize("discrete", [True, False], ids=["table", "network"])


@parametrize_model
@pytest.mark.parametrize("time_limit", [3, np.inf], ids=["truncated", "unlimited"])
def test_truncation_bootstraps_from_the_next_state(discrete, time_limit):
    agent = Agent(OneState(discrete, time_limit), seed=0, settings={"gamma": 0.9})
    agent.learn(steps=100)
    np.testing.assert_allclose(agent.values(0), 10, rtol=1e-3)


@parametrize_model
@pytest.mark.parametrize(("terminates", "expected"), [(False, [4, 5]), (True, [0, 1])])
def test_values_are_in_reward_units(discrete, terminates, expected):
    env = OneState(discrete, time_limit=5, rewards=(0, 1), terminates=terminates)
    agent = Agent(env, seed=0, settings={"gamma": 0.8})
    agent.learn(steps=800)
    np.testing.assert_allclose(agent.values(0), expected, atol=0.15)


@parametrize_model
def test_masked_actions_are_neither_taken_nor_used_in_targets(discrete):
    class MaskedReward(OneState):
        """The rewarded action is valid only in an episode's first step."""

        def step(self, action):
            assert action == 0 or self.time == 0
            return *super().step(action)[:-1], {"action_mask": np.array([1, 0], np.int8)}

    agent = Agent(
        MaskedReward(discrete, time_limit=4, rewards=(0, 1)), seed=0, settings={"gamma": 0.5}
    )
    agent.learn(steps=600)
    np.testing.assert_allclose(agent.values(0), [0, 1], atol=0.1)


@parametrize_model
def test_exploration_finds_a_sparse_reward(discrete):
    history = Agent(Chain(discrete), seed=0).learn(episodes=200)
    assert np.mean(history.returns[-40:]) > 0.6


@pytest.mark.parametrize(
    "options",
    [
        {"scale": 1e-6, "offset": 1e3, "reward": 1e-6},
        {"scale": 1e9, "reward": 1e8},
        {"noise_features": 10},
    ],
    ids=["tiny", "huge", "padded"],
)
def test_learning_is_invariant_to_scale_and_noise_features(options):
    env = Quadrants(**options)
    agent = Agent(env, seed=0)
    agent.learn(steps=1000)
    points = np.random.default_rng(0).uniform(-1, 1, (500, *env.observation_space.shape))
    actions, _ = agent.predict(env.offset + env.scale * points)
    assert np.mean(actions == compute_quadrant(points)) > 0.85


def test_learning_continues_once_the_replay_buffer_is_full():
    env = OneState(discrete=True, time_limit=5, rewards=(0, 1), terminates=True)
    agent = Agent(env, seed=0, settings={"memory": 1000})
    agent.learn(steps=1000)
    env.rewards = (1, 0)
    assert np.mean(agent.learn(steps=2000).returns[-200:]) > 0.9


def test_only_small_discrete_spaces_are_tabular():
    def build_schema(feature_count, high, categorical=True):
        names = [f"x{i}" for i in range(feature_count)]
        return Schema(names, ["a"], low=0, high=high, categorical=categorical)

    assert is_tabular(build_schema(1, 4999))
    assert is_tabular(build_schema(2, 19))
    assert not is_tabular(build_schema(2, 19, [True, False]))
    assert not is_tabular(build_schema(100, 1))


def test_negative_rewards_do_not_cause_early_termination():
    """A long shot ends the episode with reward 0, and moving risks a negative reward."""
    lengths = [Agent("breakaway2005-3v2", seed=seed).learn(300).steps.mean() for seed in range(2)]
    assert min(lengths) > 4


def compute_greedy_return(agent, task, episode_count=5):
    env, total_reward = gymnasium.make(task), 0.0
    for seed in range(episode_count):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            action, _ = agent.predict(observation, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(int(action))
            total_reward, done = total_reward + reward, terminated or truncated
    return total_reward / episode_count


# A random policy earns about 22 and -200. Gymnasium's thresholds are 475 and -110.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "steps", "seed_count", "expected"),
    # After so few episodes, the last measured checkpoint of CartPole varies widely among seeds.
    [("CartPole-v1", 2000, 19, 400), ("MountainCar-v0", 4000, 3, -125)],
)
def test_median_greedy_return_on_classic_control(task, steps, seed_count, expected):
    returns = []
    for seed in range(seed_count):
        agent = Agent(task, seed=seed)
        agent.learn(steps=steps)
        returns.append(compute_greedy_return(agent, task))
    assert np.median(returns) > expected, returns
