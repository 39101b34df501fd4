"""Heuristics that select or compute their action, against the same ones in Python."""

import numpy as np
import pytest

from coachable.errors import CoachableError
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema

JOIN_SHORTEST_QUEUE = "ALWAYS PREFER send(Server) MINIMIZING queue(Server)"


def build_guide(text, server_count=5, first_action=0):
    features, types = ["queue(Server)", "rate(Server)", "size"], {"Server": server_count}
    schema = Schema(features, ["send(Server)"], types, first_action=first_action)
    return Guide(schema, [parse_advice(text)])


def cost_best_fit(action, queues, rates, size):
    has_fit = any(queues >= size)
    return np.inf if has_fit and queues[action] < size else queues[action] * (1 if has_fit else -1)


@pytest.mark.parametrize(
    ("text", "compute_cost"),
    [
        (JOIN_SHORTEST_QUEUE, lambda action, queues, rates, size: queues[action]),
        (
            "ALWAYS PREFER send(Server) MINIMIZING (queue(Server) + 1) / rate(Server)",
            lambda action, queues, rates, size: (queues[action] + 1) / rates[action],
        ),
        (
            """IF queue(Server) >= size THEN PREFER send(Server) MINIMIZING queue(Server)
            ELSE PREFER send(Server) MAXIMIZING queue(Server)""",
            cost_best_fit,
        ),
        (
            "ALWAYS SET action = (4 * size - sum(queue(Server) FOR Server)) / 2",
            lambda action, queues, rates, size: abs(action - (4 * size - queues.sum()) / 2),
        ),
    ],
)
def test_rule_prefers_exactly_the_allowed_actions_of_least_cost(text, compute_cost):
    rng = np.random.default_rng(0)
    states, masks = rng.integers(1, 7, (300, 11)).astype(float), rng.random((300, 5)) < 0.7
    preferred = (build_guide(text).votes(states, masks) > 0).any(axis=1)
    for state, mask, row in zip(states, masks, preferred, strict=True):
        costs = np.array([compute_cost(a, state[:5], state[5:10], state[10]) for a in range(5)])
        costs[~mask] = np.inf
        assert row.tolist() == (np.isfinite(costs) & (costs == costs.min())).tolist()


def select_action(guide, state):
    masks = np.ones((1, len(guide.schema.actions)), bool)
    return guide.select_actions(np.array([state], float), masks, np.random.default_rng(0))[0]


def test_objective_skips_an_action_that_a_later_rule_forbids():
    guide = build_guide(f"{JOIN_SHORTEST_QUEUE}\nIF rate(Server) == 0 THEN FORBID send(Server)", 3)
    assert guide.votes([[1, 3, 2, 0, 1, 1, 0]])[0, 0].tolist() == [-1, -1, 1]


def test_objective_skips_a_nan():
    guide = build_guide("ALWAYS PREFER send(Server) MAXIMIZING queue(Server) / rate(Server)", 3)
    assert select_action(guide, [0, 1, 2, 0, 1, 1, 0]) == 2


@pytest.mark.parametrize(("value", "expected"), [(-1e30, 0), (-0.8, 1), (0.4, 2), (1e30, 4)])
def test_set_selects_the_nearest_action_number(value, expected):
    guide = build_guide("ALWAYS SET action = size", first_action=-2)
    assert select_action(guide, [0] * 10 + [value]) == expected


def test_range_constraint_compares_action_numbers():
    constraints = build_guide("ALWAYS FORBID action > size", first_action=1).hard_constraints
    assert constraints.compute_forbidden([[0] * 10 + [3]]).tolist() == [[0, 0, 0, 1, 1]]


def test_set_rejects_another_target():
    with pytest.raises(CoachableError, match="expected 'action', the action's number, got 'size'"):
        build_guide("ALWAYS SET size = 1")


def test_graph_size_is_linear_in_the_objects():
    text = f"IF queue(Server) < mean(queue(Server) FOR Server) THEN {JOIN_SHORTEST_QUEUE[7:]}"
    small, large = (len(build_guide(text, count).graph.nodes) for count in (20, 200))
    assert large < 11 * small


def test_contextual_keywords_leave_released_rule_keys_unchanged():
    features = ["set", "in", "sum", "for", "where", "count(e1)", "floor(e1)", "exp(0.5)"]
    schema = Schema(features, ["forbid", "minimizing"], {"Lift": ["e1"]})
    text = """LET maximizing = sum + exp(0.5)
        IF set > in AND for < where THEN PREFER forbid TO minimizing
        ELSE IF Floor(Lift) > count(Lift) - maximizing THEN AVOID minimizing"""
    keys = [rule.key for rule in Guide(schema, [parse_advice(text)]).rules]
    assert keys == ["a596ab49a1d58a6f", "3a47fc3bca47d5c7"]  # As release 0.1.0 computes them.
