"""`predict` gives the best policy for which there is evidence."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, Schema, explain, parse_advice
from tests.learning.default.envs import Quadrants, ToyEnv, compute_quadrant

POINTS = np.random.default_rng(0).uniform(-1, 1, (400, 2))
OPTIMAL = parse_advice("""
    IF obs[0] > 0 AND obs[1] > 0 THEN PREFER 3 ELSE IF obs[0] > 0 THEN PREFER 2
    ELSE IF obs[1] > 0 THEN PREFER 1 ELSE PREFER 0
""")


def compute_accuracy(agent):
    return np.mean(agent.predict(POINTS)[0] == compute_quadrant(POINTS))


def test_optimal_advice_is_followed_exactly_at_every_checkpoint(tmp_path):
    agent = Agent(Quadrants, OPTIMAL, seed=0)
    for _ in range(6):
        assert compute_accuracy(agent) == 1
        agent.learn(steps=200)
    agent.save(tmp_path)
    explanation = explain(Agent.load(tmp_path), induce=False)
    assert (explanation.in_use, explanation.advice_return.mean) == ("advice", 5)
    assert agent.history.steps.sum() == 1200


def test_poor_advice_is_replaced_and_both_returns_are_reported():
    agent = Agent(Quadrants, parse_advice("ALWAYS PREFER 0"), seed=0)
    agent.learn(steps=1200)
    in_use, advice_return, agent_return = agent.policy_status
    assert in_use == "agent"
    assert advice_return.mean == pytest.approx(5 / 4, abs=0.7)
    assert agent_return.mean == pytest.approx(5 * compute_accuracy(agent), abs=0.5)
    assert compute_accuracy(agent) > 0.85


def test_corrupted_network_does_not_reach_predict():
    agent = Agent(Quadrants, seed=0)
    agent.learn(steps=1000)
    network = agent.learner._model.q.network

    def scramble_weights(_):
        network._weights[:] = np.random.default_rng(0).normal(size=network._weights.shape)

    assert agent.learn(steps=500, callback=scramble_weights).returns.mean() < 4
    assert compute_accuracy(agent) > 0.85


class Corridor(ToyEnv):
    """Action 5 advances and action 1 retreats. The other six do nothing."""

    action_space, observation_space = spaces.Discrete(8), spaces.Box(0, 8, (), np.float64)
    time_limit = 200

    def apply_action(self, action):
        self.position = max(self.position + (action == 5) - (action == 1), 0)
        return self.position == 8, self.position == 8


def test_ties_in_partial_advice_are_broken_deterministically_without_a_loop():
    agent = Agent(Corridor, parse_advice("ALWAYS AVOID 1"), seed=0)
    agent.learn(steps=600)
    assert agent.predict(np.arange(8.0).repeat(2))[0].tolist() == [5] * 16


class Auction(ToyEnv):
    """Each lot shows a value. Buying one earns that value, plus a premium that no feature shows."""

    time_limit = 10

    def __init__(self, premiums):
        lots, self.premiums = [f"lot{index}" for index in range(len(premiums))], np.array(premiums)
        self.observation_space = spaces.Box(0, 1, (len(lots),), np.float64)
        self.action_space = spaces.Discrete(len(lots))
        self.schema = Schema(
            [f"value({x})" for x in lots], [f"buy({x})" for x in lots], {"Lot": lots}
        )

    def observe(self):
        self.values = self.np_random.random(len(self.premiums))
        return self.values

    def apply_action(self, action):
        return self.values[action] + self.premiums[action], False


def compute_auction_regret(premiums, steps, **settings):
    agent = Agent(Auction(premiums), seed=0, settings=settings)
    agent.learn(steps=steps)
    values = np.random.default_rng(0).random((300, len(premiums)))
    rewards = values + premiums
    return np.mean(rewards.max(axis=1) - rewards[np.arange(300), agent.predict(values)[0]])


def test_shared_weights_learn_many_objects_from_few_steps():
    shared, unshared = (
        compute_auction_regret([0] * 12, 500, share_weights=x) for x in (True, False)
    )
    assert shared < unshared / 3


def test_shared_weights_still_learn_hidden_differences_between_objects():
    assert compute_auction_regret([0, 0.6, 0, -0.6], 1200) < 0.03


class Investment(ToyEnv):
    """Action 1 costs 1 now, and returns 3 over the next 50 steps or so. Nothing terminates."""

    observation_space, time_limit = spaces.Box(0, np.inf, (), np.float64), 200

    def apply_action(self, action):
        self.position = 0.98 * self.position + action
        return 0.06 * self.position - action, False


def test_long_horizon_is_selected_where_it_earns_more():
    agent = Agent(Investment, seed=0, settings={"effort": 0.3})
    assert agent.learn(steps=6000).returns[-5:].mean() > 150


def test_faint_reward_noise_does_not_change_how_cartpole_is_learned():
    rng = np.random.default_rng(0)
    env = gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda reward: reward + 1e-4 * rng.normal()
    )
    assert Agent(env, seed=0).learn(steps=2500).returns.max() > 499
