import io

import numpy as np
import pytest

from coachable import Agent, Schema, parse_advice
from coachable.envs.transitions import TransitionBatch
from coachable.learning.svr.advice import AdviceEncoder
from coachable.learning.svr.highs import solve_exactly
from coachable.learning.svr.learner import SvrLearner
from coachable.learning.svr.settings import Svr2005Settings, Svr2008Settings
from coachable.learning.svr.solver import solve_approximately
from coachable.rules.guide import Guide
from coachable.storage.archive import read_archive, write_archive
from tests.toys import WRONG_ADVICE, Countdown, Signpost

pytestmark = pytest.mark.usefixtures("forbid_fallback")
parametrize_advice_form = pytest.mark.parametrize("form", ["regions", "samples"])

SCHEMA = Schema(["x", "y"], ["a", "b", "c"])
LEFT_AND_RIGHT = np.array([[-0.5, 0.0], [0.5, 0.0]])


def build_learner(advice="", initial_values=None, schema=SCHEMA, **settings):
    learner = SvrLearner(
        schema, Svr2008Settings(**settings), np.random.default_rng(0), initial_values
    )
    learner.advise(build_guide(advice, schema))
    return learner


def build_guide(advice, schema=SCHEMA):
    return Guide(schema, [parse_advice(advice)] if advice else [])


def build_batch(
    compute_reward=lambda states, actions: 1.0 * (actions == 2), step_count=150, seed=0, **columns
):
    """Return one-step episodes with random states and actions."""
    rng = np.random.default_rng(seed)
    states, actions = rng.uniform(-1, 1, (step_count, 2)), rng.integers(3, size=step_count)
    all_true, all_false = np.ones(step_count, bool), np.zeros(step_count, bool)
    defaults = {
        "episodes": np.arange(step_count),
        "states": states,
        "masks": np.ones((step_count, 3), bool),
        "actions": actions,
        "rewards": compute_reward(states, actions),
        "next_states": states,
        "next_masks": np.ones((step_count, 3), bool),
        "terminated": all_true,
        "truncated": all_false,
        "succeeded": np.full(step_count, np.nan),
        "demonstrated": all_false,
        "demonstration_values": np.full((step_count, 3), np.nan),
    }
    overrides = {name: np.full_like(defaults[name], column) for name, column in columns.items()}
    return TransitionBatch(**defaults | overrides)


def get_greedy_actions(learner):
    return learner.values(LEFT_AND_RIGHT).argmax(axis=1).tolist()


def test_c_schedule_matches_2005_paper():
    costs = [
        Svr2005Settings().compute_c(episode_count, feature_count=1)
        for episode_count in (0, 2500, 10_000)
    ]
    assert costs == pytest.approx([250, 748, 1672], abs=0.5)


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({}, 3),
        ({"terminated": False, "truncated": True}, 2 * 3),
        ({"terminated": False, "truncated": True, "next_masks": [True, False, False]}, 3 + 1),
    ],
    ids=["terminated", "truncated", "truncated with only the worst action allowed"],
)
def test_last_step_bootstraps_only_after_truncation(ending, expected):
    learner = build_learner(gamma=0.5, alpha=1)
    for _ in range(10):
        learner.update(build_batch(lambda states, actions: actions + 1.0, step_count=30, **ending))
    assert learner.values(LEFT_AND_RIGHT)[:, 2] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_fit_is_invariant_to_reward_and_feature_scale(scale):
    schema = Schema(SCHEMA.features, SCHEMA.actions, low=[-np.inf, -3.4e38], high=3.4e38)
    transitions = build_batch(
        lambda states, actions: scale * (actions == (states[:, 0] > 0)), step_count=300
    )
    learner = build_learner(schema=schema, alpha=1)
    learner.update(
        TransitionBatch(**transitions.snapshot() | {"states": scale * transitions.states})
    )
    assert learner.values(scale * LEFT_AND_RIGHT) / scale == pytest.approx(np.eye(2, 3), abs=0.1)


