"""The stored training examples and their eviction policy."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.transitions import TransitionBatch
from coachable.learning.svr.program import NO_ACTION
from coachable.rules.hard_constraints import HardConstraints
from coachable.storage.archive import Snapshot


@dataclass(frozen=True)
class TrainingSet:
    """One example per row: transitions in temporal order, and examples with fixed targets."""

    steps: Ints  # The timestep in the run, shared by all fixed targets of one state.
    episode_counts: Ints  # The number of finished episodes when the example was stored.
    has_fixed_target: Bools  # From a demonstrator or initial values, and never recomputed.
    targets: Floats
    states: Floats
    flags: Bools
    actions: Ints
    rewards: Floats
    terminated: Bools
    next_states: Floats
    next_flags: Bools
    next_masks: Bools
    next_actions: Ints  # NO_ACTION at the end of a batch or an episode.

    @classmethod
    def from_batch(
        cls, batch: TransitionBatch, flags: Bools, next_flags: Bools, step: int, episode_count: int
    ) -> Self:
        next_actions = np.roll(batch.actions, -1)
        # The next action may have been forbidden since it was taken.
        is_known = batch.continues & batch.next_masks[np.arange(len(batch)), next_actions]
        return cls(
            steps=step + np.arange(len(batch)),
            episode_counts=np.full(len(batch), episode_count),
            has_fixed_target=np.zeros(len(batch), np.bool_),
            targets=np.zeros(len(batch)),
            states=batch.states,
            flags=flags,
            actions=batch.actions,
            rewards=batch.rewards,
            terminated=batch.terminated,
            next_states=batch.next_states,
            next_flags=next_flags,
            next_masks=batch.next_masks,
            next_actions=np.where(is_known, next_actions, NO_ACTION),
        )

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, rows: Ints | Bools) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.snapshot().items()})

    def __add__(self, other: Self) -> Self:
        pairs = zip(self.snapshot().values(), other.snapshot().values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))

    @property
    def continues(self) -> Bools:
        """Whether the next row is the next transition of the same episode."""
        follows = (np.roll(self.steps, -1) == self.steps + 1) & ~np.roll(self.has_fixed_target, -1)
        return np.asarray(follows & (self.next_actions != NO_ACTION) & ~self.has_fixed_target)

    def restrict_masks(self, constraints: HardConstraints) -> Self:
        """Return a copy in which no target bootstraps from a forbidden action."""
        masks = constraints.restrict_stored_masks(self.next_states, self.next_masks)
        is_allowed = masks[np.arange(len(self)), self.next_actions]
        next_actions = np.where(is_allowed, self.next_actions, NO_ACTION)
        return replace(self, next_masks=masks, next_actions=next_actions)

    def add_fixed_targets(self, values: Floats) -> Self:
        """Return a copy with an example for each entry of `values` (steps, actions) except NaN."""
        rows, actions = np.nonzero(~np.isnan(values))
        targets, is_fixed = values[rows, actions], np.ones(len(rows), np.bool_)
        fixed = replace(self[rows], has_fixed_target=is_fixed, actions=actions, targets=targets)
        return self[np.isnan(values[np.arange(len(self)), self.actions])] + fixed

    def drop_fixed_targets(self, step_count: int, rng: np.random.Generator) -> Self:
        """Return a copy without the fixed targets of `step_count` random steps."""
        if not self.has_fixed_target.any():
            return self
        dropped = rng.permutation(np.unique(self.steps[self.has_fixed_target]))[:step_count]
        return self[~(self.has_fixed_target & np.isin(self.steps, dropped))]

    def sample_recent(self, max_count: int, time_constant: float, rng: np.random.Generator) -> Self:
        """Sample up to `max_count` per action, with weights e^(−age / `time_constant`)."""
        priorities = self.episode_counts / time_constant + rng.gumbel(size=len(self))
        return self[select_top_k(self.actions, priorities, max_count)]

    def snapshot(self) -> Snapshot:
        return dict(vars(self))


def select_top_k(groups: Ints, priorities: Floats, k: int) -> Bools:
    """Return a mask of the `k` entries with the highest priority in each group."""
    order = np.lexsort((-priorities, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    selected = np.zeros(len(order), np.bool_)
    selected[order[ranks < k]] = True
    return selected
