"""Imitation of a policy by a short decision list, learned from its states and actions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.induction.lists.assignments import AssignmentFitter, LabeledActions
from coachable.induction.lists.draft import Draft
from coachable.induction.lists.editing import ListEditor, ListLimits
from coachable.induction.lists.labels import LabeledStates
from coachable.induction.lists.proposals import propose_branches
from coachable.rules.schema import Schema
from coachable.rules.states import to_state_batch
from coachable.rules.syntax import Advice

MAX_STATES = 8_000
VALIDATION_FRACTION = 0.25
_MAX_TERMS = _ASSIGNMENT_RULES = 4


@dataclass(frozen=True)
class Imitation:
    advice: Advice
    """A single IF ... ELSE IF ... ELSE statement."""
    agreement: float
    """The probability that the advice selects the policy's action in a held-out state."""
    baseline: float
    """The agreement of always selecting the most frequent action."""

    def __str__(self) -> str:
        return str(self.advice)


def imitate(
    schema: Schema,
    states: ArrayLike,
    actions: ArrayLike,
    *,
    rules: int = 5,
    literals: int = 3,
    combine: bool | None = None,
    seed: int = 0,
) -> Imitation:
    """Learn a decision list that predicts `actions` from `states`.

    Args:
        states: In temporal order. The last quarter is held out, because consecutive states
            are too correlated for a random split.
        actions: Zero-based action indices.
        rules: The maximum number of branches, excluding the final ELSE.
        literals: The maximum number of comparisons in a branch.
        combine: Whether to try weighted sums of features; by default, if there are no types.
    """
    schema.require_discrete("imitate")
    states, actions = to_state_batch(states, len(schema.features)), np.asarray(actions)
    if actions.shape != (len(states),) or not np.isin(actions, range(len(schema.actions))).all():
        expected = f"shape ({len(states)},) and indices from 0 to {len(schema.actions) - 1}"
        actual = f"shape {actions.shape} and values {actions}"
        raise CoachableError(f"actions: expected {expected}, got {actual}")
    if len(states) < 2:
        raise CoachableError(f"states: expected at least 2 to imitate, got {len(states)}")
    indices = actions.astype(np.int64)
    return imitate_rows(schema, states.__getitem__, indices, rules, literals, combine, seed)


def imitate_rows(
    schema: Schema,
    get_states: Callable[[Ints], Floats],
    actions: Ints,
    rules: int,
    literals: int,
    combine: bool | None,
    seed: int,
) -> Imitation:
    """`imitate`, with at most `MAX_STATES` states at a time, from `get_states(row_indices)`."""
    rng = np.random.default_rng(seed)
    split = int(len(actions) * (1 - VALIDATION_FRACTION))
    training = rng.permutation(split)[:MAX_STATES].copy()
    combine = not schema.types if combine is None else combine
    labels = _label_states(schema, get_states(training), actions[training])
    proposals = propose_branches(labels)
    limits = ListLimits(rules + 1, literals, _MAX_TERMS if combine else 1, needs_default=True)
    draft = ListEditor(labels, proposals, limits).improve(Draft(branches=(proposals[0],)))
    batches = np.array_split(np.arange(split, len(actions)), len(actions) // MAX_STATES + 1)
    errors = [
        _label_states(schema, get_states(x), actions[x]).compute_losses(draft) for x in batches
    ]
    baseline = np.mean(actions[split:] == np.bincount(actions[training]).argmax())
    return Imitation(draft.advice, float(np.mean(1 - np.concatenate(errors))), float(baseline))


def imitate_assignments(schema: Schema, states: Floats, masks: Bools, actions: Floats) -> Imitation:
    """`imitate` for actions with dimensions. They agree if they are practically the same."""
    split = int(len(actions) * (1 - VALIDATION_FRACTION))
    training, held_out = (
        LabeledActions(schema, states[rows], masks[rows], actions[rows])
        for rows in (slice(split), slice(split, None))
    )
    *_, draft = AssignmentFitter(training, Draft()).iterate_drafts(_ASSIGNMENT_RULES)
    choices = held_out.find_choices(draft.advice), np.median(training.actions, axis=0)
    return Imitation(
        draft.advice, *(float(held_out.vector.match(x, held_out.actions).mean()) for x in choices)
    )


def _label_states(schema: Schema, states: Floats, actions: Ints) -> LabeledStates:
    gaps = (actions[:, None] != np.arange(len(schema.actions))).astype(np.float64)
    return LabeledStates(schema, states, np.ones(gaps.shape, np.bool_), gaps)
