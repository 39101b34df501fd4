import numpy as np
import pytest
from hypothesis import given, settings

from coachable.errors import CoachableError
from coachable.rules.formulas import Conditions, Expressions, GroundingCounts
from coachable.rules.parser import parse_advice, parse_condition, parse_expression
from coachable.rules.schema import Schema
from tests.rules import reference, strategies
from tests.rules.strategies import SCHEMA, STATES

X, Y = STATES[:, 0], STATES[:, 1]
FAR, NEAR = STATES[:, 2:4], STATES[:, 4:7]


def evaluate_text(text, prelude="", schema=SCHEMA, states=STATES):
    definitions = parse_advice(prelude).definitions
    return Conditions(schema, [parse_condition(text)], [{}], definitions).evaluate(states)[:, 0, 0]


@settings(max_examples=100)
@given(strategies.CONDITIONS)
def test_conditions_match_the_reference_interpreter(condition):
    bindings = list(SCHEMA.iterate_bindings(["Mate"]))
    actual = Conditions(SCHEMA, [condition], bindings).evaluate(STATES)[:, 0]
    # These rows span the boundary between the kernel's first two blocks.
    for row in range(58, 70):
        state = dict(zip(strategies.FEATURES, STATES[row].tolist(), strict=True))
        expected = [reference.evaluate_condition(condition, state, b) == 1 for b in bindings]
        assert actual[row].tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NOT near(Foe) < 0", (NEAR >= 0).all(1)),
        ("-2 < near(Foe) < 0", (NEAR == -1).any(1)),
        ("near(Foe) < 0 AND near(Foe2) > 0", (NEAR < 0).any(1) & (NEAR > 0).any(1)),
        ("near(Foe) < 0 AND near(Foe2) < 0", (NEAR < 0).any(1)),
        ("near(Foe) < 0 AND near(foe2) < 0 AND Foe != Foe2", (NEAR < 0).sum(1) > 1),
        ("near(Foe) < 0 AND Foe != f1", (NEAR[:, 1:] < 0).any(1)),
        ("NOT near(Foe) < 0 AND near(Foe) < 1", (NEAR == 0).any(1)),
        ("x / y > 0 OR NOT x / y > 0", (X != 0) | (Y != 0)),
        ("x IN (-2,1, y)", (X == -2) | (X == 1) | (X == Y)),
        ("near(Foe) NOT IN (0, 1)", ((NEAR != 0) & (NEAR != 1)).any(1)),
        ("near(Foe) < 0 AND Foe IN (f1, f3)", (NEAR[:, ::2] < 0).any(1)),
        ("near(Foe) > min(near(Foe) FOR Foe) + 2", np.ptp(NEAR, axis=1) > 2),
        ("count(near(Foe) > far(Mate) FOR Foe) == 3", NEAR.min(1) > FAR.min(1)),
        ("count(near(Foe) > far(Mate) FOR Foe) == 0", NEAR.max(1) <= FAR.min(1)),
        ("if(near(Foe) < 0, 1, 0) == 0", (NEAR >= 0).all(1)),
    ],
)
def test_variables_are_quantified_over_the_smallest_enclosing_subformula(text, expected):
    assert np.array_equal(evaluate_text(text), expected)


def test_let_is_inlined_and_accepts_object_arguments():
    prelude = "LET room = near(Foe) + 1  LET marked(Mate) = gap(Mate, Foe) == 0  LET x = y"
    assert np.array_equal(evaluate_text("room > 0 AND near(Foe) < 1", prelude), (NEAR == 0).any(1))
    assert np.array_equal(evaluate_text("x > 0", prelude), Y > 0)
    first, second = (STATES[:, 7:10] == 0).any(1), (STATES[:, 10:] == 0).any(1)
    assert np.array_equal(evaluate_text("marked(m1) AND NOT marked(m2)", prelude), first & ~second)


def test_nested_lets_do_not_expand_exponentially():
    prelude = "LET a0 = x " + " ".join(f"LET a{i + 1} = a{i} + a{i}" for i in range(40))
    assert np.array_equal(evaluate_text(f"a40 == {2**40}", prelude), X == 1)


@pytest.mark.parametrize(
    ("text", "prelude", "message"),
    [
        ("a > 0", "LET a = b LET b = a + 1", "a LET is recursive"),
        ("a > 0", "LET a = 1 LET a = 2", "defined twice"),
        ("x > 0", "LET unused = yy", "did you mean 'y'"),
        ("a + 1 > 0", "LET a = x > 0", "is a condition"),
        ("x AND y > 0", "", "'x' is a number"),
        ("near(Mate) > 0", "", r"unknown feature 'near\(Mate\)'"),
        ("Foe > 1", "", "is an object"),
        (" + ".join(f"near(Foe{i})" for i in range(12)) + " > 0", "", "531,441 groundings"),
    ],
)
def test_invalid_formula_raises_a_specific_error(text, prelude, message):
    with pytest.raises(CoachableError, match=message):
        evaluate_text(text, prelude)


