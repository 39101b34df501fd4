import subprocess
import sys

import pytest

from coachable.errors import CoachableError
from coachable.rules.names import Term
from coachable.rules.schema import Schema

SCHEMA = Schema(
    ["dist(k0, k1)", "dist(k0, k2)", "pole angle", "x", "X"],
    ["hold", "pass(k1)", "pass(k2)"],
    {"Teammate": ["k2", "k1"], "Player": ["k0", "k1", "k2"]},
    first_action=-1,
)


@pytest.mark.parametrize(
    ("name", "index"),
    [("DIST( k0,K2 )", 1), ("obs[ 2 ]", 2), ("pole_angle", 2), ("x", 3), ("X", 4)],
)
def test_feature_lookup_ignores_case_and_separators(name, index):
    assert SCHEMA.get_feature_index(name) == index


def test_action_lookup_accepts_environment_action_numbers():
    assert [SCHEMA.get_action_index(name) for name in (-1, "0", "Pass(k2)")] == [0, 1, 2]
    with pytest.raises(CoachableError, match="actions are -1 to 1"):
        SCHEMA.get_action_index(2)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("dist(k1, k0)", "dist(k0, k1)"),
        ("dist(k0, Teamate)", "dist(k0, Teammate)"),
        ("dist(k0, T)", "dist(k0, Teammate)"),
        ("dst(k0, Teammate2)", "dist(k0, Teammate2)"),
        ("obs[5]", "obs[0] to obs[4]"),
    ],
)
def test_unknown_feature_error_suggests_the_closest_name(name, hint):
    with pytest.raises(CoachableError) as error_info:
        SCHEMA.get_feature_index(name)
    assert hint in str(error_info.value)


def test_groundings_follow_type_order_and_skip_undefined_actions():
    assert [grounding.action for grounding in SCHEMA.list_groundings("pass(teammate)")] == [2, 1]
    bindings = [grounding.binding for grounding in SCHEMA.list_groundings("pass(Player)")]
    assert bindings == [{"Player": "k1"}, {"Player": "k2"}]


def test_term_parse_splits_only_at_top_level_commas():
    assert Term.parse("f(g(a, b), c[1, 2])") == ("f", ("g(a, b)", "c[1, 2]"))
    assert Term.parse("f(a) - g(b)") == ("f(a) - g(b)", ())


def test_snapshot_round_trips_to_an_equal_schema():
    assert Schema(**SCHEMA.snapshot()) == SCHEMA
    assert Schema(**SCHEMA.snapshot() | {"high": 1}) != SCHEMA
    assert Schema(**SCHEMA.snapshot() | {"types": {"Teammate": ["k1"]}}) != SCHEMA


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": ["d(a,b)", "d(a, b)"]}, "features: duplicate name"),
        ({"features": "xy"}, "list of names"),
        ({"actions": [0, 1]}, "actions: expected a non-empty string as a name, got 0"),
        ({"types": {"T": "k1"}}, "list of names"),
        ({"low": [0, 0, 0]}, "each of the 2 features"),
        ({"low": 1, "high": 0}, "expected low <= high, got 1 and 0"),
    ],
)
def test_invalid_schema_is_rejected(overrides, message):
    with pytest.raises(CoachableError, match=message):
        Schema(**{"features": ["x", "y"], "actions": ["a"]} | overrides)


def test_importing_schema_does_not_import_numba_or_lark():
    code = "import sys, coachable.rules.schema; sys.exit(len({'numba', 'lark'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_counted_type_expands_the_names_that_use_it():
    features = [["load(Server)", "rate(Server)"], "time", "size(Shelf)"]
    schema = Schema(features, ["move(Server, Server2)"], {"Server": 2, "Shelf": 1})
    assert schema.features == (
        "load(se0)",
        "rate(se0)",
        "load(se1)",
        "rate(se1)",
        "time",
        "size(sh0)",
    )
    assert schema.actions[1:3] == ("move(se0, se1)", "move(se1, se0)")
    assert Schema(**schema.snapshot()) == schema


@pytest.mark.parametrize(
    ("count", "message"),
    [(-1, "count from 0"), (2.5, "got 2.5"), (10**9, "count from 0"), (5000, "limit")],
)
def test_invalid_object_count_is_rejected(count, message):
    with pytest.raises(CoachableError, match=message):
        Schema(["d(Server, Server2)"], ["a"], {"Server": count})


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("dischrage", "did you mean 'discharge'"),
        ("left", r"did you mean 'push\(left\)'"),
        ("charge", "the task's actions are discharge, "),
        ("push(loft)", "the task's actions are"),
        ("decrease", "the task's actions are"),
        ("turn(1)", "the task's actions are"),
        ("push(right)", "the task's actions are"),
    ],
)
def test_unknown_action_hint_never_suggests_the_opposite(name, hint):
    with pytest.raises(CoachableError, match=hint):
        Schema(["x"], ["discharge", "increase", "push(left)", "turn(-1)"]).get_action_index(name)
