"""The inputs of a transfer method, which depend on no agent or environment class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.envs.episode_log import History
from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError
from coachable.knowledge.mapping.statistics import FeatureStatistics
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


class SourceEpisodes(NamedTuple):
    """Complete episodes of the source, numbered from 0, with Q-values of shape (steps, actions)."""

    transitions: TransitionBatch
    values: Floats
    history: History


class EpisodeCollector(Protocol):
    def __call__(
        self,
        steps: int,
        epsilon: float = 0.0,
        transform_values: Callable[[Floats], Floats] | None = None,
    ) -> SourceEpisodes:
        """Run the source's epsilon-greedy policy for at least `steps` steps.

        `transform_values` modifies the (states, actions) Q-values before action selection.
        """


@dataclass(frozen=True)
class StateSample:
    label: str
    schema: Schema
    states: Floats
    masks: Bools

    @cached_property
    def statistics(self) -> FeatureStatistics:
        return FeatureStatistics.from_states(self.schema, self.states)


class Target(StateSample):
    """The target task, with states from a random policy."""


@dataclass(frozen=True)
class Source(StateSample):
    """The source task, with its latest training states, which require no new rollouts."""

    values: Callable[[Floats], Floats]
    """Returns the (states, actions) Q-values that the source's policy maximizes."""
    freeze_model: Callable[[], Snapshot]
    """Returns the snapshot from which `FrozenModel` computes `values`."""
    collect_episodes: EpisodeCollector

    def compute_action_gaps(self) -> Floats:
        """Return the positive gaps between the two highest Q-values of allowed actions."""
        # Descending order. Masked actions are NaN, which sorts last.
        ranked = -np.sort(np.where(self.masks, -self.values(self.states), np.nan), axis=1)
        gaps = ranked[:, :1] - ranked[:, 1:2]
        if not (gaps > 0).any():
            raise CoachableError(
                f"the run on {self.label} has no positive action gap in {len(self.states):,} "
                "states, so there is nothing to transfer: train it for longer"
            )
        return np.asarray(gaps[gaps > 0])
