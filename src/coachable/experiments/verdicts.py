"""The results of a comparison as English sentences."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from coachable.experiments.analysis import (
    MIN_RUN_COUNT,
    Comparison,
    ConditionStatistics,
    Outcome,
    compare_with_rules,
)
from coachable.experiments.metrics import MetricConfig

_MEASURE_NAMES = {"success": "success rate", "return": "return", "reward": "reward per step"}
_RELATIONS = {
    "better": "better than",
    "unclear": "not clearly different from",
    "worse": "worse than",
}
_RULES_CONCLUSIONS = {
    "better": "so learning improved on them",
    "unclear": "so there is no clear sign that learning improved on them",
    "worse": "which is more than the learner ended with",
}


class Verdict(NamedTuple):
    condition: str
    outcome: Outcome
    headline: str
    details: str

    def __str__(self) -> str:
        return f"{self.headline} {self.details}"


@dataclass(frozen=True)
class MetricFormatter:
    config: MetricConfig

    @property
    def measure_name(self) -> str:
        return _MEASURE_NAMES[self.config.measure]

    def format_score(self, value: float) -> str:
        if self.config.measure == "success":
            return f"{min(max(value, 0.0), 1.0):.1%}"  # An interval may extend outside [0, 1].
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    def format_gain(self, value: float) -> str:
        """Format a difference of scores; for success rates, in percentage points."""
        if self.config.measure == "success":
            return f"{100 * value:+.1f}"
        return f"{'+' if value > 0 else ''}{self.format_score(value)}"

    def format_time(self, value: float) -> str:
        return "never" if math.isinf(value) else f"{value:,.0f}"

    def format_length(self, count: int) -> str:
        return format_count(count, self.config.axis.removesuffix("s"))

    def format_interval(self, start: int, end: int) -> str:
        unit = self.config.axis.removesuffix("s")
        prefix = "" if start <= self.config.jumpstart_window else f"from {unit} {start:,} "
        if end == self.config.horizon:
            return f"{prefix}on" if prefix else "throughout"
        return f"{prefix}until {unit} {end:,}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_verdicts(comparison: Comparison, rules_only: Mapping[str, str]) -> Iterator[Verdict]:
    """Yield a verdict per contrast. See `FigureResult.rules_only` for the second argument."""
    formatter, standings = MetricFormatter(comparison.metric_config), comparison.standings
    for name, contrast in comparison.contrasts.items():
        (area, final), (baseline_area, baseline_final) = (
            [formatter.format_score(standing.estimates[key].value) for key in ("area", "final")]
            for standing in (standings[name], standings[comparison.baseline])
        )
        details = (
            f"Over {formatter.format_length(formatter.config.horizon)} the "
            f"{formatter.measure_name} averaged {area} against {baseline_area}, and ended at "
            f"{final} against {baseline_final}. {_format_significance(comparison, name)}"
        )
        headline, rules = (
            _format_headline(comparison, name),
            standings.get(rules_only.get(name, "")),
        )
        if outcome := contrast.deployed_outcome:
            details = f"Training: {headline} {details}"
            yield Verdict(
                name, outcome, _format_deployment(comparison, name, outcome, rules), details
            )
            continue
        if rules:
            score = formatter.format_score(rules.estimates["area"].value)
            conclusion = _RULES_CONCLUSIONS[compare_with_rules(standings[name], rules)]
            details += f" Merely followed, the rules score {score}, {conclusion}."
        yield Verdict(name, contrast.outcome, headline, details)


def _format_deployment(
    comparison: Comparison, name: str, outcome: Outcome, rules: ConditionStatistics | None
) -> str:
    formatter, standing = MetricFormatter(comparison.metric_config), comparison.standings[name]
    own, baseline = (
        formatter.format_score(comparison.standings[key].estimates["deployed"].value)
        for key in (name, comparison.baseline)
    )
    relations = [f"{_RELATIONS[outcome]} that of {comparison.baseline} ({baseline})"]
    if rules:
        score = formatter.format_score(rules.estimates["area"].value)
        relations.append(
            f"{_RELATIONS[compare_with_rules(standing, rules)]} the advice alone ({score})"
        )
    subject = f"the final policy's {formatter.measure_name}"
    return f"With {name}, {subject} is {own}: {', and '.join(relations)}."


def _format_headline(comparison: Comparison, name: str) -> str:
    contrast, baseline = comparison.contrasts[name], comparison.baseline
    area, final = contrast.area_outcome, contrast.final_outcome
    if contrast.outcome == "unclear":
        return f"There is no clear difference between {name} and {baseline}."
    if area == "unclear":
        return f"The agent ended {final} with {name} than with {baseline}."
    if final not in ("unclear", area):
        return f"The agent did {area} with {name} than with {baseline}, but it ended {final}."
    return f"The agent did {area} with {name} than with {baseline}."


def _format_significance(comparison: Comparison, name: str) -> str:
    contrast = comparison.contrasts[name]
    run_count = min(comparison.standings[key].sample_size for key in (name, comparison.baseline))
    if run_count < MIN_RUN_COUNT:
        return f"It takes at least {MIN_RUN_COUNT} independent runs of each to tell."
    if contrast.outcome == "unclear":
        return f"With {run_count:,} runs, chance can account for any gap."
    is_better = contrast.outcome == "better"
    if (interval := contrast.ahead if is_better else contrast.behind) is None:
        return "The gap is clear, though at no single point of the curve."
    period = MetricFormatter(comparison.metric_config).format_interval(*interval)
    return f"The agent was {'ahead' if is_better else 'behind'} {period}."
