"""Statistical comparison of conditions with a baseline, from the scores of their runs."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.experiments import statistics
from coachable.experiments.config import MetricOptions
from coachable.experiments.evaluations import CheckpointEvaluation
from coachable.experiments.metrics import MetricConfig, RunMetrics
from coachable.experiments.scores import Axis, Scores
from coachable.experiments.statistics import CONFIDENCE, ConfidenceBand, Estimate

type Outcome = Literal["better", "worse", "unclear"]

MIN_RUN_COUNT = 3
"""With two runs per condition, chance agreement is too likely for any verdict."""
SCORE_METRICS = ("jumpstart", "area", "final")

# A verdict tests the area and then the final level. The two tests split the significance level.
_ALPHA = 1 - CONFIDENCE
_AREA_ALPHA, _FINAL_ALPHA = 0.8 * _ALPHA, 0.2 * _ALPHA


class ConditionScores(NamedTuple):
    runs: Sequence[Scores]
    sources: Sequence[Hashable] = ()
    """For each run, the source run of its transferred knowledge."""
    is_learner: bool = True
    evaluations: Sequence[Sequence[CheckpointEvaluation]] = ()
    """For each run, if its `predict` was measured."""


@dataclass(frozen=True)
class ConditionStatistics:
    is_learner: bool
    runs: Sequence[RunMetrics]
    curves: Floats
    """(runs, points)."""
    independent_curves: Floats
    """One curve per run, or the mean curve per source."""
    band: ConfidenceBand
    observations: Mapping[str, Floats]
    """The independent values of each metric: one per run, or one per source."""
    estimates: Mapping[str, Estimate]
    checkpoints: Sequence[Estimate] = ()
    """The score of `predict` at each checkpoint. The last is also the metric `deployed`."""

    @property
    def sample_size(self) -> int:
        return len(self.independent_curves)

    @property
    def reached_count(self) -> int:
        return sum(run.steps_to_threshold < np.inf for run in self.runs)


@dataclass(frozen=True)
class Contrast:
    """One condition against the baseline. The p-values include Holm's correction."""

    gains: Mapping[str, Estimate]
    p_area: float
    p_final: float
    area_outcome: Outcome
    final_outcome: Outcome
    ahead: tuple[int, int] | None
    """The interval of the axis in which the papers' pointwise tests find the condition ahead."""
    behind: tuple[int, int] | None
    deployed_outcome: Outcome | None = None
    """For the final policies, if they were measured."""

    @property
    def outcome(self) -> Outcome:
        return self.final_outcome if self.area_outcome == "unclear" else self.area_outcome


@dataclass(frozen=True)
class Comparison:
    metric_config: MetricConfig
    baseline: str
    standings: Mapping[str, ConditionStatistics]
    contrasts: Mapping[str, Contrast]
    """For each learning condition except the baseline."""


def compare_conditions(
    conditions: Mapping[str, ConditionScores],
    baseline: str,
    options: MetricOptions,
    default_axis: Axis = "episodes",
) -> Comparison:
    runs = [run for condition in conditions.values() for run in condition.runs]
    config = MetricConfig.from_runs(options, runs, conditions[baseline].runs, default_axis)
    standings = {name: _summarize_condition(conditions[name], config) for name in conditions}
    names = [name for name in conditions if conditions[name].is_learner and name != baseline]

    def compute_adjusted_p_values(metric: str) -> list[float]:
        control = standings[baseline].observations[metric]
        raw = [_compute_p_value(standings[name].observations[metric], control) for name in names]
        return statistics.apply_holm_correction(raw)

    p_values = map(compute_adjusted_p_values, ("area", "final"))
    contrasts = {
        name: _build_contrast(standings[name], standings[baseline], p_area, p_final, config.points)
        for name, p_area, p_final in zip(names, *p_values, strict=True)
    }
    if standings[baseline].checkpoints:
        for name, p_value in zip(names, compute_adjusted_p_values("deployed"), strict=True):
            gain = (
                standings[name].estimates["deployed"].value
                - standings[baseline].estimates["deployed"].value
            )
            contrasts[name] = replace(
                contrasts[name], deployed_outcome=_get_outcome(gain, p_value, _ALPHA)
            )
    return Comparison(config, baseline, standings, contrasts)


