"""The per-run data that the statistics need, in a file much smaller than the model."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.envs.episode_log import EpisodeLog
from coachable.storage.archive import load_archive, save_archive

type Measure = Literal["success", "return", "reward"]
"""`reward` is per step, so it also applies to continuing tasks."""
type Axis = Literal["episodes", "steps"]

_ARCHIVE_KIND = "scores"
_MAX_REWARD_BINS = 1000


class Series(NamedTuple):
    """A score for each episode (for `reward`, each bin of steps), and where each one ends."""

    ends: Floats
    scores: Floats


@dataclass(frozen=True)
class Scores:
    lengths: Ints
    returns: Floats
    successes: Floats
    rewards: Floats
    """The mean reward in each bin of `bin_steps` steps."""
    bin_steps: int
    total_steps: int

    @classmethod
    def from_episode_log(cls, episode_log: EpisodeLog) -> Self:
        # Of the parallel episodes that ran when the budget ended, only short ones finished.
        # They would bias the final level, so the scores stop at the first unfinished episode.
        unfinished = np.flatnonzero(np.isnan(episode_log.returns))
        history = episode_log.get_history(range(unfinished.min(initial=len(episode_log.returns))))
        rewards = np.array(episode_log.rewards)
        size = math.ceil(len(rewards) / _MAX_REWARD_BINS)
        bins = rewards[: len(rewards) // size * size].reshape(-1, size).mean(axis=1)
        return cls(history.steps, history.returns, history.successes, bins, size, len(rewards))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_archive(path, _ARCHIVE_KIND))

    def save(self, path: Path) -> None:
        save_archive(path, _ARCHIVE_KIND, vars(self))

    def get_series(self, measure: Measure, axis: Axis) -> Series:
        if measure == "reward":
            return Series(self.bin_steps * np.arange(1.0, len(self.rewards) + 1), self.rewards)
        scores = np.nan_to_num(self.successes) if measure == "success" else self.returns
        lengths = self.lengths if axis == "steps" else np.ones(len(scores))
        return Series(np.cumsum(lengths, dtype=np.float64), scores)
