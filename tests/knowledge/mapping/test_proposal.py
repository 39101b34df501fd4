import itertools

import pytest

from coachable import CoachableError, Schema
from coachable.knowledge.mapping.proposal import propose_mapping
from coachable.runs.task import Task
from tests.knowledge.examples import BREAKAWAY_SCHEMA, KEEPAWAY_SCHEMA, build_mapping, build_sample


def propose_pairs(source, target, target_states=None):
    """Return the names of the features and actions that the proposed mapping pairs."""
    text, failure_reason = propose_mapping(
        build_sample(source), build_sample(target, target_states)
    )
    assert failure_reason is None
    mapping = build_mapping(text, source, target)
    features = {
        name: str(expression)
        for index, (name, expression) in enumerate(
            zip(source.features, mapping.base.features, strict=True)
        )
        if index not in mapping.base.unmapped_features
    }
    actions = {
        (source.actions[action], target.actions[target_action])
        for view in mapping.views
        for action, target_actions in view.actions.items()
        for target_action in target_actions
    }
    return features, actions


def test_objects_match_by_type_and_role_and_extra_ones_get_a_remap():
    features, actions = propose_pairs(KEEPAWAY_SCHEMA, BREAKAWAY_SCHEMA)
    assert features == {
        "dist(k0, k1)": "dist(a0, a1)",
        "dist(k0, k2)": "dist(a0, a2)",
        "dist(k0, t0)": "dist(a0, d0)",
    }
    assert actions == {("pass(k1)", "pass(a1)"), ("pass(k2)", "pass(a2)"), ("pass(k2)", "pass(a3)")}


def test_names_match_by_tokens():
    source = Schema(["cartPosition", "pole_angle", "poleLength"], ["push(left)", "push(right)"])
    target = Schema(["Pole Angle", "pos", "poleMass"], ["right", "fire(left)", "wait"])
    features, actions = propose_pairs(source, target)
    assert features == {"cartPosition": "pos", "pole_angle": '"Pole Angle"'}
    assert actions == {("push(left)", "fire(left)"), ("push(right)", "right")}


def test_range_overlap_breaks_ties_and_unbroken_ties_stay_unmatched():
    source, target = Schema(["x", "speed"], ["go"]), Schema(["x", "airSpeed", "carSpeed"], ["go"])
    assert propose_pairs(source, target, [[0, 100, 3], [1, 200, 9]])[0]["speed"] == "carSpeed"
    assert "speed" not in propose_pairs(source, target)[0]


def test_generic_action_matches_all_actions_of_its_predicate():
    generic, specific = Schema(["x"], ["shoot"]), Schema(["x"], ["shoot(low)", "shoot(high)"])
    assert propose_pairs(generic, specific)[1] == {
        ("shoot", "shoot(low)"),
        ("shoot", "shoot(high)"),
    }
    assert propose_pairs(specific, generic)[1] == {
        ("shoot(low)", "shoot"),
        ("shoot(high)", "shoot"),
    }


@pytest.mark.parametrize(
    ("features", "actions", "kind"),
    [(["obs[0]", "obs[1]"], ["0", "1"], "features"), (["x", "y"], ["0", "1"], "actions")],
)
def test_positional_names_are_never_matched(features, actions, kind):
    schema = Schema(features, actions)
    text, failure_reason = propose_mapping(build_sample(schema), build_sample(schema))
    assert f"source's {kind}" in failure_reason
    assert "only positional names" in failure_reason
    with pytest.raises(CoachableError, match="no action is mapped"):
        build_mapping(text, schema, schema)


def test_all_soccer_task_pairs_match_the_nearest_teammate():
    families = ["keepaway", "breakaway", "breakaway2005", "movedownfield"]
    names = [f"{family}-{size}" for family in families for size in ("2v1", "4v3")]
    for source, target in itertools.product([Task.create(name).schema for name in names], repeat=2):
        features, actions = propose_pairs(source, target)
        source_player, target_player = (schema.types["Teammate"][0] for schema in (source, target))
        assert (f"pass({source_player})", f"pass({target_player})") in actions
        expected = f"distBetween({target_player[0]}0, {target_player})"
        assert features[f"distBetween({source_player[0]}0, {source_player})"] == expected
