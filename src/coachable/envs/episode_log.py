"""The length, return and success of each episode."""

import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.storage.archive import Snapshot


@dataclass(frozen=True)
class History:
    """Finished episodes, in the order in which they started: one entry for each."""

    returns: Floats
    steps: Ints
    """Lengths in decisions."""
    successes: Floats
    """1 or 0, and NaN where the task does not report success."""

    def __len__(self) -> int:
        return len(self.returns)


@dataclass
class EpisodeLog:
    """Every episode that was started. One that is active or was abandoned has a NaN return."""

    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    successes: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.total_steps = sum(self.steps)
        self.finished_count = sum(not math.isnan(value) for value in self.returns)
        self.rewards: array[float] | None = None
        """Set it to an array to record every step's reward. It is not stored."""
        self.is_step_limited = True
        """Whether the caller has a budget in steps. If not, slots reject an endless episode."""

    def start_episode(self) -> int:
        """Add a row, and return the episode's index."""
        self.steps.append(0)
        self.returns.append(math.nan)
        self.successes.append(math.nan)
        return len(self.steps) - 1

    def record_step(self, episode: int) -> None:
        self.steps[episode] += 1
        self.total_steps += 1

    def finish_episode(self, episode: int, episode_return: float, success: float) -> None:
        self.returns[episode] = episode_return
        self.successes[episode] = success
        self.finished_count += 1

    def get_history(self, episodes: Iterable[int] | None = None) -> History:
        """Return the finished ones among `episodes`, or among all."""
        rows = range(len(self.steps)) if episodes is None else episodes
        finished = [row for row in rows if not math.isnan(self.returns[row])]
        return History(
            returns=np.array([self.returns[row] for row in finished], dtype=np.float64),
            steps=np.array([self.steps[row] for row in finished], dtype=np.int64),
            successes=np.array([self.successes[row] for row in finished], dtype=np.float64),
        )

    def snapshot(self) -> Snapshot:
        return {
            "steps": np.array(self.steps, dtype=np.int64),
            "returns": np.array(self.returns, dtype=np.float64),
            "successes": np.array(self.successes, dtype=np.float64),
        }

    @classmethod
    def restore(cls, snapshot: Snapshot) -> Self:
        return cls(*(snapshot[column.name].tolist() for column in fields(cls)))
