import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from coachable.errors import CoachableError
from coachable.rules.graph import NO_NODE
from coachable.rules.guide import FunctionAdvice, Guide, ValuedAdvice
from coachable.rules.parser import parse_advice
from coachable.rules.program import Program
from coachable.rules.regions import LinearRegionAnalyzer, SearchLimitError
from coachable.rules.rule import abbreviate_rule
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from tests.rules import reference, strategies
from tests.rules.strategies import ACTIONS, FEATURES, SCHEMA, STATES


def build_guide(text, schema=SCHEMA):
    return Guide(schema, [parse_advice(text, "plan")])


def build_state(**values):
    return np.array([[values.get(name, 0.0) for name in ("x", "y", "m1", "m2")] + [0.0] * 8])


@settings(max_examples=80)
@given(strategies.STATEMENTS)
def test_preferences_match_the_reference_interpreter(statement):
    guide = Guide(SCHEMA, [Advice((statement,))])
    actual = [
        (row, constraint.rule_index, ACTIONS[constraint.action], ACTIONS[constraint.worse_action])
        for row, applicable in enumerate(guide.compute_applicable(STATES[:8]))
        for constraint in itertools.compress(guide.constraints, applicable)
    ]
    named_states = [dict(zip(FEATURES, values, strict=True)) for values in STATES[:8].tolist()]
    assert sorted(actual) == sorted(
        (row, *preference)
        for row, state in enumerate(named_states)
        for preference in reference.compute_preferences(statement, state)
    )


@given(strategies.STATEMENTS)
def test_regions_cover_exactly_the_states_that_satisfy_the_condition(statement):
    guide = Guide(SCHEMA, [Advice((statement,))])
    analyzer = LinearRegionAnalyzer(guide.graph, SCHEMA)

    def is_satisfied(inequality):
        form, strict = inequality
        nodes = sorted(form.keys() - {NO_NODE})
        values = Program(guide.graph, nodes).compute_values(STATES)
        residual = values @ [form[node] for node in nodes] + form.get(NO_NODE, 0)
        return residual < (-1e-9 if strict else 1e-9)

    applicable = guide.compute_applicable(STATES)
    for index, compiled in enumerate(guide.compiled_constraints[:3]):
        is_covered = np.zeros(len(STATES), bool)
        with contextlib.suppress(SearchLimitError):
            for region in analyzer.iterate_regions(compiled.guard_node):
                is_covered |= np.all([*map(is_satisfied, region.inequalities)], axis=0)
            assert np.array_equal(is_covered, applicable[:, index])


def test_actions_with_identical_votes_share_a_group():
    guide = build_guide("IF x > 0 THEN PREFER run\nIF y > 0 THEN PREFER hold TO pass(Mate)")
    assert guide.action_groups.group_indices.tolist() == [[0, 1, 0, 0], [2, 3, 4, 4]]
    scores, votes = (
        guide.action_groups.compute_scores(guide.compute_group_votes(STATES)),
        guide.votes(STATES),
    )
    assert np.array_equal(scores, (votes > 0).sum(axis=1) - 3 * (votes < 0).sum(axis=1))


def test_only_affine_bounds_have_coefficients():
    guide = build_guide(
        """IF abs(x) > 1 THEN Q(hold) >= 2 * y - x / 4 + 1
           IF x * y > 1 THEN Q(hold) <= x * x"""
    )
    weights, offset = guide.find_affine_bound(0)
    assert (weights[:3].tolist(), offset) == ([-0.25, 2, 0], 1)
    assert guide.find_affine_bound(1) is None


def test_actions_preferred_by_one_rule_get_no_negative_vote_from_it():
    guide = build_guide("IF far(Mate) > 0 THEN PREFER pass(Mate) over all actions")
    assert guide.votes(build_state(m1=1, m2=1)).tolist() == [[[-1, -1, 1, 1]]]
    assert guide.votes(build_state(m2=1)).tolist() == [[[-1, -1, -1, 1]]]
    assert guide.votes(build_state()).tolist() == [[[0, 0, 0, 0]]]


def test_else_applies_where_no_earlier_branch_holds_for_any_object():
    guide = build_guide("IF far(Mate) > 0 THEN PREFER pass(Mate) TO run\nELSE AVOID pass(Mate)")
    assert guide.votes(build_state(m1=1)).tolist() == [[[0, -1, 1, 0], [0, 0, 0, 0]]]
    assert guide.votes(build_state()).tolist() == [[[0, 0, 0, 0], [0, 0, -1, -1]]]
    assert guide.rules[1].text == "IF far(Mate) > 0 … ELSE AVOID pass(Mate)"
    assert abbreviate_rule(guide.rules[1].text) == "ELSE AVOID pass(Mate)"
    assert guide.rules[1].location == "plan:2"


