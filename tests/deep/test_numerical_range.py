import numpy as np
import pytest

from coachable import Agent, Schema, parse_advice, transfer
from tests.deep.test_learners import FAST_SETTINGS, parametrize_learner
from tests.learning.outlier_envs import (
    CorruptStep,
    RareRewardBandit,
    SignBandit,
    measure_sign_accuracy,
)

OFFSET, SCHEMA = 1.7e9, Schema(["time"], ["early", "late"])


def train_agent(learner, env, advice=None, steps=384, schema=None, **settings):
    settings = FAST_SETTINGS[learner] | settings
    agent = Agent(env, advice, learner=learner, seed=0, settings=settings, schema=schema)
    agent.learn(steps=steps)
    return agent


@parametrize_learner
def test_feature_with_large_offset_is_resolved_saved_and_resumed(learner, tmp_path):
    first = train_agent(learner, SignBandit(OFFSET), parse_advice("ALWAYS PREFER 0"), steps=512)
    assert measure_sign_accuracy(first, OFFSET) >= 0.85
    first.save(tmp_path)
    second = Agent.load(tmp_path, SignBandit(OFFSET))
    for agent in (first, second):
        agent.learn(steps=64)
    np.testing.assert_equal(first.learner.snapshot(), second.learner.snapshot())


def test_transferred_values_resolve_a_feature_with_large_offset():
    source = train_agent("dqn", SignBandit(OFFSET), schema=SCHEMA)
    knowledge = transfer(source, SignBandit(OFFSET), "value", schema=SCHEMA)
    target = Agent(SignBandit(OFFSET), start_from=knowledge, seed=0, schema=SCHEMA)
    assert measure_sign_accuracy(target, OFFSET) >= 0.85


def test_replay_buffer_follows_an_offset_that_is_found_late():
    agent = train_agent("dqn", env := SignBandit(OFFSET), steps=0, train_freq=1)
    agent.learn(steps=10)
    snapshot = agent.learner.snapshot()
    states = snapshot["replay"]["observations"][:, 0, 0] + snapshot["input_offsets"]
    assert np.abs(states - OFFSET).max() <= 50
    assert states[-1] == pytest.approx(env.state[0], abs=1e-3, rel=0)


@pytest.mark.parametrize(
    ("learner", "error"), [("dqn", {"feature": 1e30}), ("ppo", {"reward": -1e30})]
)
def test_learner_recovers_from_an_error_in_the_first_step(learner, error):
    agent = train_agent(learner, CorruptStep(SignBandit(), 1, **error), steps=640)
    assert measure_sign_accuracy(agent) >= 0.85
    assert "input_offsets" not in agent.learner.snapshot()


@pytest.mark.parametrize(("learner", "settings"), [("ppo", {"n_steps": 512}), ("dqn", {})])
@pytest.mark.parametrize(("rare", "common", "action"), [(1e3, 0, 1), (-1e4, 2, 0)])
def test_recurring_rare_reward_decides_the_action(learner, settings, rare, common, action):
    agent = train_agent(learner, RareRewardBandit(rare, common), steps=1_024, **settings)
    assert agent.predict(0)[0] == action
