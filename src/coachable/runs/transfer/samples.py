"""What the transfer methods see of a source and of a target."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import sample_uniform_actions, select_greedy_actions
from coachable.knowledge.frozen_model import compute_source_values, freeze_learner
from coachable.knowledge.inputs import Source, SourceEpisodes, Target
from coachable.runs.agent import Agent
from coachable.runs.evaluation import build_named_policy, collect_transitions, consult_before
from coachable.runs.task import Task

_SAMPLE_STEPS = 1_000


def build_source(agent: Agent, seed: int = 0) -> Source:
    task, learner, constraints = agent.task, agent.learner, agent.guide.hard_constraints
    compute_values = functools.partial(compute_source_values, learner, constraints)

    def collect_episodes(
        steps: int, epsilon: float = 0.0, transform_values: Callable[[Floats], Floats] | None = None
    ) -> SourceEpisodes:
        rng = np.random.default_rng(seed)

        def select_actions(states: Floats, masks: Bools) -> Ints:
            masks = constraints.restrict_masks(states, masks)
            if rng.random() < epsilon:
                return sample_uniform_actions(masks, rng)
            values = learner.values(states, masks)
            return select_greedy_actions(
                transform_values(values) if transform_values else values, masks
            )

        agent.release_shared_env()
        policy = consult_before(select_actions, agent.guide)
        batch, history = collect_transitions(task, policy, steps, seed)
        batch = batch.restrict_masks(constraints)
        return SourceEpisodes(batch, learner.values(batch.states, batch.masks), history)

    states, masks = agent.rule_usage.get_recent_states()
    if not len(states):
        agent.release_shared_env()
        batch, _ = collect_transitions(task, agent.policy, _SAMPLE_STEPS, seed)
        states, masks = batch.states, batch.masks
    masks = constraints.restrict_stored_masks(states, masks)
    advice: Any = agent.guide.sources[len(agent.bound_knowledge.advice) :]
    freeze = functools.partial(
        freeze_learner, agent.schema, agent.learner_spec, learner, agent.knowledge, advice, states
    )
    return Source(task.label, agent.schema, states, masks, compute_values, freeze, collect_episodes)


def build_target(task: Task, seed: int = 0) -> Target:
    policy = build_named_policy("random", task, seed)
    batch, _ = collect_transitions(task, policy, _SAMPLE_STEPS, seed)
    return Target(task.label, task.schema, batch.states, batch.masks)
