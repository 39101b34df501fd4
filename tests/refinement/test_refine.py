import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, CoachableError, Schema, parse_advice, refine
from coachable.induction.lists.draft import Draft, count_comparisons
from coachable.refinement.text import format_revision
from tests.toys import GOOD_ADVICE, RESERVE, Battery, Signpost


class Diagonal(Signpost):
    def step(self, action):
        self.sign = self.sign[:1] - 2 * self.sign[1:]
        return super().step(action)


class CheapestServer(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(4)
    schema = Schema(["cost(Server)"], ["use(Server)"], {"Server": 4})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.costs = self.np_random.random(4, np.float32)
        return self.costs, {}

    def step(self, action):
        return self.costs, -float(self.costs[action]), True, False, {}


def train_and_refine(task, text=None, rules=None, steps=15_000):
    agent = Agent(task, text and parse_advice(text), seed=0)
    agent.learn(steps=1500)
    return refine(agent, rules, steps=steps)


def test_wrong_threshold_is_moved_and_the_users_text_stays():
    text = "# Which way?\nLET sign = obs[0]\nIF sign > 0.5 THEN PREFER 1  # right\nelse prefer 0\n"
    result = train_and_refine(Signpost, text, rules=2)
    assert result.advice_return < 4 < 4.85 < result.mean_return
    assert result.mean_return_interval[0] <= result.mean_return <= result.mean_return_interval[1]
    assert result.text.startswith("# Which way?\nLET sign = obs[0]\n")
    assert "# right" in result.text
    assert "obs[0]" not in result.text.partition("obs[0]")[2]
    assert "-IF sign > 0.5" in result.diff


def test_linear_condition_is_found_without_advice():
    result = train_and_refine(Diagonal, rules=2)
    branches = Draft.from_advice(parse_advice(str(result))).branches
    assert (len(branches), result.advice_return) == (result.rule_count, None)
    assert max(map(count_comparisons, branches)) <= 4
    assert result.mean_return > 4.8


def test_objective_over_objects_is_found():
    result = train_and_refine(CheapestServer, rules=1, steps=8_000)
    assert str(result) == "ALWAYS PREFER use(Server) MINIMIZING cost(Server)\n"


def test_optimal_advice_loses_nothing_and_every_step_is_counted():
    agent = Agent(env := Signpost(), parse_advice(GOOD_ADVICE), seed=0)
    agent.learn(steps=203)
    result = refine(agent, steps=8_000)
    assert result.mean_return == result.advice_return == 5
    assert result.steps == env.steps_taken - 203


def test_constraint_is_kept_and_obeyed():
    agent = Agent(env := Battery(), parse_advice(f"{RESERVE}\nALWAYS PREFER idle"), seed=0)
    agent.learn(steps=1000)
    result = refine(agent, steps=10_000)
    assert RESERVE in result.text
    assert result.mean_return > result.advice_return + 5
    assert env.violations == 0
    with pytest.raises(CoachableError, match="more than the 1 that hold constraints"):
        refine(agent, rules=1)


def test_revision_parses_to_the_refined_rules_for_every_simplification():
    text = """# Top.
        LET
          a = x  # inline
        IF a > 1 AND "y#" > 2
        THEN PREFER 1 ELSE IF a < 0 THEN PREFER 0
        # Fallback.
        ELSE PREFER 2; ALWAYS AVOID 3
        ALWAYS AVOID 4"""
    original = parse_advice(text)
    for draft in Draft.from_advice(original).iterate_simplifications():
        revised = format_revision(original, draft.advice)
        assert parse_advice(revised) == draft.advice
        assert all(comment in revised for comment in ("# Top.", "# inline", "# Fallback."))
