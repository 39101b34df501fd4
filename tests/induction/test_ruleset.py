import numpy as np

from coachable.induction.ruleset import learn_rule_set
from coachable.rules.schema import Schema
from tests.induction.planted import (
    ACTION,
    RULES,
    SCHEMA,
    compute_f1,
    evaluate_condition,
    sample_dataset,
)


def test_rules_are_sorted_by_precision_and_cover_a_disjunction():
    planted = RULES["two disjuncts"]
    rules = learn_rule_set(SCHEMA, *sample_dataset(planted, 2000, seed=0), ACTION)
    precisions = [rule.precision for rule in rules]
    assert precisions == sorted(precisions, reverse=True)
    assert precisions[-1] >= 0.5
    states, labels = sample_dataset(planted, 3000, seed=1)
    predictions = np.any([rule.matches(states) for rule in rules], axis=0)
    assert (
        compute_f1(predictions, labels)
        > compute_f1(evaluate_condition(planted, states), labels) - 0.03
    )


def test_conditions_are_learned_without_an_action():
    states, labels = sample_dataset("dist(k0, Opponent) < 7", 500, seed=0, noise=0)
    (rule,) = learn_rule_set(SCHEMA, states, labels[:, 0])
    assert str(rule).startswith("dist(k0, Opponent) < ")
    assert rule.precision == 1
    assert rule.recall > 0.95


def test_random_labels_give_no_rule():
    rng = np.random.default_rng(0)
    schema = Schema(["x", "y"], ["a"])
    assert learn_rule_set(schema, rng.random((8000, 2)), rng.random(8000) < 0.2) == []
