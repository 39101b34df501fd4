import operator

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from coachable import CoachableError, parse_advice
from coachable.envs.spaces import build_schema
from coachable.rules.checks import check_advice
from coachable.rules.guide import Guide

OBSERVATIONS = spaces.Box(-2, 2, (2,), np.float64)
BOX, CATEGORIES = spaces.Box(-3, 3, (2,)), spaces.MultiDiscrete([4, 3], start=[-2, 0])
OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def build_guide(text, space=BOX):
    return Guide(build_schema(OBSERVATIONS, space), [parse_advice(text)])


def test_first_rule_that_gives_a_number_sets_a_dimension():
    guide = build_guide("""
        IF obs[0] > 1 THEN SET action[0] = 10
        ALWAYS SET action[0] = sqrt(obs[0])
        ALWAYS SET action[0] = -1""")
    advised = guide.compute_advised(np.array([[2, 0], [0.25, 0], [-1, 0]]), None)
    np.testing.assert_array_equal(advised, [[3, np.nan], [0.5, np.nan], [-1, np.nan]])


def test_set_selects_the_nearest_allowed_category():
    guide = build_guide("ALWAYS SET action[0] = obs[0] AND FORBID action[0] == 1", CATEGORIES)
    masks = np.array([[1] * 7, [1] * 7, [0, 0, 1, 1, 1, 1, 1]], bool)
    states = np.array([[-1.4, 0], [2, 0], [-2, 0]])
    assert guide.select_actions(states, masks, np.random.default_rng(0))[:, 0].tolist() == [
        -1,
        0,
        0,
    ]


@given(
    st.sampled_from([np.float16, np.float32, np.float64, np.int32]),
    st.sampled_from(list(OPERATORS)),
    st.floats(-1.5, 1.5),
    st.booleans(),
)
def test_bound_holds_after_the_cast_and_is_tight(dtype, symbol, limit, is_constant):
    target = 9 if ">" in symbol else -9
    text = f"FORBID action[0] {symbol} {limit if is_constant else 'obs[0]'}"
    guide = build_guide(
        f"ALWAYS {text} AND SET action[0] = {target}", spaces.Box(-3, 3, (2,), dtype)
    )
    actions = guide.compute_advised(np.array([[limit, 0]]), None)
    action = float(guide.schema.vector.encode(np.nan_to_num(actions))[0, 0])
    assert not OPERATORS[symbol](action, limit)
    assert abs(action - limit) <= (1 if dtype == np.int32 else 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("space", [BOX, CATEGORIES])
def test_dimension_without_any_allowed_value_names_the_state_and_rules(space):
    guide = build_guide(
        "ALWAYS FORBID action[1] > 0\nIF obs[0] > 1 THEN FORBID action[1] < 1", space
    )
    states, masks = np.array([[0, 0], [1.5, 0]]), np.ones((2, guide.schema.mask_size), bool)
    with pytest.raises(CoachableError, match=r"(?s)obs\[0\] = 1.5.*> 0.*< 1"):
        guide.select_actions(states, masks, np.random.default_rng(0))
    assert "no action" in [item.kind for item in check_advice(guide, states).diagnostics]


def test_check_reports_rules_without_effect():
    guide = build_guide(
        "ALWAYS SET action[0] = 1\nALWAYS SET action[0] = 2\nALWAYS FORBID action[1] > 5"
    )
    diagnostics = check_advice(guide, np.zeros((3, 2))).diagnostics
    assert [(item.kind, item.rules) for item in diagnostics] == [
        ("no effect", (rule,)) for rule in guide.rules[1:]
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ALWAYS PREFER 0", r"write SET action\[0\]"),
        ("ALWAYS SET action = 0", "unknown action dimension"),
        ("ALWAYS FORBID action[0] == 0", "needs a bound"),
    ],
)
def test_advice_that_does_not_fit_a_box_is_rejected(text, message):
    with pytest.raises(CoachableError, match=message):
        build_guide(text)


def test_infinite_bounds_are_rejected():
    with pytest.raises(CoachableError, match=r"action\[0\] ranges from 0 to inf"):
        build_schema(OBSERVATIONS, spaces.Box(0, np.inf, (1,)))
