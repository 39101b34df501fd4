"""Running advice or knowledge on a task, before any learning."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.errors import CoachableError
from coachable.knowledge.base import BoundKnowledge
from coachable.knowledge.inputs import StateSample
from coachable.knowledge.reading import read_knowledge
from coachable.learning.protocols import Demonstrator
from coachable.rules.guide import Guide
from coachable.rules.hard_constraints import NoAllowedActionError
from coachable.rules.schema import Schema
from coachable.runs import evaluation
from coachable.runs.task import Task

type _Decision = tuple[Floats, Bools]
"""A state and its action mask."""

_SAMPLE_STEPS = 1500


def build_file_policy(paths: Sequence[Path], schema: Schema, seed: int) -> evaluation.Policy:
    """Return the policy that follows some advice or knowledge files."""
    parts = [read_knowledge(path).bind(schema) for path in paths]
    if len([part for part in parts if part.demonstrator or part.values]) > 1:
        raise CoachableError("only one of the files may be a macro, a network or initial values")
    return build_knowledge_policy(parts, schema, seed)


def build_knowledge_policy(
    parts: Sequence[BoundKnowledge], schema: Schema, seed: int
) -> evaluation.Policy:
    guide = Guide(schema, [advice for part in parts for advice in part.advice])
    if values := next((part.values for part in parts if part.values), None):
        return evaluation.build_ranking_policy(guide, values, seed)
    demonstrator = next((part.demonstrator for part in parts if part.demonstrator), None)
    return evaluation.build_advice_policy(guide, seed, demonstrator)


def sample_states(
    task: Task, guide: Guide, seed: int = 0, demonstrator: Demonstrator | None = None
) -> StateSample:
    """Sample half under a random policy and half under the rules, which reach other states."""
    task = task.with_constraints(guide.sources)
    random_policy = evaluation.build_named_policy("random", task, seed)
    policies = random_policy, evaluation.build_advice_policy(guide, seed, demonstrator)
    decisions = [*_collect_decisions(task, policy, seed) for policy in policies]
    return StateSample(task.label, task.schema, *map(np.array, zip(*decisions, strict=True)))


def _collect_decisions(task: Task, policy: evaluation.Policy, seed: int) -> list[_Decision]:
    """An episode ends early in a state where constraints leave no action, and that is sampled."""
    decisions: list[_Decision] = []
    with evaluation.PolicyRollout.open(task, policy, seed) as rollout:
        while (remaining := _SAMPLE_STEPS - len(decisions)) > 0:
            try:
                decisions += ((step.state, step.mask) for step in rollout.run_episode(remaining))
            except NoAllowedActionError:
                decisions.append((rollout.slot.state, rollout.slot.mask))
    return decisions
