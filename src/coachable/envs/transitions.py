"""Transitions, as the training loop hands them to a learner."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.rules.hard_constraints import HardConstraints
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


class Transition(NamedTuple):
    """One row of a `TransitionBatch`, with the fields in the same order."""

    episode: int
    state: Floats
    mask: Bools
    action: Any
    reward: float
    next_state: Floats
    next_mask: Bools
    terminated: bool
    truncated: bool
    succeeded: float
    demonstrated: bool
    demonstration_values: Floats


@dataclass(frozen=True)
class TransitionBatch:
    """One transition in each row. An episode's transitions are adjacent and in order.

    An episode may start before these rows or continue after them.
    """

    episodes: Ints
    """The episode's index, from 0 over the whole run."""
    states: Floats
    masks: Bools
    """(steps, actions): the actions that were allowed."""
    actions: Actions
    """Indices count from 0, whatever the action space's `start` is."""
    rewards: Floats
    next_states: Floats
    next_masks: Bools
    terminated: Bools
    """The task itself ended, so the next state's value is 0."""
    truncated: Bools
    """A time limit ended the episode, so the next state's value is bootstrapped."""
    succeeded: Floats
    """`info["action_succeeded"]` as 1 or 0, and NaN where the task does not report it."""
    demonstrated: Bools
    """A demonstrator selected the action."""
    demonstration_values: Floats
    """(steps, actions): the demonstrator's Q targets, and NaN where it gave none."""

    @classmethod
    def from_transitions(cls, transitions: Sequence[Transition]) -> Self:
        return cls(*(np.array(column) for column in zip(*transitions, strict=True)))

    @classmethod
    def empty(cls, schema: Schema) -> Self:
        state, mask = np.zeros(len(schema.features)), np.zeros(schema.mask_size, np.bool_)
        action, values = schema.vector.low if schema.vector else 0, np.zeros(schema.mask_size)
        row = Transition(0, state, mask, action, 0.0, state, mask, False, False, 0.0, False, values)
        return cls.from_transitions([row])[:0]

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in names))

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, rows: slice | Ints | Bools) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.snapshot().items()})

    @property
    def continues(self) -> Bools:
        """Whether the next row is the next step of the same episode."""
        return np.append(self.episodes[1:] == self.episodes[:-1], False)[: len(self)]

    def restrict_masks(self, constraints: HardConstraints) -> Self:
        masks = constraints.restrict_stored_masks(self.states, self.masks)
        next_masks = constraints.restrict_stored_masks(self.next_states, self.next_masks)
        return replace(self, masks=masks, next_masks=next_masks)

    def snapshot(self) -> Snapshot:
        """Return the arguments that recreate this batch."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
