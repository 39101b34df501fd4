import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable import Agent, CoachableError, Schema
from coachable.knowledge.reading import parse_knowledge, read_knowledge
from coachable.knowledge.relational.macro.structure import find_best_sequence
from coachable.runs.task import Task
from tests.knowledge.relational.doors import build_doors_task, evaluate_knowledge, run_transfer
from tests.toys import Signpost

FIGURE_6_PATH = Path(__file__).parents[3] / "examples" / "keepaway.macro"
HEADING = "%% coachable macro knowledge, format 1\n"
KEEPAWAY_SCHEMA = Schema(
    ["distBetween(k0, t0)", *(f"angleDefinedBy({k}, k0, ClosestDefender)" for k in ("k1", "k2"))],
    ["hold", "pass(k1)", "pass(k2)"],
    {"Teammate": ["k1", "k2"], "Opponent": ["t0"]},
)
HOLD, PASS, EXITED = 0, 1, -1
SCORED_MACRO = """
%% settings
values = [-10, 10]
%% node a
ALWAYS PREFER hold BY 0.5
IF distBetween(k0, t0) < 5 THEN PREFER pass(k1) BY 0.75
IF distBetween(k0, t0) < 2 THEN PREFER goto(b) BY 0.4
%% node b
ALWAYS PREFER pass(k2)
%% node c
ALWAYS PREFER hold BY 0.25
%% any node
IF distBetween(k0, t0) < 1 THEN PREFER goto(c) BY 0.6
"""


def run_macro_step(macro, states, nodes, masks=True):
    states = np.array(states, float)
    return macro.build_demonstrator(KEEPAWAY_SCHEMA).demonstrate(
        states,
        np.full((len(states), 3), masks),
        np.full(len(states), nodes),
        np.random.default_rng(0),
    )


@pytest.mark.parametrize(
    ("node", "state", "expected_node", "expected_action"),
    [
        (HOLD, [9, 90, 90], HOLD, 0),
        (HOLD, [3, 10, 90], PASS, 2),
        (PASS, [3, 90, 10], PASS, 1),
        (PASS, [9, 90, 90], HOLD, 0),
        (PASS, [3, 10, 10], EXITED, EXITED),
        (EXITED, [9, 90, 90], EXITED, EXITED),
    ],
)
def test_figure_6_transitions_match_the_paper(node, state, expected_node, expected_action):
    step = run_macro_step(read_knowledge(FIGURE_6_PATH), [state], node)
    assert (step.nodes[0], step.actions[0]) == (expected_node, expected_action)
    assert np.isnan(step.values).all()


def test_figure_6_breaks_ties_between_teammates_at_random():
    actions = run_macro_step(read_knowledge(FIGURE_6_PATH), [[3, 90, 90]] * 200, PASS).actions
    assert set(actions) == {1, 2}
    assert 0.4 < (actions == 1).mean() < 0.6


def test_highest_scoring_rule_sets_the_action_and_its_q_value():
    step = run_macro_step(
        parse_knowledge(HEADING + SCORED_MACRO),
        [[distance, 0, 0] for distance in (9, 4, 1.5, 0.5)],
        0,
    )
    assert step.nodes.tolist() == [0, 0, 1, 2]
    assert step.actions.tolist() == [0, 1, 2, 0]
    assert step.values.tolist() == [[0, -10, -10], [0, 5, -10], [-10, -10, 10], [-5, -10, -10]]


def test_masked_actions_are_skipped():
    macro = parse_knowledge(HEADING + SCORED_MACRO)
    step = run_macro_step(macro, [[4, 0, 0], [1.5, 0, 0]], 0, masks=[True, False, False])
    assert step.actions.tolist() == [0, EXITED]
    assert np.isnan(step.values[1]).all()


