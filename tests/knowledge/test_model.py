import numpy as np
import pytest

from coachable import CoachableError, Schema, parse_advice
from coachable.knowledge.inputs import Source
from coachable.knowledge.mapping.file import list_shipped_mappings
from coachable.knowledge.model import compute_default_delta, format_rules, list_value_names
from coachable.rules.guide import Guide, ValuedAdvice
from coachable.runs.task import Task
from tests.knowledge.examples import build_mapping

SOURCE_SCHEMA = Schema(["f1", "f2"], ["a", "b", "c"])
TARGET_SCHEMA = Schema(["g2", "other", "g1"], ["new", "c2", "b2", "a2"])
BASE_TABLES = {"features": {"f1": "g1", "f2": "g2"}, "actions": {"a": "a2", "b": "b2", "c": "c2"}}
# Linear Q-function weights: WA1 is that of action a and feature f1, and WA0 is a's bias.
WA1, WA2, WA0, WB1, WB0, WC2, WC0 = 2.0, 1.0, 0.5, 3.0, -1.0, 4.0, 0.25
STATES = np.random.default_rng(0).uniform(-3, 3, (2000, 3))


def compute_q_values(states):
    f1, f2 = states.T
    return np.column_stack([WA1 * f1 + WA2 * f2 + WA0, WB1 * f1 + WB0, WC2 * f2 + WC0])


def build_guide(tables, delta=1.0, **options):
    mapping = build_mapping(tables, SOURCE_SCHEMA, TARGET_SCHEMA)
    names = list_value_names(mapping)

    def compute_rule_inputs(states):
        values = compute_q_values(mapping.compute_source_states(states)).reshape(len(states), -1)
        return np.hstack([values, mapping.compute_active_views(states)])[:, : len(names)]

    advice = parse_advice(format_rules(mapping, delta, **options))
    return Guide(TARGET_SCHEMA, [ValuedAdvice(advice, names, compute_rule_inputs)])


def test_rules_match_table_2_of_the_2005_paper():
    f1, f2 = STATES[:, 2], STATES[:, 0]
    expected = ((WA1 - WB1) * f1 + WA2 * f2 + WA0 - WB0 >= 1) & (
        WA1 * f1 + (WA2 - WC2) * f2 + WA0 - WC0 >= 1
    )
    guide = build_guide(BASE_TABLES)
    assert len(guide.rules) == 3
    assert 100 < expected.sum() < 1900
    np.testing.assert_array_equal(guide.votes(STATES)[:, 0], np.outer(expected, [0, -1, -1, 1]))


def test_rules_match_the_sample_rule_of_the_2005_paper():
    keepaway = Task.create("keepaway-3v2").schema
    rules = {}
    for target in ("breakaway2005-2v1", "breakaway2005-3v2"):
        text = list_shipped_mappings()[f"keepaway-3v2-to-{target}"].read_text()
        mapping = build_mapping(text, keepaway, Task.create(target).schema)
        assert not mapping.find_unmatched()["source features"]
        rules[target[-3:]] = list(map(str, parse_advice(format_rules(mapping, 1)).statements))
    assert (len(rules["2v1"]), len(rules["3v2"])) == (4, 5)
    assert rules["2v1"][0] == (
        "IF source(hold) - source(pass(k1)) >= delta AND source(hold) - source(pass(k2)) >= delta "
        "AND source(hold) - remap1(pass(k1)) >= delta AND source(hold) - remap2(pass(k1)) >= delta "
        "THEN PREFER move(ahead) TO pass(a1), shoot"
    )
    assert "remap2" not in rules["2v1"][2], "remaps to the same target action must not compete"


def test_unmapped_action_still_competes():
    guide = build_guide(BASE_TABLES | {"actions": {"a": "a2", "b": "b2"}})
    np.testing.assert_array_equal(
        guide.compute_fired(STATES), build_guide(BASE_TABLES).compute_fired(STATES)[:, :2]
    )


def test_reused_q_value_does_not_compete_with_itself():
    fired = build_guide(BASE_TABLES | {"remap": [{"actions": {"a": "new"}}]}).compute_fired(STATES)
    without_remap = build_guide(BASE_TABLES).compute_fired(STATES)
    np.testing.assert_array_equal(fired, without_remap[:, [0, 1, 2, 0]])


def test_many_competitors_are_combined_with_max():
    remaps = [{"features": {"f1": -value}, "actions": {"b": "b2"}} for value in range(4)]
    tables = BASE_TABLES | {"remap": remaps}
    rules = format_rules(build_mapping(tables, SOURCE_SCHEMA, TARGET_SCHEMA), 1)
    assert "source(a) - max(source(b), source(c), remap1(b)," in rules
    values = compute_q_values(STATES[:, [2, 0]])
    max_competitor = np.maximum(values[:, 1:].max(axis=1), WB0)
    fired = build_guide(tables, 0).compute_fired(STATES)[:, 0]
    assert fired.any()
    np.testing.assert_array_equal(fired, values[:, 0] >= max_competitor)


def test_when_conditions_select_the_active_view():
    remap = {"features": {"f1": "-g1"}, "actions": {"a": "new"}}
    tables = BASE_TABLES | {"when": "other > 0", "remap": [remap | {"when": "other <= 0"}]}
    fired, is_base_active = build_guide(tables).compute_fired(STATES), STATES[:, 1:2] > 0
    np.testing.assert_array_equal(
        fired[:, :3], build_guide(BASE_TABLES).compute_fired(STATES) & is_base_active
    )
    mirrored = build_guide(BASE_TABLES).compute_fired(STATES * [1, 1, -1])
    np.testing.assert_array_equal(fired[:, 3:], mirrored[:, :1] & ~is_base_active)


def test_pairwise_rules_rank_all_actions():
    values, guide = compute_q_values(STATES[:, [2, 0]]), build_guide(BASE_TABLES, 0, pairwise=True)
    scores = guide.votes(STATES).sum(axis=1)[:, [3, 2, 1]]
    np.testing.assert_array_equal(scores.argsort(axis=1), values.argsort(axis=1))


def build_source(values):
    masks = np.tile([True, True, False], (len(STATES), 1))
    return Source("source", SOURCE_SCHEMA, STATES[:, :2], masks, values, None, None)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_default_delta_scales_with_the_gaps_between_allowed_actions(scale):
    delta = compute_default_delta(build_source(lambda states: scale * compute_q_values(states)))
    gaps = scale * np.abs(np.diff(compute_q_values(STATES[:, :2])[:, :2]))
    assert 0.989 <= (gaps >= delta).mean() <= 0.995


def test_source_without_action_gaps_is_rejected():
    with pytest.raises(CoachableError, match="no positive action gap"):
        compute_default_delta(build_source(lambda states: 0 * compute_q_values(states)))
