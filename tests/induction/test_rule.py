import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coachable.errors import CoachableError
from coachable.induction.rule import learn_rule
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice, parse_condition
from coachable.rules.schema import Schema
from coachable.rules.syntax import find_names
from tests.induction.planted import (
    ACTION,
    RULES,
    SCHEMA,
    compute_f1,
    evaluate_condition,
    sample_dataset,
)

UNTYPED_SCHEMA = Schema(["x", "y"], ["a", "b"])


def list_predicates(condition):
    return sorted(name.predicate for name in find_names(condition))


@pytest.mark.parametrize("planted", RULES.values(), ids=list(RULES))
def test_planted_rule_is_recovered_from_noisy_labels_without_extra_literals(planted):
    rule = learn_rule(SCHEMA, *sample_dataset(planted, 3500, seed=1), ACTION)
    states, labels = sample_dataset(planted, 3000, seed=2)
    assert (
        compute_f1(rule.matches(states), labels)
        > compute_f1(evaluate_condition(planted, states), labels) - 0.01
    )
    assert list_predicates(rule.condition) == list_predicates(parse_condition(planted))
    votes = Guide(SCHEMA, [parse_advice(str(rule))]).votes(states)
    assert np.array_equal(votes[:, 0] > 0, rule.matches(states))


def test_thresholds_are_exact_beyond_the_search_subsample():
    states = np.random.default_rng(0).random((50_000, 2))
    labels = (states[:, 0] > 0.87654) & (states[:, 1] < 0.12345)
    assert np.array_equal(learn_rule(UNTYPED_SCHEMA, states, labels).matches(states)[:, 0], labels)


def test_same_seed_gives_same_rule():
    dataset = sample_dataset(RULES["two disjuncts"], 100, seed=0, noise=0.3)
    assert learn_rule(SCHEMA, *dataset, ACTION, seed=3) == learn_rule(
        SCHEMA, *dataset, ACTION, seed=3
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 70), st.booleans())
def test_search_and_evaluator_agree_on_edge_cases(seed, state_count, categorical):
    """Cover ties, float32 values, NaN, groundings without a feature, and two free variables."""
    features = ["x", "d(a, b)", "d(b, a)", "d(a, c)", "d(c, b)", "h(a)", "h(b)", "h(c)"]
    schema = Schema(features, ["go(a)", "go(c)"], {"T": ["a", "b", "c"]}, categorical=categorical)
    rng = np.random.default_rng(seed)
    states = rng.choice(np.float32([0.1, 0.2, 0.3, 7, np.nan]), (state_count, len(features)))
    labels = rng.random((state_count, 2)) < 0.4
    labels[0, 0] = True
    rule = learn_rule(schema, states, labels, "go(T)", clauses=2000)
    assert rule.f1 == pytest.approx(compute_f1(rule.matches(states), labels))


def test_unlabeled_groundings_are_ignored():
    states, labels = sample_dataset("min_dist(Teammate) > 8", 500, seed=0, noise=0)
    is_labeled = np.random.default_rng(0).random(labels.shape) < 0.3
    assert learn_rule(SCHEMA, states, labels ^ ~is_labeled, ACTION, labelled=is_labeled).f1 == 1


@pytest.mark.parametrize("only", [["dist"], lambda name: name.predicate == "dist"])
def test_rule_uses_only_allowed_predicates(only):
    dataset = sample_dataset(RULES["shared variable"], 500, seed=0)
    assert set(list_predicates(learn_rule(SCHEMA, *dataset, ACTION, only=only).condition)) == {
        "dist"
    }


def test_categorical_feature_is_tested_for_equality():
    schema = Schema(["cell"], ["a"], low=0, high=9, categorical=True)
    cells = np.arange(100)[:, None] % 10
    assert str(learn_rule(schema, cells, cells == 4, "a")) == "IF cell == 4 THEN PREFER a"


def test_all_true_labels_give_unconditional_rule():
    assert str(learn_rule(UNTYPED_SCHEMA, np.eye(2), [True, True], 1)) == "ALWAYS PREFER 1"


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 0], {}, "at least one true label, got none"),
        ([0, 1, 1], {}, r"labels: expected shape \(2, 1\), .* got \(3,\)"),
        ([0, 0.5], {}, "true or false, got 0.5"),
        ([0, 1], {"action": "aa"}, "did you mean 'a'"),
        ([0, 1], {"only": ["xx"]}, "did you mean 'x'"),
        ([0, 1], {"only": []}, r"got none with only=\[\]"),
        ([0, 1], {"literals": 0}, "at least 1, got literals=0"),
    ],
)
def test_invalid_arguments_are_rejected(labels, options, message):
    with pytest.raises(CoachableError, match=message):
        learn_rule(UNTYPED_SCHEMA, np.eye(2), labels, **options)
