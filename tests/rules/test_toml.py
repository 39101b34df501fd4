import contextlib
import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import CoachableError
from coachable.experiments.config import ExperimentFile
from coachable.rules.toml import parse_toml
from coachable.storage.config import validate_config

VALID_TOML = 'task = "T"\nthreshold = -1.5\nmeasure = "return"\n[conditions.a]\nadvice = "a.advice"'


def parse_experiment(text):
    return validate_config(ExperimentFile, parse_toml(text, "f"), where="f")


@pytest.mark.parametrize(
    ("original", "variant"),
    [
        ("-1.5", "−1.5"),
        ('"T"', "“T”  # it’s"),
        (" = ", "\N{NO-BREAK SPACE}=\t"),
        ("conditions", "Conditions"),
        ("advice =", "ADVICE ="),
        ("return", "Return"),
    ],
)
def test_alternative_notations_parse_to_the_same_config(original, variant):
    assert parse_experiment(VALID_TOML.replace(original, variant)) == parse_experiment(VALID_TOML)


@given(st.text("“”’−—\N{NO-BREAK SPACE}#.'\"\\\n a"))
def test_quoted_strings_are_not_normalized(text):
    escaped = json.dumps(text, ensure_ascii=False)
    for quoted in (escaped, f'""{escaped}""', f"'{text}'", f"'''{text}'''"):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            expected = tomllib.loads(f"a = {quoted}\nb = -1")
            assert parse_toml(f"a = {quoted}\nb = −1", "f") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("threshold = 0,5", "f:1:14: a comma inside a number"),
        ("task = CartPole-v1", "go in quotes"),
        (r'schema = "C:\Users\me"', "with / instead of"),
        ("steps = 15.000", "steps: Input should be a valid integer, not 15.0"),
        ("seeds = 1\nSeeds = 2", "differ only in letter case"),
        (f"{'a.' * 1000}a = 1", "over the limit"),
        (f"a = {'[' * 5000}", "nested too deeply"),
        (f"a = {'9' * 5000}", "f: "),
    ],
    ids=lambda text: text[:20],
)
def test_invalid_toml_raises_a_specific_error(line, message):
    with pytest.raises(CoachableError, match=message):
        parse_experiment(f"{line}\n[conditions.a]")


@pytest.mark.parametrize(
    ("line", "location"),
    [
        (r'advice = "rules\example.advice"', "f:2:16"),
        (r'advice = "rules\test.advice"', "f:2:16"),
        (r'advice = "data\new\b.csv"', "f:2:15"),
        (r'advice = "rules\x64.advice"', "f:2:16"),
        (r'advice = ["a.advice", "b\\\extra.advice"]', "f:2:27"),
        ('advice = """\nrules\\example.advice"""', "f:3:6"),
    ],
)
def test_backslash_escape_in_a_path_gets_the_path_hint(line, location):
    with pytest.raises(CoachableError, match=f"{location}: .*with / instead of"):
        parse_toml(f"[conditions.a]\n{line}", "f")


@pytest.mark.parametrize(
    "value",
    [r'"rules\\example"', r"'rules\example'", r"'''rules\example'''", r'"a"  # "rules\example"'],
)
def test_escaped_literal_and_commented_backslashes_are_accepted(value):
    assert parse_toml(f"advice = {value}", "f") == tomllib.loads(f"advice = {value}")


@settings(max_examples=300)
@given(st.integers(0, len(VALID_TOML)), st.integers(0, 9), st.text("[]{}=.,\"'\\\n#a1") | st.text())
def test_mutated_file_parses_or_raises_an_error_with_its_name(start, length, text):
    try:
        parse_experiment(VALID_TOML[:start] + text + VALID_TOML[start + length :])
    except CoachableError as error:
        message = str(error)
    else:
        return
    assert message.startswith("f:")
