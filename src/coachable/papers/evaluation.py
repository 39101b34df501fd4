"""Evaluation of the papers' claims on an experiment's results."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.experiments import statistics
from coachable.experiments.analysis import Comparison, ConditionStatistics
from coachable.experiments.results import Results
from coachable.experiments.statistics import Estimate
from coachable.experiments.store import ResultStore
from coachable.knowledge.reading import read_knowledge
from coachable.papers import criteria
from coachable.papers.criteria import ClaimStatus, grade_proximity, grade_superiority
from coachable.rules.guide import Guide
from coachable.runs.transfer.samples import build_target

type Metric = Literal["jumpstart", "area", "final"]

_METRIC_LABELS = {"jumpstart": "at the start", "area": "over the whole run", "final": "at the end"}
_EQUIVALENCE_MARGIN = 0.05


class ClaimResult(NamedTuple):
    measurement: str
    criterion: str
    status: ClaimStatus

    def __and__(self, other: ClaimResult) -> ClaimResult:
        """Combine two parts of a claim. If their statuses differ, it is partly reproduced."""
        names = dict.fromkeys([*self.criterion.split(", "), other.criterion])
        status = self.status if self.status == other.status else ClaimStatus.PARTLY
        return ClaimResult(f"{self.measurement}; {other.measurement}", ", ".join(names), status)


class NoRunsError(LookupError):
    """Every run of a condition failed."""


@dataclass(frozen=True)
class ClaimEvaluator:
    """Checks the conditions of one figure. `name` and `other` are condition names."""

    results: Results
    figure: str
    scale: float = 1.0
    """The run length, as a fraction of the papers'."""

    def check_value(
        self, name: str, metric: Metric, expected: float, tolerance: float
    ) -> ClaimResult:
        actual = self._get_statistics(name).estimates[metric]
        status = grade_proximity(actual.value, expected, tolerance)
        return ClaimResult(_format_estimate(actual, ".1%"), f"near ±{tolerance:.0%}", status)

    def check_greater(self, name: str, other: str, metric: Metric) -> ClaimResult:
        difference, text = self._estimate_difference(name, other, metric)
        return ClaimResult(text, "more", grade_superiority(difference))

    def check_equivalent(self, name: str, other: str, metric: Metric) -> ClaimResult:
        difference, text = self._estimate_difference(name, other, metric)
        status = criteria.grade_equivalence(difference, _EQUIVALENCE_MARGIN)
        return ClaimResult(text, f"alike ±{_EQUIVALENCE_MARGIN:.0%}", status)

    def check_non_inferior(self, name: str, other: str, metric: Metric) -> ClaimResult:
        difference, text = self._estimate_difference(name, other, metric)
        status = grade_superiority(Estimate(*(value + _EQUIVALENCE_MARGIN for value in difference)))
        return ClaimResult(text, f"more than −{_EQUIVALENCE_MARGIN:.0%}", status)

    def check_lead(self, name: str, expected_end: int) -> ClaimResult:
        lead = self._estimate_lead(name)
        text = f"until game {lead.end.value:,.0f}"
        status = criteria.grade_lead(lead, expected_end * self.scale)
        return ClaimResult(text if lead.is_significant else "no clear lead", "lead", status)

    def check_shorter_lead(self, name: str, other: str) -> ClaimResult:
        (first, is_significant), (second, _) = self._estimate_lead(name), self._estimate_lead(other)
        if not is_significant:
            return ClaimResult("it has no lead to lose", "lead", ClaimStatus.NOT_REPRODUCED)
        gap = Estimate(second.value - first.value, second.low - first.high, second.high - first.low)
        text = f"leads end at games {first.value:,.0f} and {second.value:,.0f}"
        return ClaimResult(text, "more", grade_superiority(gap))

    def check_greater_between(self, name: str, other: str, start: float, end: float) -> ClaimResult:
        """Compare the means of the smoothed curves from episode `start` to episode `end`."""
        points = self._comparison.metric_config.points
        in_range = (start * self.scale <= points) & (points <= end * self.scale)
        first, second = (self._get_statistics(key).independent_curves for key in (name, other))
        means = first[:, in_range].mean(axis=1), second[:, in_range].mean(axis=1)
        gain = statistics.estimate_difference(*means)
        return ClaimResult(self._format_difference(gain), "more", grade_superiority(gain))

    def check_convergence(self, name: str, expected: int, tolerance: int) -> ClaimResult:
        actual = statistics.estimate_mean(self._compute_rise_times(name, 0.9))
        status = grade_proximity(actual.value, expected * self.scale, tolerance * self.scale)
        text = f"90% of its climb by game {_format_estimate(actual, ',.0f')}"
        return ClaimResult(text, f"near ±{tolerance}", status)

    def check_slower(self, name: str, other: str, other_figure: str) -> ClaimResult:
        rise_times = self._compute_rise_times(name, 0.5)
        other_rise_times = replace(self, figure=other_figure)._compute_rise_times(other, 0.5)
        difference = statistics.estimate_difference(rise_times, other_rise_times)
        text = f"half of its climb takes {_format_estimate(difference, '+,.0f')} games more"
        return ClaimResult(text, "more", grade_superiority(difference))

    def check_fewer_long_shots(self, name: str, distance: float) -> ClaimResult:
        """Check that each source's rules advise shooting less often beyond `distance` meters."""
        if not (runs := self.results.runs[name]):
            raise NoRunsError(name)
        with runs[0].task_spec.create_task() as task:
            target = build_target(task)
        store = ResultStore(self.results.directory)
        schema, states = target.schema, target.states  # From a random policy.
        is_far = states[:, schema.get_feature_index("distBetween(a0, goalCenter)")] > distance
        rates = []
        for path in sorted({store.get_artifact_path(run.source) for run in runs if run.source}):
            votes = Guide(schema, read_knowledge(path).bind(schema).advice).votes(states)
            is_advised = votes[:, :, schema.get_action_index("shoot")].max(axis=1) > 0
            rates.append((is_advised[is_far].mean(), is_advised[~is_far].mean()))
        far_rates, near_rates = np.array(rates).T
        difference = statistics.estimate_mean(near_rates - far_rates)
        text = (
            f"advised in {far_rates.mean():.0%} of states beyond {distance:g} m and "
            f"{near_rates.mean():.0%} within: a gap of {_format_estimate(difference, '+.1%')}"
        )
        return ClaimResult(text, "more", grade_superiority(difference))

    @property
    def _comparison(self) -> Comparison:
        if self.figure not in self.results.findings:
            raise NoRunsError(self.results.design.figures[self.figure].baseline)
        return self.results.findings[self.figure].comparison

    def _get_statistics(self, name: str) -> ConditionStatistics:
        if not self.results.runs[name]:
            raise NoRunsError(name)
        return self._comparison.standings[name]

    def _estimate_difference(self, name: str, other: str, metric: Metric) -> tuple[Estimate, str]:
        first, second = (self._get_statistics(key).observations[metric] for key in (name, other))
        difference = statistics.estimate_difference(first, second)
        return difference, f"{self._format_difference(difference)} {_METRIC_LABELS[metric]}"

    def _estimate_lead(self, name: str) -> criteria.Lead:
        points = self._comparison.metric_config.points
        first, second = map(self._get_statistics, (name, self._comparison.baseline))
        end = criteria.estimate_lead_end(first.curves, second.curves, points)
        return criteria.check_lead(end, first.independent_curves, second.independent_curves, points)

    def _compute_rise_times(self, name: str, fraction: float) -> Floats:
        """Return the episode at which each run first reaches `fraction` of its improvement."""
        curves = self._get_statistics(name).curves
        thresholds = curves[:, :1] + fraction * (curves[:, -1:] - curves[:, :1])
        return np.asarray(
            self._comparison.metric_config.points[(curves >= thresholds).argmax(axis=1)]
        )

    def _format_difference(self, difference: Estimate) -> str:
        is_rate = self._comparison.metric_config.measure == "success"
        return _format_estimate(difference, "+.1%" if is_rate else "+.3g")


def _format_estimate(estimate: Estimate, format_spec: str) -> str:
    value, low, high = (format(number, format_spec) for number in estimate)
    return f"{value} ({low} to {high})" if estimate.is_bounded else value
