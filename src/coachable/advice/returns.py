"""Samples of episode returns, and their comparison."""

import math
from dataclasses import dataclass, field

from coachable.advice.tuning import EVIDENCE

_MIN_SLOPE_EPISODES = 10


@dataclass(frozen=True)
class MeasuredReturn:
    mean: float
    episodes: int

    def __str__(self) -> str:
        return f"{self.mean:.4g} over {self.episodes:,} episode{'s' * (self.episodes != 1)}"


@dataclass
class RunningMoments:
    """A weighted mean and variance. `decay` lets later values outweigh earlier ones."""

    weight: float = 0.0
    mean: float = 0.0
    variance: float = 0.0

    def __bool__(self) -> bool:
        return self.weight > 0

    def add(self, value: float) -> None:
        self.weight += 1
        delta = value - self.mean
        self.mean += delta / self.weight
        self.variance += (delta * (value - self.mean) - self.variance) / self.weight

    def decay(self, factor: float) -> None:
        self.weight *= factor

    def compute_standard_error(self, prior_variance: float) -> float:
        """A few values may agree by chance, so their variance is shrunk to `prior_variance`."""
        squares = self.weight * self.variance + EVIDENCE.prior_episodes * prior_variance
        degrees_of_freedom = max(self.weight - 1, 0) + EVIDENCE.prior_episodes
        return math.sqrt(squares / degrees_of_freedom / self.weight)


@dataclass
class ReturnSample(RunningMoments):
    """One policy's returns. Comparisons use the adjusted ones, and reports the raw ones."""

    raw_mean: float = 0.0
    episode_count: int = 0

    def add_episode(self, raw_return: float, adjusted_return: float) -> None:
        self.add(adjusted_return)
        self.raw_mean += (raw_return - self.raw_mean) / self.weight
        self.episode_count += 1

    def summarize(self) -> MeasuredReturn | None:
        return MeasuredReturn(self.raw_mean, self.episode_count) if self else None


@dataclass
class ReturnNoise:
    """The pooled variance of returns, from successive differences so that trends do not count.

    Returns are first adjusted for the value of the initial state: a control variate, since it does
    not depend on which policy plays the episode.
    """

    squared_differences: RunningMoments = field(default_factory=RunningMoments)
    slopes: RunningMoments = field(default_factory=RunningMoments)
    last_episode: tuple[float, float, bool] | None = None  # The arguments of `adjust_return`.

    @property
    def variance(self) -> float:
        return self.squared_differences.mean / 2

    def adjust_return(self, raw_return: float, start_score: float, is_advice: bool) -> float:
        """Record an episode whose initial state's value has the z-score `start_score`."""
        slope = 0.0
        if self.slopes.weight > _MIN_SLOPE_EPISODES:
            slope = max(self.slopes.mean - self.slopes.compute_standard_error(0), 0)
        # A difference between the advice and the agent is no noise.
        if self.last_episode is not None and self.last_episode[2] == is_advice:
            change = raw_return - self.last_episode[0]
            score_change = start_score - self.last_episode[1]
            self.squared_differences.add((change - slope * score_change) ** 2)
            self.slopes.add(change * score_change / 2)
        self.last_episode = raw_return, start_score, is_advice
        return raw_return - slope * start_score

    def decay(self) -> None:
        self.squared_differences.decay(EVIDENCE.slow_decay)
        self.slopes.decay(1 - EVIDENCE.tolerance)

    def compare(self, first: RunningMoments, second: RunningMoments) -> float:
        """Return the z-score of the first mean over the second, or 0 if either is empty."""
        if not (first and second) or not (difference := first.mean - second.mean):
            return 0.0
        errors = (sample.compute_standard_error(self.variance) for sample in (first, second))
        if error := math.hypot(*errors):
            return difference / error
        # Returns that never vary are conclusive, once there were enough of them to vary.
        return math.copysign(math.sqrt(first.weight * second.weight), difference)
