from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from coachable import Agent, Schema, parse_advice
from coachable.envs.transitions import TransitionBatch
from coachable.learning.outliers import FeatureFilter, RewardFilter, has_rare_rewards
from tests.learning.default.envs import Chain
from tests.learning.outlier_envs import (
    CorruptStep,
    RareRewardBandit,
    SignBandit,
    measure_sign_accuracy,
)

SCHEMA = Schema(["x"], ["a", "b"])


def build_batch(rewards, states):
    empty, states = TransitionBatch.empty(SCHEMA), np.array(states, np.float64)[:, None]
    columns = {
        name: np.zeros((len(states), *column.shape[1:]), column.dtype)
        for name, column in empty.snapshot().items()
    }
    rewards = np.array(rewards, np.float64)
    return replace(TransitionBatch(**columns), rewards=rewards, states=states, next_states=states)


def filter_rewards(*batches, is_revisited=False):
    """Return the rewards that a learner stores after all `batches`."""
    reward_filter, stored = RewardFilter(), []

    def revise_reward(age, reward):
        stored[-age] = reward

    for rewards in batches:
        states = (len(stored) + np.arange(len(rewards))) * (not is_revisited)
        batch = build_batch(rewards, states)
        stored.extend(reward_filter.apply(batch, revise_reward).rewards.tolist())
    return stored


def filter_features(*batches, is_categorical=False):
    feature_filter, categorical = FeatureFilter(), np.array([is_categorical])
    results = [
        feature_filter.apply(build_batch(np.zeros(len(states)), states), categorical)
        for states in batches
    ]
    assert all(np.array_equal(batch.states, batch.next_states) for batch in results)
    return np.concatenate([batch.states[:, 0] for batch in results]).tolist()


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[-1, -1], [-100, -1], [20]], [-1, -1, -100, -1, 20]),
        ([[0, 0], [0, 1]], [0, 0, 0, 1]),
        ([[1e9, 2e9], [3e9]], [1e9, 2e9, 3e9]),
        ([[-9999, 1, 1]], [1, 1, 1]),
        ([[-1, -1], [-1e30]], [-1, -1, -1]),
        ([[2, 2], [1e30, 2]], [2, 2, 2000, 2]),
        ([[1e30], [1]], [1000, 1]),
        ([[1, 1e6], [-1e6], [1e30]], [1, 1000, 1, 1000]),
        ([[1, -1e4], [1], [1, -1e4]], [1, -1e4, 1, 1, -1e4]),
        ([[1, 1e6], [3e6]], [1, 1e6, 3e6]),
    ],
)
def test_only_rewards_that_have_not_recurred_are_substituted(batches, expected):
    assert filter_rewards(*batches) == expected


def test_positive_outlier_expires_and_is_restored_when_it_recurs():
    batches = [[1, 1e6], [1] * 1_500, [1] * 600, [1], [1e6]]
    assert [filter_rewards(*batches[:count])[1] for count in (2, 4, 5)] == [1000, 1, 1e6]
    assert filter_rewards(*batches[:2], is_revisited=True)[1] == 1


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[1e30, 1, 2, 3]], [3, 1, 2, 3]),
        ([[1e30], [1], [2], [3]], [1, 2, 3]),
        ([[1.7e9, 1.7e9 + 1, 1.7e9 + 2], [-9999]], [1.7e9, 1.7e9 + 1, 1.7e9 + 2, 1.7e9]),
        ([[0, 1, 2, 3], [1e6], [2e6], [3e6]], [0, 1, 2, 3, 3, 2e6, 3e6]),
        ([[0, 0, 0], [90]], [0, 0, 0, 90]),
    ],
)
def test_only_feature_values_that_have_not_recurred_are_clipped(batches, expected):
    assert filter_features(*batches) == expected


def test_categorical_features_are_never_clipped():
    assert filter_features([9000], [0, 0, 0], is_categorical=True) == [9000, 0, 0, 0]


def test_sparse_and_single_rewards_are_not_rare_rewards():
    assert has_rare_rewards(np.array([1e3, 1e3, *[1] * 99]))
    assert not has_rare_rewards(np.array([1e3, *[1] * 99]))
    assert not has_rare_rewards(np.array([1e3, 1e3, *[0] * 99]))


def test_cartpole_is_learned_despite_an_outlier_that_the_history_keeps():
    agent = Agent(CorruptStep(gymnasium.make("CartPole-v1"), 100, reward=-1e6), seed=0)
    history = agent.learn(steps=2_000)
    assert history.returns.min() < -999_000
    assert history.steps[-2:].mean() >= 200


@pytest.mark.parametrize(
    ("learner", "advice"), [("default", "ALWAYS PREFER 0"), ("svr-2008", None)]
)
@pytest.mark.parametrize("error", [{"feature": 1e30}, {"reward": -1e30}])
def test_learner_recovers_from_an_error_in_the_first_step(learner, advice, error):
    env = CorruptStep(SignBandit(), 1, **error)
    agent = Agent(env, advice and parse_advice(advice), learner=learner, seed=0)
    agent.learn(steps=400)
    assert measure_sign_accuracy(agent) >= 0.85


def test_table_stops_repeating_a_positive_outlier():
    agent = Agent(CorruptStep(Chain(discrete=True), 100, reward=1e6), seed=0)
    assert agent.learn(steps=3_500).returns[-10:].mean() >= 0.8


def test_large_goal_reward_is_exploited_and_valued_in_full():
    env = gymnasium.wrappers.TransformReward(Chain(discrete=True), lambda reward: 1e6 * reward - 1)
    agent = Agent(env, seed=0)
    assert (agent.learn(steps=3_500).returns[-10:] > 0).mean() >= 0.8
    assert agent.values(Chain.LENGTH - 1).max() == pytest.approx(1e6 - 1)


@pytest.mark.parametrize("learner", ["default", "svr-2008"])
@pytest.mark.parametrize(("rare", "common", "action"), [(1e3, 0, 1), (-1e4, 2, 0)])
def test_recurring_rare_reward_decides_the_action(learner, rare, common, action):
    settings = {} if learner == "default" else {"epsilon": 0.5}
    agent = Agent(RareRewardBandit(rare, common), learner=learner, seed=0, settings=settings)
    agent.learn(steps=800)
    assert agent.predict(0)[0] == action


def test_resumed_run_revises_a_reward_like_an_uninterrupted_one(tmp_path):
    first = Agent(RareRewardBandit(-1e4, 2), parse_advice("ALWAYS PREFER 1"), seed=0)
    first.learn(steps=50)
    first.save(tmp_path)
    env = RareRewardBandit(-1e4, 2)
    env.try_count = int((first.history.returns != 1).sum())
    second = Agent.load(tmp_path, env)
    for agent in (first, second):
        agent.learn(steps=250)
    np.testing.assert_equal(first.learner.snapshot(), second.learner.snapshot())
    assert (first.learner.snapshot()["replay_buffer"]["rewards"] == -1e4).sum() >= 2