def compare_with_rules(learner: ConditionStatistics, rules_only: ConditionStatistics) -> Outcome:
    """Compare a learner's final policy, or else its final level, with its rules' mean level."""
    final, fixed = (
        learner.observations["deployed" if learner.checkpoints else "final"],
        rules_only.observations["area"],
    )
    return _get_outcome(float(final.mean() - fixed.mean()), _compute_p_value(final, fixed), _ALPHA)


def _summarize_condition(condition: ConditionScores, config: MetricConfig) -> ConditionStatistics:
    runs = [config.compute_metrics(run) for run in condition.runs]
    curves = np.array([config.compute_curve(run) for run in condition.runs])
    groups = _group_by_source(condition)
    observations, estimates = {}, {}
    for name, values in zip(RunMetrics._fields, np.array(runs).T, strict=True):
        if name in SCORE_METRICS:
            observations[name] = np.array([values[group].mean() for group in groups])
            estimates[name] = statistics.estimate_mean(observations[name])
        elif not np.isnan(values).any():
            observations[name] = np.array([np.median(values[group]) for group in groups])
            estimates[name] = statistics.estimate_median(observations[name])
    means = np.array([curves[group].mean(axis=0) for group in groups])
    band, checkpoints = statistics.estimate_mean_curve(means), []
    # One column for each checkpoint.
    for scores in np.array(
        [[x.scores[config.measure] for x in run] for run in condition.evaluations]
    ).T:
        observations["deployed"] = np.array([scores[group].mean() for group in groups])
        estimates["deployed"] = statistics.estimate_mean(observations["deployed"])
        checkpoints.append(estimates["deployed"])
    return ConditionStatistics(
        condition.is_learner, runs, curves, means, band, observations, estimates, checkpoints
    )


def _group_by_source(condition: ConditionScores) -> list[list[int]]:
    """Return the run indices of each observation. Runs from one source are correlated.

    If all runs have the same source, the inference is about that source, and each run counts.
    """
    keys = condition.sources if len(set(condition.sources)) > 1 else range(len(condition.runs))
    groups: dict[Hashable, list[int]] = {}
    for run_index, key in enumerate(keys):
        groups.setdefault(key, []).append(run_index)
    return list(groups.values())


def _build_contrast(
    treatment: ConditionStatistics,
    control: ConditionStatistics,
    p_area: float,
    p_final: float,
    points: Floats,
) -> Contrast:
    def find_lead(
        leader: ConditionStatistics, other: ConditionStatistics
    ) -> tuple[int, int] | None:
        indices = statistics.find_lead_interval(leader.curves, other.curves)
        return indices and (int(points[indices[0]]), int(points[indices[1]]))

    values, baseline = treatment.observations, control.observations
    gains = {
        key: statistics.estimate_difference(values[key], baseline[key]) for key in SCORE_METRICS
    }
    area = _get_outcome(gains["area"].value, p_area, _AREA_ALPHA)
    final_alpha = _FINAL_ALPHA if area == "unclear" else _ALPHA
    final = _get_outcome(gains["final"].value, p_final, final_alpha)
    ahead, behind = find_lead(treatment, control), find_lead(control, treatment)
    return Contrast(gains, p_area, p_final, area, final, ahead, behind)


def _compute_p_value(values: Floats, baseline: Floats) -> float:
    has_enough_runs = min(len(values), len(baseline)) >= MIN_RUN_COUNT
    return float(statistics.compute_p_values(values, baseline)) if has_enough_runs else 1.0


def _get_outcome(gain: float, p_value: float, alpha: float) -> Outcome:
    return ("better" if gain > 0 else "worse") if p_value <= alpha else "unclear"
