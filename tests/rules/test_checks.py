import numpy as np
import pytest
from hypothesis import given

from coachable.rules.checks import MAX_CONTRADICTIONS, check_advice
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from tests.rules import strategies
from tests.rules.strategies import SCHEMA, STATES


def list_diagnostics(text, schema=SCHEMA, states=STATES):
    report = check_advice(Guide(schema, [parse_advice(text, "f")]), states)
    return [(kind, *(rule.location for rule in rules)) for kind, rules, _ in report.diagnostics]


def test_firing_rate_is_the_fraction_of_states_that_satisfy_the_condition():
    report = check_advice(Guide(SCHEMA, [parse_advice("IF x > 0 THEN PREFER hold")]), STATES)
    assert report.firing_rates[0].rate == report.coverage == np.mean(STATES[:, 0] > 0)
    assert report.diagnostics == ()


@pytest.mark.parametrize(
    ("condition", "kind"),
    [
        ("x > 2", "unsatisfiable"),
        ("x > 1 AND x <= 1", "unsatisfiable"),
        ("x + y > 3 AND x < 1", "unsatisfiable"),
        ("x > y AND y > far(m1) AND far(m1) > x", "unsatisfiable"),
        ("abs(x) < 1 AND NOT x < 1", "unsatisfiable"),
        ("near(Foe) < 0 AND NOT near(Foe2) < 1", "unsatisfiable"),
        ("x * y > 1 AND x * y < 0", "unsatisfiable"),
        ("x > 1.5 AND x < 1.6", "unobserved"),
        ("x + y == 3.5", "unobserved"),
        ("x * y > 9", "unobserved"),
    ],
)
def test_unsatisfiable_conditions_are_distinguished_from_unobserved_ones(condition, kind):
    assert list_diagnostics(f"IF {condition} THEN PREFER hold") == [(kind, "f:1")]


def test_categorical_features_are_integers_and_float32_bounds_are_reachable():
    schema = Schema(
        ["cell", "v"], ["a"], low=0, high=[9, np.float32(0.7)], categorical=[True, False]
    )
    text = "IF 1 < cell < 2 THEN PREFER a\nIF v >= 0.7 THEN PREFER a"
    diagnostics = list_diagnostics(text, schema, np.zeros((1, 2)))
    assert diagnostics == [("unsatisfiable", "f:1"), ("unobserved", "f:2")]


@given(strategies.STATEMENTS)
def test_rules_that_fire_are_not_reported_as_unsatisfiable_or_shadowed(statement):
    guide = Guide(SCHEMA, [Advice((statement,))])
    has_fired = dict(zip(guide.rules, guide.compute_fired(STATES).any(axis=0), strict=True))
    for diagnostic in check_advice(guide, STATES[:0]).diagnostics:
        assert (
            diagnostic.kind not in ("unsatisfiable", "shadowed")
            or not has_fired[diagnostic.rules[0]]
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("IF x > 0 THEN PREFER 0\nELSE IF x > 1 THEN PREFER 1", [("shadowed", "f:2")]),
        ("IF x > 0 THEN PREFER 0\nIF y > 0 THEN AVOID 0", [("contradiction", "f:1", "f:2")]),
        ("IF x > 0 THEN PREFER 0\nIF x <= 0 THEN PREFER 1", []),
        ("IF x > 0.2 THEN PREFER 0\nIF x < 0.8 THEN PREFER 1", [("contradiction", "f:1", "f:2")]),
        ("ALWAYS PREFER 0 AND AVOID 0", [("contradiction", "f:1")]),
        ("ALWAYS Q(0) >= 1\nALWAYS Q(0) <= x", [("contradiction", "f:1", "f:2")]),
        ("ALWAYS Q(0) >= 1\nALWAYS Q(0) <= x + 3", []),
        ("ALWAYS Q(0) == x", []),
        (
            "ALWAYS PREFER 0 TO 1\nALWAYS PREFER 1 TO 2\nALWAYS PREFER 2 TO 0",
            [("contradiction", "f:1", "f:2", "f:3")],
        ),
        ("IF near(Foe) < 0 AND near(Foe2) < 0 THEN PREFER 0", [("aliasing", "f:1")]),
        ("IF near(Foe) < 0 AND near(Foe2) < 0 AND Foe != Foe2 THEN PREFER 0", []),
    ],
)
def test_shadowing_contradictions_and_aliasing_are_reported(text, expected):
    diagnostics = list_diagnostics(text)
    assert [(kind, *sorted(locations)) for kind, *locations in diagnostics] == expected


def test_contradictions_are_truncated_at_the_limit():
    report = check_advice(
        Guide(SCHEMA, [parse_advice("ALWAYS PREFER 0 ALWAYS PREFER 1 " * 50)]), STATES
    )
    assert (len(report.diagnostics), report.has_more_contradictions) == (MAX_CONTRADICTIONS, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ALWAYS PREFER hold, run, pass(Mate)", [("no effect", "f:1")]),
        ("IF x > 0 THEN PREFER hold\nIF x > 1 THEN AVOID run", [("no effect", "f:2")]),
        ("IF x > 0 THEN AVOID run\nIF x > 0 THEN AVOID run", [("no effect", "f:2")]),
        ("IF x > 0 THEN PREFER run\nIF x > -1 THEN FORBID run", [("no effect", "f:1")]),
        ("IF x > 1 THEN PREFER hold\nIF x > 0 THEN AVOID run", []),
        ("ALWAYS FORBID action > 7", [("no effect", "f:1")]),
        ("IF x > 0 THEN PREFER run ELSE FORBID hold\nALWAYS PREFER run BY 1", []),
        ("ALWAYS PREFER pass(Mate) MINIMIZING far(Mate) TO pass(Mate2)", []),
        (
            "IF x > 0 THEN FORBID hold, run\nIF y > 0 THEN FORBID pass(Mate)",
            [("no action", "f:1", "f:2")],
        ),
        (
            "IF 0 < x < 1 THEN FORBID hold, run, pass(Mate)",
            [("unobserved", "f:1"), ("no action", "f:1")],
        ),
        ("IF x > 0 THEN FORBID hold, run\nIF x <= 0 THEN FORBID pass(Mate)", []),
    ],
)
def test_ineffective_rules_and_states_without_an_action_are_reported(text, expected):
    assert list_diagnostics(text) == expected
