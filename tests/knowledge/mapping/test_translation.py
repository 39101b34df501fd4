import pytest

from coachable.knowledge.mapping.translation import RuleTranslator
from coachable.rules.parser import parse_condition
from coachable.rules.syntax import Name
from tests.knowledge.examples import OBJECTS_TOML, build_mapping

EXPLICIT_ENTRIES = """
[features]
"dist(k0, k1)" = "dist(a0, a1)"
"dist(k0, t0)" = "dist(a0, d0)"
[actions]
"pass(k1)" = "pass(a1)"
"""


def translate_condition(translator, text):
    return str(translator.translate_formula(parse_condition(text)))


@pytest.mark.parametrize("text", [OBJECTS_TOML, EXPLICIT_ENTRIES])
def test_2008_paper_rule_keeps_its_variable(text):
    translator = RuleTranslator(build_mapping(text))
    assert (
        translate_condition(translator, "dist(k0, Teammate) > 14 AND dist(k0, t0) < 7")
        == "dist(a0, Teammate) > 14 AND dist(a0, d0) < 7"
    )
    assert translator.translate_action(Name.from_text("pass(Teammate)")) == (
        Name.from_text("pass(Teammate)"),
    )


def test_feature_is_replaced_by_its_expression():
    translator = RuleTranslator(build_mapping(OBJECTS_TOML + '[features]\nwind = "timeLeft - 1"'))
    assert translate_condition(translator, "2 * wind > 3") == "2 * (timeLeft - 1) > 3"


def test_unmapped_and_constant_names_are_not_translated():
    translator = RuleTranslator(build_mapping(OBJECTS_TOML + '[features]\n"dist(k0, t0)" = "max"'))
    assert translate_condition(translator, "dist(k0, k1) > 1 AND wind > 0") == "None"
    assert translate_condition(translator, "dist(k0, Opponent) > 1") == "None"
    assert translator.translate_action(Name.from_text("hold")) == ()


def test_mapping_can_change_the_type_of_a_variable():
    mapping = build_mapping(
        'objects = {k0 = "a0"}\n' + EXPLICIT_ENTRIES.replace("pass(a1)", "dribble")
    )
    assert RuleTranslator(mapping).translate_action(Name.from_text("pass(Teammate)")) == (
        Name.from_text("dribble"),
    )
    mapping = build_mapping(
        'objects = {k0 = "a0", k1 = "goal"}\nactions = {"pass(k1)" = "shoot(goal)"}'
    )
    assert (
        translate_condition(RuleTranslator(mapping), "dist(k0, Teammate2) > 1")
        == "dist(a0, Goal2) > 1"
    )
