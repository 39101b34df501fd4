import pytest

from coachable import Schema
from coachable.knowledge.relational.shared_skills import find_shared_skills
from coachable.rules.parser import parse_condition
from coachable.rules.syntax import Name
from tests.knowledge.examples import (
    BREAKAWAY_SCHEMA,
    KEEPAWAY_SCHEMA,
    OBJECTS_TOML,
    build_mapping,
    build_sample,
)

BODY = parse_condition("dist(k0, Teammate) > 14 AND dist(k0, t0) < 7")
SHOOT_REMAP = """
[[remap]]
features = { "dist(k0, k1)" = "dist(a0, goal) / 2" }
actions = { "pass(k1)" = "shoot(goal)" }
"""


def find_skills(mapping_text, source=KEEPAWAY_SCHEMA, target=BREAKAWAY_SCHEMA):
    return find_shared_skills(
        build_sample(source), build_sample(target), build_mapping(mapping_text, source, target)
    )


def translate_body(skill):
    return [(str(*actions), str(body)) for actions, body in skill.translate_rule(BODY)]


def test_translation_matches_figure_4_of_the_paper():
    (pass_skill,) = find_skills(OBJECTS_TOML)
    assert translate_body(pass_skill) == [
        ("pass(Teammate)", "dist(a0, Teammate) > 14 AND dist(a0, d0) < 7")
    ]
    assert pass_skill.is_shared(Name.from_text("dist(k0, Opponent)"))
    assert not pass_skill.is_shared(Name("wind"))


def test_remap_adds_a_rule_for_its_target_action():
    (pass_skill,) = find_skills(OBJECTS_TOML + SHOOT_REMAP)
    assert translate_body(pass_skill)[1:] == [
        ("shoot(goal)", "dist(a0, goal) / 2 > 14 AND dist(a0, d0) < 7")
    ]


def test_type_without_features_gives_no_action_class():
    schema = Schema(["x"], ["go(up)", "go(down)"], {"Way": ["up", "down"]})
    assert list(map(str, find_skills('[features]\nx = "x"', schema, schema))) == [
        "go(up)",
        "go(down)",
    ]


@pytest.mark.parametrize(("limit", "expected"), [(10, True), (3, False)])
def test_feature_with_median_outside_target_bounds_is_not_shared(limit, expected):
    source, target = Schema(["x", "time"], ["go"]), Schema(["x", "time"], ["go"], high=[99, limit])
    (go_skill,) = find_skills('[features]\nx = "x"\ntime = "time"', source, target)
    assert go_skill.is_shared(Name("time")) == expected
