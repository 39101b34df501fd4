import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coachable import parse_advice
from coachable.advice.sources import (
    DEMONSTRATOR_KEY,
    INITIAL_VALUES_KEY,
    AdviceSources,
    apply_advice,
    compute_greedy_votes,
)
from coachable.envs.masks import parse_masks, select_greedy_actions
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema

RULES = [
    "IF x > 0 THEN PREFER a",
    "IF x < 1 THEN PREFER b TO c BY 2",
    "ALWAYS AVOID a",
    "IF x > -1 THEN Q(c) >= 1 ELSE PREFER b BY 0.5",
]


def test_greedy_votes_abstain_on_nan_and_ties():
    values = np.array([[1, np.nan, 0], [2, 2, 2], [np.nan, 4, np.nan], [np.nan] * 3])
    assert compute_greedy_votes(values).tolist() == [[1, 0, -1], [0] * 3, [0] * 3, [0] * 3]


def test_votes_follow_the_order_of_keys_after_the_guide_is_replaced():
    schema, states = Schema(["x"], ["a", "b"]), np.array([[-1.0], [1.0]])
    sources = AdviceSources(schema, lambda states: np.hstack([states, -states]))
    cloner = sources.get_or_create_cloner(np.random.default_rng(0))
    cloner.fit(states, np.ones((2, 2), bool), np.array([0, 0]), new_step_count=100)
    sources.set_guide(Guide(schema, [parse_advice("IF x > 0 THEN PREFER b")]))
    assert sources.keys[1:] == [INITIAL_VALUES_KEY, DEMONSTRATOR_KEY]
    expected = [[[0, 0], [-1, 1], [1, -1]], [[-1, 1], [1, -1], [1, -1]]]
    assert sources.compute_votes(states, None).tolist() == expected


@given(st.lists(st.sampled_from(RULES), min_size=1, max_size=5), st.integers(0, 2**16))
def test_infinite_weight_selects_an_action_that_the_guide_would(rules, seed):
    rng, schema = np.random.default_rng(seed), Schema(["x"], ["a", "b", "c"])
    sources, guide = AdviceSources(schema), Guide(schema, [parse_advice("\n".join(rules))])
    sources.set_guide(guide)
    states, masks = rng.normal(size=(20, 1)), parse_masks(rng.random((20, 3)) < 0.7, 3)
    scores = apply_advice(
        1e6 * rng.normal(size=(20, 3)), sources.compute_ranks(states, None), np.inf
    )
    choices = np.array([guide.select_actions(states, masks, rng) for _ in range(60)])
    assert (choices == select_greedy_actions(scores, masks)).any(axis=0).all()