def test_values_are_learned_with_categorical_features_and_masks():
    agent = Agent(Countdown, learner="svr-2008", seed=0, settings={"gamma": 1, "alpha": 1})
    agent.learn(episodes=250)
    remaining = np.arange(1, 9)
    assert agent.values(remaining)[np.arange(8), remaining % 2] == pytest.approx(remaining, abs=0.2)


def test_ties_are_broken_randomly_among_allowed_actions():
    masks = np.tile([True, False, True], (200, 1))
    counts = np.bincount(build_learner(epsilon=0).explore(np.zeros((200, 2)), masks))
    assert counts[1] == 0
    assert min(counts[0], counts[2]) > 70


@parametrize_advice_form
@pytest.mark.parametrize("solver", ["default", "highs"])
def test_advice_applies_before_any_data_and_only_where_its_condition_holds(form, solver):
    advice = "IF x > 0 THEN PREFER b BY 2 ELSE IF x < -0.2 THEN PREFER a"
    learner = build_learner(advice, advice_form=form, solver=solver)
    left, right, between = learner.values(np.vstack([LEFT_AND_RIGHT, [-0.1, 0]]))
    assert left.argmax() == 0
    assert right[1] - right[[0, 2]].max() == pytest.approx(2, abs=0.1)
    assert between == pytest.approx(0, abs=1e-3)


@parametrize_advice_form
@pytest.mark.parametrize(
    ("bound", "low", "high"),
    [
        (">= 3", 2.9, 3.5),
        ("<= -3", -3.5, -2.9),
        (">= 2 + 2 * x", 2.9, 4.5),
        (">= 3 + abs(x)", 3, 4.5),
    ],
)
def test_bound_holds_when_data_penalty_is_low(form, bound, low, high):
    learner = build_learner(f"IF x > 0 THEN Q(a) {bound}", advice_form=form, C=1, mu1=50, mu2=50)
    learner.update(build_batch(step_count=60))
    assert low < learner.values(LEFT_AND_RIGHT)[1, 0] < high


@parametrize_advice_form
def test_correct_advice_does_not_bias_the_fit(form):
    def compute_reward(states, actions):
        return (actions == 1) * (2.0 * (states[:, 0] > 0.13) + 0.25 * (states[:, 1] + 1))

    learner = build_learner("IF x > 0.13 THEN PREFER b", advice_form=form, alpha=1, mu_games=1e9)
    learner.update(build_batch(compute_reward, step_count=300))
    states = np.array([[0.1, -0.9], [0.15, -0.9], [0.15, 0.9]])
    assert learner.values(states)[:, 1] == pytest.approx(compute_reward(states, 1), abs=0.05)


@pytest.mark.parametrize("preset", ["svr-2005", "svr-2008"])
def test_wrong_advice_is_overridden_by_experience(preset):
    agent = Agent(Signpost, parse_advice(WRONG_ADVICE), learner=preset, seed=0)
    returns = agent.learn(episodes=700).returns
    assert returns[:25].mean() < 0.5
    assert returns[-100:].mean() > 4.5


def test_solver_converges_when_decayed_advice_outnumbers_examples():
    rules = "\n".join(f"IF x > {step / 20} THEN PREFER a" for step in range(10))
    learner = build_learner(rules, mu_games=10)
    for seed in range(3):
        learner.update(build_batch(seed=seed))
    assert get_greedy_actions(learner) == [2, 2]


def test_advice_sample_count_decreases_with_feature_count():
    def count_advice_rows(feature_count):
        schema = Schema(["x", *(f"f{index}" for index in range(1, feature_count))], list("abcde"))
        states = np.random.default_rng(0).random((300, feature_count))
        encoder = AdviceEncoder(build_guide("IF x > 0 THEN PREFER b", schema), Svr2008Settings())
        context = {"rule_ages": np.zeros(1), "value_range": 1, "rng": np.random.default_rng(0)}
        rows, _ = encoder.build_constraints(states, encoder.compute_flags(states), None, **context)
        return len(rows.action)

    assert [count_advice_rows(feature_count) for feature_count in (400, 800, 8000)] == [
        400,
        200,
        40,
    ]