def test_margins_and_bounds_are_extracted():
    guide = build_guide(
        "IF x > 0 THEN PREFER hold TO run BY 0.2 AND Q(pass(Mate)) <= far(Mate) + 1"
    )
    assert guide.rules[0].margin == 0.2
    assert guide.constraints[0].margin == 0.2
    assert guide.has_bounds
    bounds = guide.compute_bounds(np.vstack([build_state(), build_state(x=1, m1=2, m2=3)]))
    state_indices, _, _, actions, signs, values = (field.tolist() for field in bounds)
    assert (state_indices, actions, signs) == ([1, 1], [2, 3], [-1, -1])
    assert values == [3, 4]


def test_empty_type_disables_only_the_groundings_that_need_it():
    schema = Schema(["x"], ["hold", "run"], {"Mate": []})
    guide = build_guide(
        """IF far(Mate) > 0 THEN PREFER pass(Mate) ELSE PREFER run
           IF NOT far(Mate2) > 0 THEN PREFER hold AND AVOID pass(Mate)
           IF far(Mate) > 0 OR x > 0 OR far(Mate) < 0 THEN PREFER hold""",
        schema,
    )
    assert guide.compute_fired([[1.0]]).tolist() == [[False, True, True, True]]


def test_unknown_action_is_rejected_in_a_rule_that_cannot_fire():
    with pytest.raises(CoachableError, match=r"plan:1:22: unknown action 'hodl'; .* 'hold'"):
        build_guide("IF FALSE THEN PREFER hodl")


def test_rule_keys_depend_on_content_not_position():
    def compute_keys(text):
        return [rule.key for rule in build_guide(text).rules]

    rule = "IF z > 0 THEN PREFER hold ELSE PREFER run\n"
    original_keys = compute_keys(f"LET z = x\n{rule}")
    assert compute_keys(f"LET w = 1 ALWAYS AVOID 1 {rule.lower()} LET z = x")[1:] == original_keys
    assert not set(compute_keys(f"LET z = y\n{rule}")) & set(original_keys)
    assert len(set(compute_keys(f"LET z = x\n{rule}{rule}"))) == 4


def test_function_advice_and_valued_advice_can_be_combined():
    function = FunctionAdvice("coach", lambda states: np.where(states[:, 0] > 0, 1, -1))
    rules = parse_advice("IF source(pass(k1)) - source(-1) >= 0.4 THEN PREFER hold")
    valued_advice = ValuedAdvice(
        rules, ["source(-1)", "source(pass(k1))"], lambda states: states[:, :2]
    )
    guide = Guide(SCHEMA, [function, valued_advice])
    assert guide.votes(build_state(x=1)).tolist() == [[[-1, 1, -1, -1], [0, 0, 0, 0]]]
    assert guide.compute_fired(build_state(y=1)).tolist() == [[False, True]]


def test_select_actions_respects_votes_and_masks_and_breaks_ties_randomly():
    guide, rng = build_guide("IF x > 0 THEN PREFER run ELSE AVOID hold"), np.random.default_rng(0)

    def sample_actions(state, mask):
        masks = np.tile(np.array(mask, bool), (100, 1))
        return set(guide.select_actions(state.repeat(100, 0), masks, rng))

    assert sample_actions(build_state(x=1), [1, 1, 1, 1]) == {1}
    assert sample_actions(build_state(x=1), [1, 0, 1, 0]) == {0, 2}
    assert sample_actions(build_state(), [1, 1, 1, 1]) == {1, 2, 3}


def test_empty_guide_has_no_votes_or_constraints():
    guide = Guide(SCHEMA, [parse_advice("# nothing yet")])
    assert not guide
    assert guide.votes(STATES).shape == (len(STATES), 0, len(ACTIONS))
    assert len(guide.constraints) == len(guide.compute_bounds(STATES).state_indices) == 0


def test_ground_node_limit_is_enforced():
    terms = [f"near(Foe{i})" for i in range(10)] + ["x"] * 100
    with pytest.raises(CoachableError, match="over the limit of 2,000,000 syntax nodes"):
        build_guide(f"IF {' + '.join(terms)} > 0 THEN PREFER hold")


def test_vote_limit_is_enforced():
    with pytest.raises(CoachableError, match="rules times actions"):
        build_guide("ALWAYS PREFER 0\n" * 1001, Schema(["x"], list(map(str, range(1000)))))


def test_grounding_limit_is_enforced_before_grounding():
    sums = [" + ".join(f"near(Foe{i})" for i in range(start, start + 5)) for start in (0, 5)]
    rule = f"IF ({sums[0]}) - ({sums[1]}) > 0 THEN PREFER hold\n"
    with pytest.raises(CoachableError, match=r"plan:9:5: over the limit of 500,000 groundings"):
        build_guide(rule * 20)
