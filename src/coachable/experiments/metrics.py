"""The learning curve and the summary metrics of one run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Floats
from coachable.errors import CoachableError
from coachable.experiments.config import MetricOptions
from coachable.experiments.scores import Axis, Measure, Scores
from coachable.experiments.statistics import compute_window_means, find_first_streak

_CURVE_POINT_COUNT = 200
_AREA_SEGMENT_COUNT = 50
_MAX_DEFAULT_WINDOW = 500
# Twenty binary outcomes reach almost any success rate by chance.
_DEFAULT_STREAKS = {"success": 100, "return": 20}


class RunMetrics(NamedTuple):
    jumpstart: float
    area: float
    """The area under the curve divided by its length: the mean score of the whole run."""
    final: float
    episodes_to_threshold: float
    """Infinite if the threshold is never reached, and NaN if the measure is `reward`."""
    steps_to_threshold: float


@dataclass(frozen=True)
class MetricConfig:
    """`MetricOptions` with defaults resolved. `horizon` and the windows are in units of `axis`."""

    measure: Measure
    axis: Axis
    horizon: int
    window: int
    jumpstart_window: int
    threshold: float
    streak: int

    @classmethod
    def from_runs(
        cls, options: MetricOptions, runs: Sequence[Scores], baseline: Sequence[Scores], axis: Axis
    ) -> Self:
        """Resolve `options`, with `axis` as the default. The shortest run sets the horizon."""
        measure = _select_measure(options.measure, runs)
        axis = options.axis or ("steps" if measure == "reward" else axis)
        if (measure, axis) == ("reward", "episodes"):
            raise CoachableError("axis must be 'steps' when measure is 'reward', got 'episodes'")
        episode_count = min(len(run.lengths) for run in runs)
        horizon = min(run.total_steps for run in runs) if axis == "steps" else episode_count
        default = horizon // 10 if axis == "steps" else min(horizon // 10, _MAX_DEFAULT_WINDOW)
        window = min(options.window or max(1, default), horizon)
        threshold = options.threshold
        if threshold is None:
            all_series = (run.get_series(measure, axis) for run in baseline)
            finals = [compute_window_means(*series, horizon, window) for series in all_series]
            threshold = float(np.mean(finals))
        streak = options.streak or max(1, min(_DEFAULT_STREAKS.get(measure, 1), episode_count // 4))
        jumpstart_window = max(1, min(window, horizon // 20))
        return cls(measure, axis, horizon, window, jumpstart_window, threshold, streak)

    @cached_property
    def points(self) -> Floats:
        """The positions on the axis at which curves are evaluated and tested."""
        indices = np.arange(1, _CURVE_POINT_COUNT + 1)
        return np.unique(np.ceil(indices * self.horizon / _CURVE_POINT_COUNT))

    def compute_curve(self, run: Scores) -> Floats:
        ends, scores = run.get_series(self.measure, self.axis)
        return compute_window_means(ends, scores, self.points, self.window)

    def compute_metrics(self, run: Scores) -> RunMetrics:
        ends, scores = run.get_series(self.measure, self.axis)
        # Equal segments, so that a period of short episodes weighs no more than one of long ones.
        width = self.horizon / _AREA_SEGMENT_COUNT
        segment_ends = width * np.arange(1, _AREA_SEGMENT_COUNT + 1)
        is_per_step = self.measure == "reward"
        streak = math.ceil(self.window / run.bin_steps) if is_per_step else self.streak
        start = find_first_streak(scores[ends <= self.horizon], self.threshold, streak)
        episodes = steps = math.inf
        if start is not None:
            end_steps = run.get_series(self.measure, "steps").ends
            episodes, steps = float(start), float(end_steps[start - 1]) if start else 0.0
        return RunMetrics(
            float(compute_window_means(ends, scores, self.jumpstart_window, self.jumpstart_window)),
            float(compute_window_means(ends, scores, segment_ends, width).mean()),
            float(compute_window_means(ends, scores, self.horizon, self.window)),
            math.nan if is_per_step else episodes,
            steps,
        )


def _select_measure(measure: Measure | None, runs: Sequence[Scores]) -> Measure:
    has_episodes = all(len(run.lengths) for run in runs)
    has_success = any(not np.isnan(run.successes).all() for run in runs)
    if measure is None:
        return "reward" if not has_episodes else "success" if has_success else "return"
    if measure != "reward" and not has_episodes:
        raise CoachableError(
            f"measure is '{measure}', but a run finished no episode: add steps, or use 'reward'"
        )
    if measure == "success" and not has_success:
        raise CoachableError("measure is 'success', but no info has 'is_success': use 'return'")
    return measure
