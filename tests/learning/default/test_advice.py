"""Advice, initial values and demonstrations help when correct, and do no harm when wrong."""

import io
from typing import NamedTuple

import numpy as np
import pytest

from coachable import Agent, parse_advice
from coachable.advice.sources import INITIAL_VALUES_KEY
from coachable.knowledge.base import BoundKnowledge
from coachable.learning.protocols import Demonstration
from coachable.storage.archive import read_archive, write_archive
from tests.learning.default.envs import Chain, OneState, Quadrants, compute_quadrant

CORRECT = "IF obs[0] > 0 AND obs[1] > 0 THEN PREFER 3\n"
WRONG = "IF obs[0] < 0 AND obs[1] < 0 THEN PREFER 1\n"
POINTS = np.random.default_rng(0).uniform(-1, 1, (400, 2))


class QuadrantPolicy(NamedTuple):
    """A policy for Quadrants, which adds `offset` to the correct action."""

    offset: int
    episodes: int = 100

    def demonstrate(self, states, masks, nodes, rng):
        return Demonstration(self.select_actions(states), np.full(masks.shape, np.nan), nodes)

    def select_actions(self, states):
        return (compute_quadrant(states) + self.offset) % 4

    def compute_values(self, states):
        return 100.0 * np.eye(4)[self.select_actions(states)] - 500


def build_agent(bound_knowledge, advice=None, env=Quadrants):
    """Return an agent with `bound_knowledge`, as if it came from a knowledge file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("coachable.runs.agent.BoundKnowledge", lambda: bound_knowledge)
        return Agent(env, advice, seed=0)


def compute_accuracy(agent, points=POINTS):
    return np.mean(agent.predict(points)[0] == compute_quadrant(points))


def test_correct_rule_is_trusted_and_wrong_rule_is_dropped():
    agent = Agent(Quadrants, parse_advice(CORRECT + WRONG), seed=0)
    agent.learn(steps=1200)
    correct, wrong = (agent.learner.trust()[rule.key] for rule in agent.guide.rules)
    assert correct > 0.8
    assert wrong < 0.2
    assert compute_accuracy(agent) > 0.85


def test_new_rules_are_scored_on_stored_steps_and_keep_their_trust():
    agent = Agent(Quadrants, seed=0)
    agent.learn(steps=500)
    agent.advise(
        [correct := parse_advice(CORRECT), parse_advice(CORRECT.replace("PREFER", "AVOID"))]
    )
    trusted, dropped = agent.learner.trust().values()
    assert dropped < 0.7 < trusted
    agent.withdraw(correct)
    assert list(agent.learner.trust().values()) == [pytest.approx(dropped)]


def test_advice_without_reward_does_not_prevent_exploration():
    agent = Agent(Chain(discrete=True), parse_advice("ALWAYS PREFER 1"), seed=0)
    assert np.mean(agent.learn(episodes=250).returns[-40:]) > 0.6


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("ALWAYS Q(1) >= 3", 1),
        ("ALWAYS Q(0) <= -3", 1),
        ("ALWAYS AVOID 0", 1),
        ("ALWAYS PREFER 0 BY 1\nALWAYS PREFER 1 BY 5", 1),
        ("ALWAYS PREFER 0 BY 5\nALWAYS PREFER 1 BY 1", 0),
    ],
)
def test_every_rule_type_affects_values_before_training(text, action):
    values = Agent(OneState(discrete=False), parse_advice(text), seed=0).values(0)
    assert values[action] > values[1 - action]


def test_advice_function_results_are_cached_for_replayed_states():
    calls = []
    Agent(Quadrants, lambda point: calls.append(point), seed=0).learn(steps=300)
    assert 300 < len(calls) < 5 * 300, "each step is replayed 64 times"


def test_correct_initial_values_are_followed_at_any_scale():
    assert (
        np.mean(
            build_agent(BoundKnowledge(values=QuadrantPolicy(0).compute_values))
            .learn(episodes=20)
            .returns
        )
        > 4.5
    )


def test_wrong_initial_values_are_dropped():
    agent = build_agent(BoundKnowledge(values=QuadrantPolicy(1).compute_values))
    agent.learn(steps=1200)
    assert agent.learner.trust()[INITIAL_VALUES_KEY] < 0.2
    assert compute_accuracy(agent) > 0.85


def test_returns_stay_high_after_a_good_demonstration_ends():
    agent = build_agent(BoundKnowledge(demonstrator=QuadrantPolicy(0)))
    assert np.mean(agent.learn(episodes=100).returns) > 4.3
    assert np.mean(agent.learn(episodes=30).returns) > 4.3


def test_poor_demonstration_ends_early():
    agent = build_agent(BoundKnowledge(demonstrator=QuadrantPolicy(1)))
    agent.learn(episodes=100)
    assert agent.learner.snapshot()["replay_buffer"]["demonstrated"].mean() < 0.5


def round_trip(snapshot):
    file = io.BytesIO()
    write_archive(file, "test", snapshot)
    return read_archive(file, "test", name="test")


@pytest.fixture(params=["network", "table"])
def make_agent(request):
    if request.param == "table":
        return lambda: Agent(lambda: Chain(discrete=True), parse_advice("ALWAYS AVOID 1"), seed=0)
    bound_knowledge = BoundKnowledge(
        values=QuadrantPolicy(1).compute_values, demonstrator=QuadrantPolicy(0, episodes=50)
    )
    return lambda: build_agent(bound_knowledge, parse_advice(CORRECT + WRONG))


def test_restored_learner_resumes_exactly(make_agent):
    first, second = make_agent(), make_agent()
    first.learn(episodes=30)
    second._loop.restore(round_trip(first._loop.snapshot()))
    assert list(first.learn(episodes=40).returns) == list(second.learn(episodes=40).returns)
    np.testing.assert_equal(first.learner.snapshot(), second.learner.snapshot())


def test_snapshot_without_training_state_gives_the_same_values(make_agent):
    first, second = make_agent(), make_agent()
    first.learn(episodes=30)
    second.learner.restore(round_trip(first.learner.snapshot(training_state=False)))
    states = first.learner.snapshot()["replay_buffer"]["states"]
    np.testing.assert_array_equal(first.learner.values(states), second.learner.values(states))


def test_exploration_is_not_biased_to_the_only_action_that_poor_advice_tried():
    shooting_advice = parse_advice("ALWAYS PREFER shoot(goalCenter)")
    for seed in range(4):
        agent = Agent("breakaway-3v2", shooting_advice, seed=seed)
        agent.learn(steps=100)
        lengths = agent.learn(steps=100).steps
        # By steps, since each round of the advice itself has 32 episodes of one step.
        assert np.average(lengths, weights=lengths) > 2