def test_published_2005_penalties_leave_weights_at_zero():
    learner = build_learner("IF x > 0 THEN PREFER b", advice_form="regions", mu1=0.01, mu2=1)
    assert learner.values(LEFT_AND_RIGHT) == pytest.approx(0, abs=1e-3)


@parametrize_advice_form
def test_advice_can_be_added_and_removed_after_training(form):
    learner = build_learner(mu1=1000, mu2=1000, mu_games=10, advice_form=form)
    learner.update(build_batch())
    assert get_greedy_actions(learner) == [2, 2]
    learner.advise(build_guide("IF x > 0 THEN PREFER a"))
    assert get_greedy_actions(learner) == [2, 0]
    learner.advise(build_guide(""))
    assert get_greedy_actions(learner) == [2, 2]


@parametrize_advice_form
def test_solvers_agree_on_greedy_actions_in_advised_states(form):
    def compute_reward(states, actions):
        return np.sin(3 * states[:, 0] + 2 * actions) * (actions != 1) + 0.3 * states[:, 1]

    advice = "IF x > 0 THEN PREFER b ELSE IF y > 0 THEN PREFER a TO c"
    learner = build_learner(advice, advice_form=form, mu1=20, mu2=20, mu_games=1e9)
    transitions = build_batch(compute_reward, step_count=400)
    learner.update(transitions)
    program = learner.build_program(learner.model.coder)
    approximate, exact = solve_approximately(program), solve_exactly(program)
    assert program.compute_objective(approximate) <= 1.01 * program.compute_objective(exact)
    advised = program.design.to_sparse()[
        build_guide(advice).compute_fired(transitions.states).any(axis=1)
    ]
    approximate, exact = advised @ approximate.T, advised @ exact.T
    regret = exact.max(axis=1) - exact[np.arange(len(exact)), approximate.argmax(axis=1)]
    assert (regret < 0.01 * np.ptp(exact)).mean() >= 0.95


def test_initial_values_are_used_first_and_then_overridden():
    learner = build_learner(
        initial_values=lambda states: np.tile([5.0, np.nan, -1], (len(states), 1))
    )
    assert learner.values(LEFT_AND_RIGHT)[0].tolist() == [5, 0, -1]
    learner.update(build_batch(actions=2, rewards=1))
    assert learner.values(LEFT_AND_RIGHT)[:, 0] == pytest.approx(5, abs=0.1)
    for seed in range(10):
        learner.update(build_batch(seed=seed))
    assert get_greedy_actions(learner) == [2, 2]


def test_demonstration_targets_are_evicted_at_the_rate_of_new_steps():
    learner = build_learner()
    learner.update(
        build_batch(step_count=100, demonstrated=True, demonstration_values=[0.9, 0.4, 0.1])
    )
    assert learner.values(LEFT_AND_RIGHT)[0] == pytest.approx([0.9, 0.4, 0.1], abs=0.02)
    for remaining in (60, 20, 0):
        learner.update(build_batch(step_count=40))
        assert learner.snapshot()["examples"]["has_fixed_target"].sum() == 3 * remaining


def test_examples_are_limited_per_action_and_biased_to_recent_episodes():
    learner = build_learner(examples=60, memory_games=50)
    for seed in range(5):
        learner.update(build_batch(seed=seed))
    examples = learner.snapshot()["examples"]
    assert np.bincount(examples["actions"]).tolist() == [60, 60, 60]
    assert (examples["episode_counts"] == 5 * 150).mean() > 0.7


def test_snapshot_without_examples_restores_values_and_accepts_advice():
    learner, restored = (build_learner("IF x > 0 THEN AVOID a") for _ in range(2))
    learner.update(build_batch())
    file = io.BytesIO()
    write_archive(file, "model", learner.snapshot(training_state=False))
    restored.restore(read_archive(file, "model", name="test"))
    assert (restored.values(LEFT_AND_RIGHT) == learner.values(LEFT_AND_RIGHT)).all()
    restored.advise(build_guide("IF x > 0 THEN PREFER b BY 5"))
    assert get_greedy_actions(restored) == [2, 1]
