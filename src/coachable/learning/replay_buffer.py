"""A replay buffer that is sampled in sequences of consecutive steps."""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.envs.transitions import TransitionBatch
from coachable.learning.targets import compute_lambda_returns
from coachable.rules.hard_constraints import HardConstraints
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot

_MAX_BYTES_PER_STEP = 1_280  # Larger steps reduce the capacity in proportion.
_SAMPLE_SIZE, _SEQUENCE_LENGTH = 1024, 32


class ReplaySample(NamedTuple):
    """`states` has a row for each step, and then one for the successor of each sequence."""

    states: Floats
    masks: Bools
    state_ids: Ints  # Unique over the whole run.
    actions: Actions
    rewards: Floats
    terminated: Bools
    continues: Bools
    next_rows: Ints  # For each step, the row of its next state in `states`.

    @property
    def is_self_transition(self) -> Bools:
        """Whether each step left the state unchanged."""
        is_same = self.states[: len(self.actions)] == self.states[self.next_rows]
        return np.asarray(is_same.all(axis=1) & ~self.terminated)

    def compute_td_errors(self, values: Floats, greedy: Ints, discount: float) -> Floats:
        """Return the one-step errors of (states, actions) `values` for the policy `greedy`."""
        next_values = values[self.next_rows, greedy[self.next_rows]] * ~self.terminated
        action_values = values[np.arange(len(self.actions)), self.actions]
        return np.asarray(self.rewards + discount * next_values - action_values)

    def compute_returns(
        self, rewards: Floats, state_values: Floats, discount: float, trace_decays: Floats
    ) -> Floats:
        """Return λ-returns. `trace_decays[t]` is the λ that links step t to step t - 1."""
        columns = rewards, state_values[self.next_rows], self.terminated, self.continues
        next_decays = np.append(trace_decays[1:], 0)
        return compute_lambda_returns(*columns, discount=discount, trace_decay=next_decays)


class ReplayBuffer:
    """A ring buffer. Each column is preallocated, and its first `len(buffer)` rows are filled."""

    def __init__(self, schema: Schema, max_steps: int) -> None:
        feature_count, action_count = len(schema.features), schema.mask_size
        step_bytes = 2 * (8 * feature_count + action_count)
        self.capacity = max(min(max_steps, max_steps * _MAX_BYTES_PER_STEP // step_bytes), 1_000)
        self.total_steps = 0  # Overwritten steps included.
        self.states, self.next_states = np.zeros((2, self.capacity, feature_count))
        self.masks, self.next_masks = np.zeros((2, self.capacity, action_count), np.bool_)
        self.episodes = np.zeros(self.capacity, np.int64)
        actions = TransitionBatch.empty(schema).actions
        self.actions: Actions = np.zeros((self.capacity, *actions.shape[1:]), actions.dtype)
        self.rewards = np.zeros(self.capacity)
        self.terminated, self.demonstrated = np.zeros((2, self.capacity), np.bool_)

    def __len__(self) -> int:
        return min(self.total_steps, self.capacity)

    def add(self, batch: TransitionBatch) -> None:
        rows = np.arange(self.total_steps, self.total_steps + len(batch)) % self.capacity
        for name, column in self._get_columns().items():
            column[rows] = getattr(batch, name)
        self.total_steps += len(batch)

    def restrict_masks(self, constraints: HardConstraints) -> None:
        for states, masks in ((self.states, self.masks), (self.next_states, self.next_masks)):
            rows = slice(len(self))
            masks[rows] = constraints.restrict_stored_masks(states[rows], masks[rows])

    def compute_constant_value(self, discount: float) -> float:
        """Return the one value that fits all stored steps best."""
        stop_probabilities = 1 - discount * ~self.terminated[: len(self)]
        return float(self.rewards[: len(self)].sum() / stop_probabilities.sum())

    def get_demonstrations(self) -> tuple[Floats, Bools, Ints]:
        rows = np.flatnonzero(self.demonstrated)
        return self.states[rows], self.masks[rows], self.actions[rows]

    def sample(self, rng: np.random.Generator, recency: float = 0) -> ReplaySample:
        """Return sequences, or every step if they all fit in one sample.

        Args:
            recency: A sequence's probability is in proportion to this power of its position.
        """
        if len(self) <= _SAMPLE_SIZE:
            return self._gather(np.arange(len(self)))
        starts = rng.integers(len(self), size=(_SAMPLE_SIZE // _SEQUENCE_LENGTH, 1))
        if recency:
            starts = (len(self) * (starts / len(self)) ** (1 / (1 + recency))).astype(np.int64)
        offsets = (starts + np.arange(_SEQUENCE_LENGTH)).ravel() % len(self)
        return self._gather(offsets)

    def get_latest(self, step_count: int) -> ReplaySample:
        return self._gather(np.arange(max(len(self) - step_count, 0), len(self)))

    def _gather(self, offsets: Ints) -> ReplaySample:
        """Return the steps at `offsets` from the oldest one."""
        step_ids = self.total_steps - len(self) + offsets
        rows = step_ids % self.capacity
        continues = np.append((np.diff(step_ids) == 1) & (np.diff(self.episodes[rows]) == 0), False)
        # A return must not run through an action that has been forbidden since it was taken.
        if self.actions.ndim == 1:
            continues[:-1] &= self.masks[rows, self.actions[rows]][1:]
        ends, next_rows = index_successors(continues)
        return ReplaySample(
            np.concatenate([self.states[rows], self.next_states[rows[ends]]]),
            np.concatenate([self.masks[rows], self.next_masks[rows[ends]]]),
            np.concatenate([2 * step_ids, 2 * step_ids[ends] + 1]),
            self.actions[rows],
            self.rewards[rows],
            self.terminated[rows],
            continues,
            next_rows,
        )

    def snapshot(self) -> Snapshot:
        columns = {name: array[: len(self)].copy() for name, array in self._get_columns().items()}
        return {"total_steps": self.total_steps, **columns}

    def restore(self, snapshot: Snapshot) -> None:
        self.total_steps = snapshot["total_steps"]
        for name, column in self._get_columns().items():
            column[: len(self)] = snapshot[name]

    def _get_columns(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def index_successors(continues: Bools) -> tuple[Ints, Ints]:
    """Return each sequence's last row, and each row's successor once those are appended."""
    ends, next_rows = np.flatnonzero(~continues), np.arange(1, len(continues) + 1)
    next_rows[ends] = len(continues) + np.arange(len(ends))
    return ends, next_rows
