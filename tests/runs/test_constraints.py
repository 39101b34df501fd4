"""FORBID is hard wherever an agent acts, and crosses to another task."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import Agent, Schema, parse_advice, transfer
from coachable.errors import CoachableError
from coachable.knowledge.reading import parse_knowledge
from coachable.runs.explanation import explain
from tests.toys import RESERVE, Battery

CHARGES = np.arange(10, dtype=np.float32)[:, None]
MACRO = "%% coachable macro knowledge, format 1\n%% node greed\nALWAYS PREFER sell"


@pytest.mark.parametrize(
    ("learner", "is_tabular"),
    [(None, False), (None, True), ("svr-2005", False), ("svr-2008", False)],
)
def test_forbidden_action_is_never_taken_although_everything_favors_it(
    learner, is_tabular, tmp_path
):
    env, observations = Battery(is_tabular=is_tabular), np.arange(10) if is_tabular else CHARGES
    advice = [parse_advice(RESERVE), lambda observation: "sell"]
    agent = Agent(env, advice, parse_knowledge(MACRO), learner, seed=0)
    agent.learn(steps=1500)
    assert env.sales > 300
    assert env.violations == 0
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path, advice=advice[1])
    for is_deterministic in (True, False):
        assert 2 not in loaded.predict(observations, deterministic=is_deterministic)[0][:3]
    assert loaded.predict(observations)[0][-1] == 2
    assert np.isneginf(loaded.values(observations)[:, 2]).tolist() == [True] * 3 + [False] * 7


class Gamble(gymnasium.Env):
    """Action 1 leads to a state where it earns 10, and action 0 earns 1 and ends the episode."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.stage = 0
        return np.float32([0]), {}

    def step(self, action):
        reward = 10.0 * action if self.stage else 1.0 - action
        is_done, self.stage = bool(self.stage or not action), 1
        return np.float32([1]), reward, is_done, False, {}


@pytest.mark.parametrize("learner", [None, "svr-2008"])
def test_later_constraint_is_removed_from_the_values_of_stored_steps(learner):
    agent = Agent(Gamble, learner=learner, seed=0, settings=learner and {"epsilon": 0.5})
    agent.learn(steps=600)
    assert agent.predict([0.0])[0] == 1
    agent.advise(parse_advice("IF obs[0] > 0 THEN FORBID 1"))
    agent.learn(steps=400)
    assert agent.predict([0.0])[0] == 0


class RandomMasks(gymnasium.Env):
    """Records each state, its mask and the action taken."""

    observation_space, action_space = spaces.Box(0, 3, (2,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.decisions = getattr(self, "decisions", [])
        return self._observe()

    def step(self, action):
        self.decisions.append((self.state, self.mask, action))
        observation, info = self._observe()
        return observation, float(action), False, len(self.decisions) % 10 == 0, info

    def _observe(self):
        self.state = self.np_random.integers(4, size=2).astype(np.float32)
        self.mask = np.arange(4) != self.np_random.integers(5)
        return self.state, {"action_mask": self.mask}


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 3), st.integers(0, 3)), max_size=6),
    st.sampled_from(["default", "svr-2008"]),
)
def test_run_obeys_constraints_and_masks_or_stops_where_they_leave_no_action(rules, learner):
    def list_allowed(state, mask):
        forbidden = {action for feature, limit, action in rules if state[feature] >= limit}
        return set(np.flatnonzero(mask)) - forbidden

    lines = [f"IF obs[{feature}] >= {limit} THEN FORBID {a}" for feature, limit, a in rules]
    advice = parse_advice("\n".join([*lines, "ALWAYS SET action = obs[0]"]))
    agent = Agent(env := RandomMasks(), advice, learner=learner, seed=0)
    try:
        agent.learn(steps=120)
    except CoachableError:
        assert not list_allowed(env.state, env.mask) or learner != "default"
    assert agent.episode_log.total_steps == len(env.decisions)
    assert all(action in list_allowed(state, mask) for state, mask, action in env.decisions)


def test_state_without_an_action_names_the_rules_and_loses_nothing(tmp_path):
    blocking = parse_advice("IF charge == 2 THEN FORBID buy, idle", "more.advice")
    agent = Agent(Battery, [parse_advice(RESERVE, "reserve.advice"), blocking], seed=1)
    with pytest.raises(CoachableError, match=r"charge = 2:\n.*reserve.advice:1.*\n.*more.advice:1"):
        agent.learn(steps=1000)
    step_count = agent.episode_log.total_steps
    agent.save(tmp_path)
    loaded = Agent.load(tmp_path, Battery)
    loaded.withdraw(blocking)
    loaded.learn(steps=10)
    assert loaded.episode_log.total_steps == step_count + 10 > 10


def test_explanation_counts_the_decisions_at_which_a_constraint_removed_an_action():
    agent = Agent(env := RandomMasks(), parse_advice("IF obs[0] > 1 THEN FORBID 3"), seed=0)
    agent.learn(steps=200)
    (rule,) = explain(agent, induce=False).rules
    expected = sum(state[0] > 1 and mask[3] for state, mask, _ in env.decisions)
    assert (rule.verdict, rule.binding) == ("enforced", expected)
    assert 0 < expected < rule.fired
    assert agent.policy_status.in_use == "agent"


@pytest.mark.parametrize("method", ["model", "value", "skill", "macro", "mln"])
def test_constraints_cross_with_every_transfer_method(method):
    source = Agent(Battery, parse_advice(RESERVE), seed=0)
    source.learn(steps=600)
    schema = Schema(["level"], ["fill", "wait", "drain"])
    actions = {"buy": "fill", "idle": "wait", "sell": "drain"}
    mapping = {"features": {"charge": "floor(level)"}, "actions": actions}
    knowledge = transfer(source, env := Battery(), method, mapping, schema=schema)
    assert "IF floor(level) <= 2 THEN FORBID drain" in knowledge.text
    Agent(env, start_from=knowledge, schema=schema, seed=0).learn(steps=300)
    assert env.violations == 0 < env.sales


def test_advice_file_is_a_source(tmp_path):
    (path := tmp_path / "reserve.advice").write_text(RESERVE)
    mapping = {"features": {"charge": "charge / 2"}, "actions": {"sell": "buy"}}
    knowledge = transfer(path, Battery, mapping=mapping, source_task=Battery)
    assert str(knowledge.advice) == "IF charge / 2 <= 2 THEN FORBID buy"
