import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable.errors import CoachableError
from coachable.rules import syntax
from coachable.rules.guide import Guide
from coachable.rules.parser import (
    MAX_NESTING_DEPTH,
    MAX_RULES,
    parse_advice,
    parse_condition,
    parse_expression,
    read_advice,
)
from coachable.rules.schema import Schema
from tests.rules import strategies

UNUSUAL_NAMES = strategies.build_names(
    *("x", "obs[2]", "agent.pos[0]", "grid[1, 2]", "угол", "दूरी", "距离(a, b)", "pole angle"),
    *("to", "all", "max(a, b)", "it's", 'say "hi"', "a-b", "f(g(h), -1)", "cell(01)", "2", "-1"),
    *("in", "set", "for", "where", "forbid", "minimizing", "sum(a)", "floor(a)", "if"),
)
EXPRESSIONS = strategies.build_expressions(
    UNUSUAL_NAMES, st.floats(allow_nan=False, allow_infinity=False), ("+-", "*/%")
)
CONDITIONS = strategies.build_conditions(EXPRESSIONS) | st.builds(
    syntax.Membership, EXPRESSIONS, st.tuples(EXPRESSIONS, EXPRESSIONS), st.booleans()
)
VALUES = st.one_of(
    EXPRESSIONS,
    st.builds(syntax.Conditional, CONDITIONS, EXPRESSIONS, EXPRESSIONS),
    st.builds(
        syntax.Aggregate, st.just("mean"), EXPRESSIONS, st.just("in"), st.none() | CONDITIONS
    ),
    st.builds(syntax.Aggregate, st.just("count"), CONDITIONS, st.just("a type")),
)
POWERS = st.builds(syntax.Arithmetic, st.tuples(EXPRESSIONS, EXPRESSIONS), st.just(("^",)))
CONSEQUENCES = strategies.build_preferences(UNUSUAL_NAMES, st.none() | st.floats(0, 9)) | st.builds(
    syntax.Bound, UNUSUAL_NAMES, st.sampled_from(["<=", ">="]), EXPRESSIONS | POWERS
)
CONSEQUENCES |= st.one_of(
    st.builds(syntax.Forbid, st.tuples(UNUSUAL_NAMES, UNUSUAL_NAMES)),
    st.builds(syntax.ForbidRange, UNUSUAL_NAMES, st.sampled_from(strategies.COMPARATORS), VALUES),
    st.builds(syntax.SetAction, UNUSUAL_NAMES, VALUES),
    st.builds(
        syntax.Prefer,
        *[st.tuples(UNUSUAL_NAMES)] * 2,
        st.none() | st.floats(0, 9),
        st.builds(syntax.Objective, VALUES, st.booleans()),
    ),
)


@settings(max_examples=100)
@given(strategies.build_statements(CONDITIONS, CONSEQUENCES), VALUES)
def test_formatted_advice_round_trips_through_the_parser(statement, body):
    advice = syntax.Advice((statement,), (syntax.Definition(syntax.Name("tilt"), body),))
    assert parse_advice(str(advice)) == advice


@given(st.text(st.characters(exclude_characters="`", exclude_categories=["Cs"]), max_size=8))
def test_any_feature_name_can_be_written_in_a_rule(name):
    name = f"a{name}"
    formatted = syntax.format_name(name)
    advice = parse_advice(f"IF {formatted} > 0 THEN PREFER {formatted}")
    guide = Guide(Schema([name], [name]), [advice])
    assert guide.compute_fired([[1.0], [0.0]]).tolist() == [[True], [False]]


@pytest.mark.parametrize(
    "text",
    [
        "if x>=-1 and y==2 then prefer hold",
        "IF x ≥ −1 AND y = 2 THEN PREFER hold over all actions",
        "IF\tx >= -1\r\n  AND y == 2  # угол\r\nTHEN\u00a0PREFER hold.\r\n",
        "\ufeffIF x ＞= -1.0 && (y == +2e0) THEN PREFER hold TO all other actions;",
        "IF x ⩾ –1 ∧ y = 2\rTHEN PREFER “hold”",
    ],
)
def test_alternative_notations_parse_to_the_same_tree(text):
    assert parse_advice(text) == parse_advice("IF x >= -1 AND y == 2 THEN PREFER hold")


@pytest.mark.parametrize(
    ("text", "explicit_text"),
    [
        ("NOT a > 1 AND b > 1 OR c > 1", "((NOT (a > 1)) AND b > 1) OR c > 1"),
        ("5 < x <= 10", "5 < x AND x <= 10"),
        ("-x ^ 2 + 2 * y > 0", "(-(x ** 2)) + (2 × y) > 0"),
    ],
)
def test_operator_precedence_matches_explicit_grouping(text, explicit_text):
    assert parse_condition(text) == parse_condition(explicit_text)


def test_read_advice_preserves_text_and_path(tmp_path):
    path = tmp_path / "plan.advice"
    path.write_text("# why\nALWAYS AVOID -1\n", encoding="utf-8-sig")
    advice = read_advice(path)
    assert (advice.text, advice.source) == ("# why\nALWAYS AVOID -1\n", str(path))
    assert str(advice) == "ALWAYS AVOID -1"


