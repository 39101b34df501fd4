"""What users of Stable-Baselines3 expect of an agent."""

import copy
import pickle

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from coachable import Agent, parse_advice
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Signpost


@pytest.mark.parametrize("task", ["Signpost-v0", "tests.toys:Signpost", Signpost])
def test_evaluation_measures_predict_and_leaves_training_unchanged(task):
    agent, control = (Agent(task, parse_advice(GOOD_ADVICE), seed=0) for _ in range(2))
    agent.learn(steps=42)
    assert agent.evaluate(episodes=7).mean_return == 5
    agent.learn(steps=58)
    np.testing.assert_array_equal(agent.history.returns, control.learn(steps=100).returns)


def test_evaluation_in_a_shared_env_ends_the_training_episode():
    agent = Agent(Signpost(), seed=0)
    agent.learn(steps=12, callback=lambda agent: agent.evaluate(episodes=1) and None)
    agent.learn(steps=10)
    assert agent.episode_log.steps == [5, 5, 2, 5, 5]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
@pytest.mark.parametrize("task", ["Signpost-v0", lambda: Signpost(), Signpost()])
def test_copy_continues_as_the_original_does(task, clone):
    agent = Agent(task, [parse_advice(WRONG_ADVICE), lambda observation: 1], seed=0)
    agent.learn(episodes=20)
    duplicate = clone(agent)
    expected = agent.learn(episodes=20).returns
    assert len(duplicate.history) == 20
    np.testing.assert_array_equal(duplicate.learn(episodes=20).returns, expected)


@pytest.mark.parametrize(
    ("learner", "tags"),
    [("default", {"loss/td_error", "trust/rule_2"}), ("svr-2008", {"loss/absolute_error"})],
)
def test_tensorboard_log_has_every_return_once(learner, tags, tmp_path):
    agent = Agent(Signpost, parse_advice(WRONG_ADVICE), learner=learner, seed=0)
    agent.learn(steps=203, tensorboard=tmp_path / "log")
    agent.learn(steps=97, tensorboard=tmp_path / "log")
    events = EventAccumulator(str(tmp_path / "log"), {"tensors": 0}).Reload()
    returns = [make_ndarray(event.tensor_proto) for event in events.Tensors("episode/return")]
    assert sorted(returns) == sorted(agent.history.returns)
    assert tags <= set(events.Tags()["tensors"])