def test_float32_observation_equals_its_decimal_literal():
    schema = Schema(["v"], ["a"])
    states = np.array([[np.float32(0.1)], [0.1], [np.nextafter(0.1, 1)]])
    assert evaluate_text("v == 0.1", "", schema, states).tolist() == [True, True, False]
    assert evaluate_text("v > 0.1", "", schema, states).tolist() == [False, False, True]
    assert not evaluate_text("v == 16777217", "", schema, [[16777216.0]]).any()


def test_binary_feature_is_a_valid_condition():
    schema = Schema(["touching"], ["a"], low=0, high=1)
    assert evaluate_text("NOT touching", "", schema, [[0], [1]]).tolist() == [True, False]


def test_expressions_match_numpy_and_reject_variables():
    texts = ["x / 4 - 2 ^ 3", "sqrt(abs(x * y))", "max(x, y, 1)", "sin(x) * cos(y)"]
    values = Expressions(SCHEMA, list(map(parse_expression, texts))).evaluate(STATES)
    expected = [X / 4 - 8, abs(X * Y) ** 0.5, np.maximum(X, Y).clip(1), np.sin(X) * np.cos(Y)]
    assert np.allclose(values.T, expected)
    with pytest.raises(CoachableError, match="'Foe' is a variable"):
        Expressions(SCHEMA, [parse_expression("near(Foe)")])


def test_grounding_counts_equal_the_number_of_satisfying_bindings():
    conditions = [parse_condition("far(Mate) > 0 AND near(Foe) < 0"), parse_condition("TRUE")]
    counts = GroundingCounts(SCHEMA, conditions).evaluate(STATES)[..., 0]
    assert np.array_equal(counts[:, 0], (FAR > 0).sum(1) * (NEAR < 0).sum(1))
    assert (counts[:, 1] == 1).all()


def test_states_with_the_wrong_shape_are_rejected():
    with pytest.raises(CoachableError, match=r"expected shape \(n, 12\), got \(70, 3\)"):
        evaluate_text("x > 0", states=STATES[:, :3])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x % 3 + y % -2", X % 3 + Y % -2),
        ("log(x + 3) + exp(y) + log(0.5)", np.log(X + 3) + np.exp(Y) + np.log(0.5)),
        ("floor(x / 2) + 10 * round(y / 4 + 1)", X // 2 + 10 * np.round(Y / 4 + 1)),
        ("clip(x, -1, y) + clip(y, 0, 0.5)", np.clip(X, -1, Y) + np.clip(Y, 0, 0.5)),
        ("atan2(y, x) + log(exp(far(m1)))", np.arctan2(Y, X) + FAR[:, 0]),
        ("if(y == 0, 7, x / y)", np.divide(X, Y, out=np.full(len(X), 7.0), where=Y != 0)),
        ("sum(near(Foe) FOR Foe) + mean(far(Mate) FOR Mate)", NEAR.sum(1) + FAR.mean(1)),
        (
            "max(near(Foe) FOR Foe WHERE near(Foe) < x)",
            NEAR.max(1, where=X[:, None] > NEAR, initial=-np.inf),
        ),
        ("count(near(Foe) > 0 FOR Foe WHERE Foe != f1)", (NEAR[:, 1:] > 0).sum(1)),
        ("mean(gap(m2, Foe) FOR Foe)", STATES[:, 10:].mean(1)),
        (
            "max(sum(gap(Mate, Foe) FOR Foe) FOR Mate)",
            np.maximum(STATES[:, 7:10].sum(1), STATES[:, 10:].sum(1)),
        ),
    ],
)
def test_expression_matches_numpy(text, expected):
    values = Expressions(SCHEMA, [parse_expression(text)]).evaluate(STATES)[:, 0]
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_feature_or_let_takes_precedence_over_a_function_of_the_same_name():
    schema = Schema(["floor(e1)", "x"], ["a"], {"Lift": ["e1"]})
    text = "floor(Lift) == 2.5 AND floor(x) == 1 AND log(e1) == 5"
    assert evaluate_text(text, "LET log(Lift) = 2 * floor(Lift)", schema, [[2.5, 1.5]]).all()


def test_threshold_selected_by_if_equals_the_float32_that_prints_as_it():
    schema, states = (
        Schema(["heat", "hour"], ["a"], dtypes="float32"),
        np.float32([[17.3, 3], [17.3, 9]]),
    )
    result = evaluate_text("heat >= limit", "LET limit = if(hour < 6, 17.3, 21)", schema, states)
    assert result.tolist() == [True, False]


def test_condition_inside_a_let_with_parameters_has_its_own_variables():
    prelude = "LET is_beaten(Foe) = if(near(Foe2) > near(Foe), 1, 0)"
    result = evaluate_text("sum(is_beaten(Foe2) FOR Foe2) == 2", prelude)
    assert result.tolist() == ((NEAR.max(axis=1, keepdims=True) > NEAR).sum(axis=1) == 2).tolist()
