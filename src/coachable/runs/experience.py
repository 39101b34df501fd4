"""Starting a run from a log: its transitions, and its policy as advice."""

from pathlib import Path

import numpy as np

from coachable.envs.transitions import TransitionBatch
from coachable.induction.imitation import MAX_STATES, imitate_assignments, imitate_rows
from coachable.knowledge.logs.experience import read_experience
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.syntax import Advice
from coachable.runs.advice_inputs import LOGGED_POLICY_NAME
from coachable.runs.task import Task

_MIN_STEPS = 8
_MAX_BRANCHES, _MAX_COMPARISONS = 7, 3
_AGREEMENT_TOLERANCE = 0.02


def load_experience(path: Path, task: Task) -> TransitionBatch:
    with task.pool.borrow() as env:
        time_limit = env.spec.max_episode_steps if env.spec else None
    return read_experience(path, task.schema, time_limit)


def imitate_logged_policy(batch: TransitionBatch, guide: Guide, seed: int) -> Advice | None:
    """Return rules for the log's actions, unless those of `guide` predict them as well."""
    schema, recent = guide.schema, batch[-MAX_STATES:]
    if len(batch) < _MIN_STEPS or guide.is_stateful:
        return None
    if schema.vector:
        imitation = imitate_assignments(schema, recent.states, recent.masks, recent.actions)
    else:
        limits = _MAX_BRANCHES, _MAX_COMPARISONS
        imitation = imitate_rows(
            schema, batch.states.__getitem__, batch.actions, *limits, None, seed
        )
    if any(rule.is_soft for rule in guide.rules):
        masks = guide.hard_constraints.restrict_stored_masks(recent.states, recent.masks)
        actions = guide.select_actions(recent.states, masks, np.random.default_rng(seed))
        match = schema.vector.match if schema.vector else np.equal
        if match(actions, recent.actions).mean() > imitation.agreement - _AGREEMENT_TOLERANCE:
            return None
    return parse_advice(str(imitation), LOGGED_POLICY_NAME)