def test_firing_rates_name_the_node():
    rates = read_knowledge(FIGURE_6_PATH).compute_firing_rates(
        KEEPAWAY_SCHEMA, np.array([[3, 0, 0], [9, 0, 0.0]])
    )
    assert rates[1] == ("in hold: IF isClose(Opponent) THEN PREFER goto(pass)", 0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "from 1 to 100 sections"),
        ("%% nod a", "m:2: .* did you mean 'node a'"),
        ("%% node a\n\n%% node go left", "m:4: a node's name is one word"),
        ("%% node pass\nALWAYS PREFER goto(pas)", "m:3:15: unknown node 'pas'; did you mean"),
        ("%% node a\nALWAYS PREFER hodl", "m:3:15: .*did you mean 'hold'"),
        ("%% node a\nALWAYS PREFER 3", "m:3:15: .*0 to 2"),
        ("%% node a\nIF dist < 1 THEN PREFER hold", "m:3:4: unknown feature"),
        ("%% node a\nALWAYS AVOID hold", "m:3:8: a macro's rule ends in PREFER"),
        ("%% node a\nALWAYS PREFER hold AND PREFER goto(a)", "m:3:24: .*one PREFER"),
        ("%% node a\nALWAYS PREFER hold BY 80", "m:3:8: .*from 0 to 1"),
        ("%% definitions\nALWAYS PREFER hold\n%% node a", "m:3:1: a rule belongs under"),
        ("%% settings\nepisode = 3\n%% node a", "did you mean 'episodes'"),
        ("%% settings\nepisodes 3\n%% node a", "m:3:10"),
    ],
)
def test_errors_report_the_source_location(text, message):
    with pytest.raises(CoachableError, match=message):
        parse_knowledge(HEADING + text, "m").bind(KEEPAWAY_SCHEMA)


def build_signpost_macro(positive_action, negative_action):
    rule = f"IF obs[0] > 0 THEN PREFER {positive_action} ELSE PREFER {negative_action}"
    return parse_knowledge(f"{HEADING}%% node a\n{rule}")


def test_default_learner_stops_a_bad_demonstration_and_svr_does_not():
    def compute_returns(learner):
        return Agent(Signpost, None, build_signpost_macro(0, 1), learner, seed=0).learn(100).returns

    assert not compute_returns("svr-2008").any()
    assert compute_returns("default")[60:].mean() > 3.5


def test_loaded_run_resumes_the_demonstration(tmp_path):
    agent = Agent(Signpost, None, build_signpost_macro(0, 1), "svr-2008", seed=0)
    agent.learn(30)
    agent.save(tmp_path / "run")
    returns = Agent.load(tmp_path / "run", Signpost).learn(120).returns[-120:]
    assert not returns[:70].any()
    assert returns[70:].any()


def test_best_sequence_separates_successes_from_failures():
    episodes = [[0, 0, 1, 2], [0, 3, 1, 1, 2], [1, 0, 2], [0, 2], [1, 2], [0, 1]]
    episode_indices = np.repeat(np.arange(6), list(map(len, episodes)))
    assert find_best_sequence(np.concatenate(episodes), episode_indices, np.arange(6) < 2) == (
        (0, 1, 2),
        1,
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(-1, 2), min_size=1, max_size=6), st.booleans()), min_size=1
    )
)
def test_sequence_f1_matches_a_brute_force_count(labeled_episodes):
    episodes, successes = (
        [episode for episode, _ in labeled_episodes],
        np.array([success for _, success in labeled_episodes]),
    )
    episode_indices = np.repeat(np.arange(len(episodes)), list(map(len, episodes)))
    sequence = find_best_sequence(np.concatenate(episodes), episode_indices, successes)
    contains_sequence = np.array(
        [
            sequence.skills in itertools.combinations(episode, len(sequence.skills))
            for episode in episodes
        ]
    )
    assert bool(sequence.skills) == any(
        success and max(episode) >= 0 for episode, success in labeled_episodes
    )
    if sequence.skills:
        assert sequence.f1 == pytest.approx(
            2 * (contains_sequence & successes).sum() / (contains_sequence.sum() + successes.sum())
        )


def test_sequence_structure_is_a_chain():
    macro = run_transfer("macro", structure="sequence", episodes=7)
    assert [node.name for node in macro.nodes] == ["walk", "enter"]
    assert not macro.any_node.branches
    assert "goto(walk)" not in macro.text
    assert macro.build_demonstrator(build_doors_task(4).schema).episodes == 7
    assert evaluate_knowledge(macro, build_doors_task(4))[0] > 0.85


def test_figure_6_outperforms_always_holding():
    task = Task.create("keepaway-3v2")
    always_hold = parse_knowledge(f"{HEADING}%% node a\nALWAYS PREFER hold")
    macro_return, _ = evaluate_knowledge(read_knowledge(FIGURE_6_PATH), task, 20)
    baseline_return, _ = evaluate_knowledge(always_hold, task, 20)
    assert macro_return > 1.5 * baseline_return


def test_diagram_shows_every_node_and_arc(tmp_path):
    macro = parse_knowledge(HEADING + SCORED_MACRO)
    macro.draw(tmp_path / "macro.svg")
    svg = (tmp_path / "macro.svg").read_text()
    for text in ("start", "any node", "[0.75] pass(k1)", "[0.60] if distBetween(k0, t0) &lt; 1"):
        assert text in svg
    with pytest.raises(CoachableError, match=r"\.png"):
        macro.draw(tmp_path / "macro.txt")