def test_syntax_error_shows_the_line_with_a_caret():
    with pytest.raises(CoachableError) as error_info:
        parse_advice("# plan\n\tIF 距 > 1 THNE PREFER hold", "plan.advice")
    assert str(error_info.value).splitlines() == [
        "plan.advice:2:11: unexpected 'THNE'; did you mean 'THEN'?",
        "     IF 距 > 1 THNE PREFER hold",
        "               ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("IF x > 0,5 THEN PREFER a", ":1:9: a comma inside a number"),
        ("IF max(x, 0,5) > 1 THEN PREFER a", ":1:12: a comma inside a number"),
        ("ALWAYS PREFER a BY 0,5", "a comma inside a number"),
        ("ALWAYS PREFER a BY -1", "non-negative number, got '-1'"),
        ("IF x > y ADN y < 2 THEN PREFER a", "did you mean 'AND'"),
        ("IF x > 1 THEN pass(a1)\nALWAYS PREFER a", ":1:15: unexpected 'pass'; expected PREFER"),
        ("IF x > 1 PREFER a", "expected a comparison, AND, OR or THEN"),
        ("IF x > 1 AND < 2 THEN PREFER a", "expected a name or a number"),
        ("IF (x > 1 THEN PREFER a", r"expected '\)'"),
        ("IF x => 1 THEN PREFER a", "write >="),
        ("IF x > 10m THEN PREFER a", "no unit"),
        ("IF x > 1e999 THEN PREFER a", "too large"),
        ("IF x > 1 OR 2 THEN PREFER a", "'2' is a number"),
        ("IF (x > 1) + 1 > 2 THEN PREFER a", "is a condition"),
        ("IF pole angle > 1 THEN PREFER a", '"pole angle"'),
        ("IF x > 1 THEN PREFER", ":1:21: unexpected end of input"),
        ("ALWAYS Q(a) - Q(b) >= 1", "write PREFER a TO b"),
        ("ELSE PREFER a", "ELSE requires a preceding IF"),
        ("PREFER a", "starts with IF or ALWAYS"),
        ("WHEN x > 0 THEN PREFER a", "starts with IF or ALWAYS"),
        ("IF top speed > 1 THEN PREFER a", '"top speed"'),
        ("IF x > 0 XOR y > 0 THEN PREFER a", "expected a comparison, AND, OR or THEN"),
        ("IF x > 0 AND IF y > 0 THEN PREFER a", ":1:14: unexpected 'IF'; expected a name"),
        ("IF x < 20% THEN PREFER a", "no unit"),
        ("IF x IN [1, 2] THEN PREFER a", "list in parentheses"),
        ("IF x IN 1, 2 THEN PREFER a", "list in parentheses"),
        ("ALWAYS PREFER a MAXIMIZE x", "did you mean 'MAXIMIZING'"),
        ("ALWAYS PREFER a MINIMISING x", "did you mean 'MINIMIZING'"),
        ("ALWAYS FORBIDDEN a", "did you mean 'FORBID'"),
        ("ALWAYS SELECT a", "expected PREFER"),
        ("ALWAYS FORBID action IN (1, 2)", "a list of actions, or one comparison"),
        ("ALWAYS SET action = if(x > 1, 2)", r"write if\(condition"),
        ("ALWAYS FORBID a BY 2", "BY goes with PREFER or AVOID"),
        ("ALWAYS AVOID a MINIMIZING x", "MINIMIZING goes with PREFER"),
        ("ALWAYS PREFER a WHERE x > 0", "condition goes after IF"),
        ("ALWAYS PREFER a BY 1 BY 2", "one BY"),
        ("ALWAYS SET action TO 2", "write SET action = "),
        ("LET a = min(x(S))", r"at least 2 arguments, got 1; write .*FOR Server"),
        ("LET a = median(x(S) FOR S)", "unknown aggregate 'median'"),
        ("LET a = sum(x(S) > 0 FOR S)", "is a condition"),
        ("LET a = clip(x + 1, 2)", "clip expects 3 arguments, got 2"),
    ],
)
def test_invalid_advice_raises_a_specific_error(text, message):
    with pytest.raises(CoachableError, match=message):
        parse_advice(text)


def test_formula_of_the_wrong_type_is_rejected():
    with pytest.raises(CoachableError, match="is a condition"):
        parse_expression("x > 1")
    with pytest.raises(CoachableError, match="is a number"):
        parse_condition("x + 1")
    with pytest.raises(CoachableError, match="input is empty"):
        parse_condition(" ")


@pytest.mark.parametrize(
    "text",
    [
        f"IF {'NOT ' * 5000} x > 0 THEN PREFER 0",
        f"IF {'abs(' * MAX_NESTING_DEPTH}x{')' * MAX_NESTING_DEPTH} > 0 THEN PREFER 0",
        "ALWAYS AVOID 0\n" * (MAX_RULES + 1),
    ],
    ids=["NOT", "parentheses", "rules"],
)
def test_input_over_a_limit_is_rejected(text):
    with pytest.raises(CoachableError, match="over the limit"):
        parse_advice(text)


VALID_ADVICE = (
    "LET z = x * 2 LET open ( Mate ) = far ( Mate ) > z IF open ( Mate ) AND NOT near ( Foe ) < "
    "min ( y , 1 ) THEN PREFER pass ( Mate ) TO hold , 1 BY 0.5 ELSE Q ( run ) >= - z"
)
VALID_TOKENS = VALID_ADVICE.split()
MUTATIONS = st.sampled_from([*VALID_TOKENS, "", "TRUE", "m1", "==", "/", "0"]) | st.text(max_size=2)


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(VALID_TOKENS) - 1), MUTATIONS, max_size=2))
def test_mutated_advice_round_trips_or_raises_an_error_with_a_location(replacements):
    text = " ".join(replacements.get(index, token) for index, token in enumerate(VALID_TOKENS))
    try:
        advice = parse_advice(text, "f")
        Guide(strategies.SCHEMA, [advice]).compute_applicable(strategies.STATES)
    except CoachableError as error:
        message = str(error)
    else:
        assert parse_advice(str(advice)) == advice
        return
    assert re.match(r"f:\d+:\d+: ", message)
