import numpy as np
import pytest

from coachable.errors import CoachableError
from coachable.induction.imitation import imitate
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from tests.induction import planted

SCHEMA = Schema([f"obs[{i}]" for i in range(4)], ["0", "1", "2"])
STATES = np.random.default_rng(0).normal(size=(2000, 4)) * [1, 1, 0.05, 10]


def select_actions(schema, advice, states):
    masks = np.ones((len(states), len(schema.actions)), bool)
    return Guide(schema, [parse_advice(advice)]).select_actions(
        states, masks, np.random.default_rng(0)
    )


def test_decision_list_is_recovered_and_agreement_matches_guide():
    policy = "IF obs[3] < -4 THEN PREFER 2 ELSE IF obs[0] > 0.5 THEN PREFER 1 ELSE PREFER 0"
    actions = select_actions(SCHEMA, policy, STATES)
    actions[::10] = 1
    imitation = imitate(SCHEMA, STATES, actions)
    assert len(imitation.advice.statements[0].branches) == 3
    assert imitation.agreement == np.mean(
        (select_actions(SCHEMA, str(imitation), STATES) == actions)[1500:]
    )
    assert imitation.agreement > 0.9 > 0.5 > imitation.baseline


def test_oblique_boundary_is_learned_as_weighted_sum():
    actions = select_actions(
        SCHEMA, "IF obs[2] - 0.005 * obs[3] > 0 THEN PREFER 1 ELSE PREFER 0", STATES
    )
    imitation = imitate(SCHEMA, STATES, actions)
    assert imitation.agreement > 0.99 > imitate(SCHEMA, STATES, actions, combine=False).agreement
    assert str(imitation).count("obs") == 2


def test_groundings_of_one_action_share_a_rule():
    schema = Schema(
        planted.SCHEMA.features, ["hold", *planted.SCHEMA.actions], planted.SCHEMA.types
    )
    states = planted.sample_states(2000, np.random.default_rng(0))
    policy = "IF min_dist(Teammate) > 15 THEN PREFER pass(Teammate) ELSE PREFER hold"
    imitation = imitate(schema, states, select_actions(schema, policy, states))
    assert parse_advice(str(imitation)) == parse_advice(policy)


def test_random_actions_yield_only_the_default_branch():
    actions = np.random.default_rng(1).choice(3, len(STATES), p=[0.1, 0.8, 0.1])
    assert str(imitate(SCHEMA, STATES, actions)) == "ALWAYS PREFER 1"


def test_out_of_range_action_is_rejected():
    with pytest.raises(CoachableError, match="from 0 to 2"):
        imitate(SCHEMA, STATES[:2], [0, 3])
