import re

import numpy as np
import pytest
from scipy.special import softmax

from coachable import CoachableError
from coachable.induction.mln import Network
from coachable.knowledge.reading import parse_knowledge
from coachable.knowledge.relational.mln.q_function import ActionNetwork, MlnExamples
from coachable.rules.syntax import Name
from tests.knowledge.relational.doors import build_doors_task, compute_expert_q, run_transfer

HEADING = "%% coachable mln knowledge, format 1\n"
SCHEMA = build_doors_task().schema
HANDWRITTEN_NETWORK = """%% network 1
 0.5 ALWAYS Q(enter(Door)) == 0
 2   IF width(Door) > 0.6 THEN Q(enter(Door)) == 1
−1e0 IF width(Door2) > 0.6 THEN Q(enter(Door)) = 1
"""


@pytest.fixture(scope="module")
def paper_mln():
    return run_transfer("mln", target_task=build_doors_task(), levels="q", gap=0.1)


def test_handwritten_network_counts_groundings_and_gives_nan_for_other_actions():
    q_function = parse_knowledge(HEADING + HANDWRITTEN_NETWORK).build_demonstrator(SCHEMA)
    states = np.array([[0, 0.9, 0.1], [0, 0.9, 0.9]])
    expected_enter_q = [[softmax([0.5, score])[1] for score in row] for row in ([1, -1], [0, 0])]
    np.testing.assert_allclose(
        q_function.compute_q_values(states), np.column_stack([[np.nan] * 2, expected_enter_q])
    )
    masks = np.array([[True, True, True], [True, False, False]])
    step = q_function.demonstrate(states, masks, np.zeros(2, int), np.random.default_rng(0))
    assert step.actions.tolist() == [1, -1]


@pytest.mark.parametrize("seed", range(5))
def test_nearest_estimate_matches_a_literal_implementation_of_table_2(seed):
    rng = np.random.default_rng(seed)
    network = Network(np.repeat(np.arange(3), 4), rng.normal(size=12), 3)
    counts, bins, values = rng.integers(0, 3, (30, 12)), np.arange(30) % 3, rng.random(30)
    examples = MlnExamples.from_counts(counts, bins, values, network.formula_bins)
    action_network = ActionNetwork(Name("a"), [], network, np.zeros(3), examples=examples)
    states = rng.integers(0, 3, (20, 12))
    for state, estimate in zip(states, action_network.compute_q_values(states), strict=True):
        expected = 0
        for bin_index, probability in enumerate(network.probabilities(state)):
            is_in_bin = network.formula_bins == bin_index
            signs = np.sign(counts[bins == bin_index][:, is_in_bin] - 0.5)
            similarity = signs @ np.sign(state[is_in_bin] - 0.5)
            nearest = np.unique(signs[similarity == similarity.max()], axis=0)
            tied_values = [
                values[bins == bin_index][(signs == row).all(axis=1)].mean() for row in nearest
            ]
            expected += probability * np.mean(tied_values)
        assert estimate == pytest.approx(expected)


@pytest.mark.parametrize("estimate", ["nearest", "mean"])
def test_network_recovers_the_source_q_values(paper_mln, estimate):
    knowledge = parse_knowledge(paper_mln.text.replace('= "nearest"', f'= "{estimate}"'))
    states = np.random.default_rng(0).random((500, 3)) * [4, 1, 1]
    assert all((network.examples is None) == (estimate == "mean") for network in knowledge.networks)
    assert (
        np.abs(
            knowledge.build_demonstrator(SCHEMA).compute_q_values(states) - compute_expert_q(states)
        ).mean()
        < 0.04
    )


def test_gap_controls_the_bin_count(paper_mln):
    fine_mln = run_transfer("mln", levels="q", gap=0.03)
    assert len(fine_mln.networks[0].bin_means) > 2 * len(paper_mln.networks[0].bin_means)
    with pytest.raises(CoachableError, match="the limit is 50"):
        run_transfer("mln", levels="q", gap=1e-4)


def test_firing_rates_report_the_greedy_action(paper_mln):
    walk, enter = paper_mln.compute_firing_rates(
        SCHEMA, np.array([[3, 0.9, 0.9], [3, 0, 0], [0.2, 0.9, 0]])
    )
    assert (walk.rate, enter.rate) == pytest.approx((2 / 3, 1 / 3))
    assert enter.text.startswith("enter(Door) has the highest Q (2 bins from 0 to 1;")


def test_stored_examples_allow_weight_edits_but_not_formula_edits(paper_mln):
    edited = parse_knowledge(re.sub(r"\S+(?=  ALWAYS)", "7", paper_mln.text, count=1))
    assert edited.networks[0].network.weights[0] == 7
    with pytest.raises(CoachableError, match="no longer match"):
        parse_knowledge(re.sub(r".*  IF .*\n", "", paper_mln.text, count=1))
    with pytest.raises(CoachableError, match="has no '%% data'"):
        parse_knowledge(paper_mln.text.partition("%% data")[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no section like"),
        ("%% netwrok 1", "m:2: .*did you mean 'network 1'"),
        ("%% network 1", "m:2: empty network"),
        ("%% network 1\nALWAYS Q(walk) == 1", "m:3:1: the weight is missing"),
        ("%% network 1\n1 ALWAYS PREFER walk", "m:3:10: expected a formula like"),
        ("%% network 1\n1.5 IF distnace > 1 THEN Q(walk) == 1", "m:3:8: .*'distance'"),
        ("%% network 1\n1 ALWAYS Q(wlak) == 1", "m:3:12: .*'walk'"),
        (
            HANDWRITTEN_NETWORK + "1 ALWAYS Q(walk) == 1",
            r"m:6:12: this network is for enter\(Door\)",
        ),
    ],
)
def test_errors_report_the_source_location(text, message):
    with pytest.raises(CoachableError, match=message):
        parse_knowledge(HEADING + text, "m").bind(SCHEMA)
