"""Thresholds are exact on float64 and integer features. A float32 equals what it prints as."""

import gymnasium
import numpy as np
import pytest

from coachable import Agent, CoachableError, Schema, learn_rule, parse_advice, transfer
from coachable.knowledge.relational.recovery import _compute_threshold
from coachable.knowledge.surrogate import SurrogateTree
from coachable.rules.checks import check_advice
from coachable.rules.guide import Guide

TIME = 1_700_000_128  # A float32, which prints as 1.7000001e9.
TENTH = float(np.float32(0.1))


class Clock(gymnasium.Env):
    """Sending after 1700000100 earns 1, and so does waiting until then."""

    action_space, schema = gymnasium.spaces.Discrete(2), Schema(["t"], ["wait", "send"])

    def __init__(self, dtype=np.float64):
        self.observation_space = gymnasium.spaces.Box(0, 2e9, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.np_random.integers(1_700_000_050, 1_700_000_150)
        return np.array([self.time], self.observation_space.dtype), {}

    def step(self, action):
        observation = np.array([self.time], self.observation_space.dtype)
        return observation, float(action == (self.time > 1_700_000_100)), True, False, {}


def build_guide(schema, *conditions):
    rules = "".join(f"IF {condition} THEN PREFER 0\n" for condition in conditions)
    return Guide(schema, [parse_advice(f"LET size = abs(t)\n{rules}")])


@pytest.mark.parametrize("subject", ["t", "size", "max(t, 0)"])
@pytest.mark.parametrize(
    ("dtype", "value", "threshold", "is_equal"),
    [
        (np.float64, TIME, 1_700_000_100, False),
        (np.float64, TENTH, 0.1, False),
        (np.float64, 1_048_576.125, 1_048_576.1, False),
        (np.int64, TIME, 1_700_000_100, False),
        (np.float32, TENTH, 0.1, True),
        (np.float32, TIME, 1_700_000_100, True),
        (None, TIME, 1_700_000_100, False),
        (None, TENTH, 0.1, True),
        (None, np.float32(1e30), 1e30, True),
    ],
)
def test_comparison_depends_on_the_dtype(subject, dtype, value, threshold, is_equal):
    schema = Schema(["t"], ["a", "b"], dtypes=dtype)
    guide = build_guide(schema, f"{subject} == {threshold}", f"{subject} > {threshold}")
    assert guide.compute_fired([[value]]).tolist() == [[is_equal, not is_equal]]


def test_expression_with_a_float64_feature_is_exact():
    schema = Schema(["t", "x"], ["a", "b"], dtypes=[np.float64, np.float32])
    guide = build_guide(schema, "x == 0.1", "t + x == 0.1", "x * 1 == 0.1")
    assert guide.compute_fired([[0, TENTH]]).tolist() == [[True, False, True]]


def test_invalid_dtype_is_an_error():
    with pytest.raises(CoachableError, match="dtypes: expected a numeric dtype or None, got 'f65'"):
        Schema(["t"], ["a"], dtypes="f65")


def test_check_uses_exact_bounds_and_integers():
    schema = Schema(["t", "n"], ["a", "b"], low=0, high=[TENTH, 2e9], dtypes=[float, int])
    report = check_advice(build_guide(schema, "t > 0.1", "1 < n < 2"), np.zeros((1, 2)))
    assert [diagnostic.kind for diagnostic in report.diagnostics] == ["unobserved", "unsatisfiable"]
    assert "n ranges from 0 to 2000000000" in report.diagnostics[1].message


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_stored_run_and_frozen_model_stay_exact(tmp_path, dtype):
    advice = parse_advice("IF t > 1700000100 THEN PREFER send ELSE PREFER wait")
    agent = Agent(Clock(dtype), advice, learner="svr-2008", seed=0)
    agent.learn(episodes=50)
    agent.save(tmp_path)
    states = np.array([[TIME - 1], [TIME], [TIME + 1]], np.float64)
    assert Agent.load(tmp_path).guide.compute_fired(states)[:, 0].all()
    values = transfer(agent, Clock(dtype), "value").bind(agent.schema).values(states)
    assert values.argmax(axis=1).tolist() == [1, 1, 1]


@pytest.mark.parametrize("dtype", [None, np.float64, np.int64])
@pytest.mark.parametrize("boundary", [1_700_000_000, 1_700_000_100, TIME - 1, TIME])
def test_printed_rule_separates_the_data_at_a_large_offset(dtype, boundary):
    times = np.arange(boundary - 50.0, boundary + 50)
    schema = Schema(["t"], ["a"], dtypes=dtype)
    rule = learn_rule(schema, times[:, None], times > boundary, clauses=100)
    _, operator, threshold = str(rule).split()
    assert (operator, rule.f1) == (">", 1)
    assert boundary <= float(threshold) < boundary + 1


def test_recovery_threshold_keeps_the_digits_that_the_data_needs():
    assert _compute_threshold(np.linspace(1.234, 20, 100)) == 1.3
    assert _compute_threshold(np.arange(100.0) + TIME) == pytest.approx(TIME, abs=3)


def test_surrogate_separates_adjacent_millisecond_timestamps():
    times = 1.7e12 + np.arange(100.0)[:, None]
    actions = (np.arange(100) > 40).astype(np.int64)
    assert (SurrogateTree.fit(times, actions).predict_actions(times) == actions).all()
