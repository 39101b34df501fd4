"""Behavior common to the skill, macro and mln methods."""

import functools

import numpy as np
import pytest

from benchmarks.space_transform import SpaceTransform, TransformedEnv
from coachable import Agent, CoachableError, transfer
from coachable.knowledge.reading import parse_knowledge
from coachable.runs.task import Task
from tests.knowledge.examples import MIRROR_MAPPING, train_agent
from tests.knowledge.relational.doors import (
    SMALL_BUDGET_OPTIONS,
    DoorsEnv,
    build_doors_task,
    compute_expert_q,
    evaluate_knowledge,
    run_transfer,
)
from tests.toys import Signpost

parametrize_methods = pytest.mark.parametrize("method", ["skill", "macro", "mln"])
parametrize_learners = pytest.mark.parametrize("learner", ["default", "svr-2008"])
run_cached_transfer = functools.cache(run_transfer)


@parametrize_methods
@pytest.mark.parametrize("door_count", [1, 2])
def test_rules_generalize_to_new_objects(method, door_count):
    knowledge = parse_knowledge(
        (
            run_cached_transfer(method)
            if door_count == 2
            else run_transfer(method, build_doors_task(1))
        ).text
    )
    mean_return, action_counts = evaluate_knowledge(knowledge, build_doors_task(6))
    assert mean_return > 0.85
    assert action_counts[-1] > 0


@parametrize_methods
def test_returns_label_episodes_if_the_task_reports_no_success(method):
    assert (
        evaluate_knowledge(
            run_transfer(method, source_task=build_doors_task(reports_success=False)),
            build_doors_task(4),
        )[0]
        > 0.85
    )


@parametrize_methods
def test_rules_translate_through_an_expression_mapping(method):
    transform = SpaceTransform(3, 3, seed=0)
    disguised_task = Task.create(lambda: TransformedEnv(DoorsEnv(), transform))
    assert (
        evaluate_knowledge(
            run_transfer(method, target_task=disguised_task, mapping=transform.build_mapping()),
            disguised_task,
        )[0]
        > 0.85
    )


@parametrize_methods
def test_mapping_condition_restricts_the_rules(method):
    identity = {name: name for name in build_doors_task().schema.features}
    mapping = {"when": "distance > 1", "features": identity, "actions": {0: 0, 1: 1, 2: 2}}
    knowledge, schema = (
        run_transfer(method, target_task=build_doors_task(), mapping=mapping),
        build_doors_task().schema,
    )
    rates_inside, rates_outside = (
        knowledge.compute_firing_rates(schema, np.array([[distance, 1, 1.0]]))
        for distance in (2, 0.5)
    )
    assert any(rate for _, rate in rates_inside)
    assert not any(rate for _, rate in rates_outside)


@parametrize_methods
@parametrize_learners
def test_transfer_gives_a_jumpstart_and_a_gain_after_the_demonstration(method, learner):
    returns = train_on_doors(run_cached_transfer(method), learner)
    assert returns[:50].mean() > 0.7
    assert returns[100:].mean() > train_on_doors(None, learner)[100:].mean()


@functools.cache
def train_on_doors(knowledge, learner):
    settings = {"effort": 0.25} if learner == "default" else None
    agent = Agent(lambda: DoorsEnv(4), None, knowledge, learner, seed=0, settings=settings)
    return agent.learn(150).returns


@parametrize_methods
@parametrize_learners
def test_both_learners_work_as_a_source(method, learner):
    knowledge = transfer(
        train_signpost_source(learner), Signpost, method, MIRROR_MAPPING, **SMALL_BUDGET_OPTIONS
    )
    assert evaluate_knowledge(knowledge, Task.create(Signpost), 40)[0] > 4.3


@parametrize_methods
def test_rules_with_positional_names_are_rejected_on_another_task(method):
    text = transfer(
        train_signpost_source("default"), Signpost, method, MIRROR_MAPPING, **SMALL_BUDGET_OPTIONS
    ).text
    with pytest.raises(CoachableError, match=r"k was made for a task with 2 unnamed.* has 0"):
        Agent("CartPole-v1", start_from=parse_knowledge(text, "k"))


@functools.cache
def train_signpost_source(learner):
    return train_agent(learner=learner)


@parametrize_methods
def test_transfer_is_deterministic(method):
    assert run_transfer(method).text == run_cached_transfer(method).text


@parametrize_methods
@pytest.mark.parametrize(
    ("reports_success", "reason"),
    [(True, "succeeded in none of"), (False, "that of a random policy")],
)
def test_source_that_never_succeeded_is_rejected(method, reports_success, reason):
    with pytest.raises(CoachableError, match=f"never succeeded.*{reason}"):
        run_transfer(
            method,
            source_task=build_doors_task(reports_success=reports_success),
            q_function=lambda states: -compute_expert_q(states),
        )


@parametrize_methods
def test_tasks_without_a_shared_predicate_are_rejected(method):
    mapping = {"features": {"distance": "mid"}, "actions": {0: 0, 1: 1}}
    with pytest.raises(CoachableError, match="no predicate in common"):
        run_transfer(method, target_task=Task.create(Signpost), mapping=mapping)
