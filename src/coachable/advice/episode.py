"""An episode in progress: its return, and whether its policy has stopped making progress."""

from dataclasses import dataclass, field

import numpy as np

from coachable.advice.tuning import EVIDENCE, OVERRIDE
from coachable.arrays import Floats

_MIN_CYCLE_REPEATS = 3


@dataclass
class EpisodeMonitor:
    index: int = -1
    start_score: float = 0.0  # The z-score of the initial state's value.
    is_measurable: bool = True  # Whether one policy has played all of it.
    is_continuation: bool = False  # Whether it is a later segment of a long episode.
    is_demonstrated: bool = False
    step_count: int = 0
    total_reward: float = 0.0
    last_progress_step: int = 0  # When a feature's range last grew.
    bounds: list[list[float]] = field(default_factory=list)  # Each feature's minimum and maximum.
    state_hashes: list[float] = field(default_factory=list)  # Of the latest states.

    def add_states(self, states: Floats) -> None:
        """Track the progress of the latest steps, which `step_count` already includes."""
        rows = np.vstack([*self.bounds, states])
        widths = np.maximum.accumulate(rows) - np.minimum.accumulate(rows)
        has_grown = (widths[1:] > (1 + EVIDENCE.tolerance) * widths[:-1]).any(axis=1)
        if len(ages := np.flatnonzero(has_grown[-len(states) :][::-1])):
            self.last_progress_step = self.step_count - int(ages[0])
        self.bounds = [rows.min(axis=0).tolist(), rows.max(axis=0).tolist()]
        hashes = (states * np.sqrt(np.arange(states.shape[1]) + np.pi)).sum(axis=1)
        self.state_hashes = [*self.state_hashes, *hashes.tolist()][-OVERRIDE.timeout_steps :]

    @property
    def is_active(self) -> bool:
        return bool(self.step_count) or self.is_continuation

    @property
    def is_looping(self) -> bool:
        """Whether the latest states are nothing but one short cycle."""
        hashes = self.state_hashes
        periods = range(1, len(hashes) // _MIN_CYCLE_REPEATS + 1)
        is_full = len(hashes) == OVERRIDE.timeout_steps
        return is_full and any(hashes[period:] == hashes[:-period] for period in periods)

    def has_stalled(self, timeout_steps: float) -> bool:
        """Whether no feature's range has grown for `timeout_steps`, and for half the episode."""
        idle_steps = self.step_count - self.last_progress_step
        return idle_steps >= max(timeout_steps, self.last_progress_step)
