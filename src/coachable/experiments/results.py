"""The results of an experiment, computed from the score files of its finished runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from coachable.experiments.analysis import (
    MIN_RUN_COUNT,
    Comparison,
    ConditionScores,
    compare_conditions,
)
from coachable.experiments.design import Design, FigureSpec
from coachable.experiments.jobs import Failure, RunJob
from coachable.experiments.scores import Axis, Scores
from coachable.experiments.specs import RULES_POLICY
from coachable.experiments.store import ResultStore
from coachable.experiments.verdicts import Verdict, build_verdicts

REPORT_FILE = "report.html"
_MIN_RELIABLE_RUN_COUNT = 5


class FailedRun(NamedTuple):
    condition: str
    seed: int
    cause: str
    traceback: str
    """Empty if the cause is invalid input."""


@dataclass(frozen=True)
class FigureResult:
    title: str
    about: str
    comparison: Comparison
    verdicts: Sequence[Verdict]
    rules_only: Mapping[str, str]
    """Maps an advised condition to the one that follows the same rules without learning."""
    warnings: Sequence[str]


class Overview(NamedTuple):
    """A table over several figures, shown first in the report and saved as CSV."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Results:
    design: Design
    directory: Path
    command: str
    runs: Mapping[str, Sequence[RunJob]]
    """The finished runs of each condition."""
    findings: Mapping[str, FigureResult]
    """By figure title. A figure whose baseline has no finished run is omitted."""
    failures: Sequence[FailedRun]
    overview: Overview | None = None

    @property
    def report_path(self) -> Path:
        return self.directory / REPORT_FILE

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for figure in self.findings.values() for verdict in figure.verdicts]

    @property
    def comparison(self) -> Comparison:
        """The statistics of the first figure, which for `compare` is the only one."""
        return next(iter(self.findings.values())).comparison

    def find_median_run(self, condition: str) -> RunJob:
        """Return the run with the median final level, in the first figure that has `condition`."""
        for figure in self.findings.values():
            if standing := figure.comparison.standings.get(condition):
                order = sorted((run.final, index) for index, run in enumerate(standing.runs))
                return self.runs[condition][order[len(order) // 2][1]]
        return self.runs[condition][0]

    def __str__(self) -> str:
        return "\n".join(map(str, self.verdicts))


def collect_results(
    design: Design, store: ResultStore, failures: Mapping[str, Failure], command: str
) -> Results:
    """Analyze the finished runs, without loading any model."""
    finished: dict[str, list[RunJob]] = {name: [] for name in design.conditions}
    scores, failed = {}, []
    for name, runs in design.conditions.items():
        for run in runs:
            if failure := failures.get(run.directory):
                failed.append(FailedRun(name, run.seed, *failure))
            else:
                finished[name].append(run)
                scores[run.directory] = store.load_scores(run)

    def analyze_figure(title: str, figure: FigureSpec) -> FigureResult:
        first_runs = {name: finished[name][0] for name in figure.conditions if finished[name]}
        conditions = {name: _gather_scores(finished[name], scores, store) for name in first_runs}
        has_step_budget = any(run.spec.budget.steps for run in first_runs.values())
        axis: Axis = "steps" if has_step_budget else "episodes"
        comparison = compare_conditions(conditions, figure.baseline, figure.options, axis)
        rules_only = _match_rules_only({name: design.conditions[name][0] for name in first_runs})
        verdicts = list(build_verdicts(comparison, rules_only))
        failure_counts = {
            name: len(design.conditions[name]) - len(finished[name]) for name in figure.conditions
        }
        warnings = list(_build_warnings(comparison, conditions, failure_counts))
        return FigureResult(title, figure.about, comparison, verdicts, rules_only, warnings)

    findings = {
        title: analyze_figure(title, figure)
        for title, figure in design.figures.items()
        if finished[figure.baseline]
    }
    return Results(design, store.path, command, finished, findings, failed)


def _gather_scores(
    runs: Sequence[RunJob], scores: Mapping[str, Scores], store: ResultStore
) -> ConditionScores:
    sources = [run.source and run.source.source.directory for run in runs]
    spec = runs[0].spec
    evaluations = [
        store.load_evaluations(run) for run in runs if spec.is_evaluated and not spec.policy
    ]
    return ConditionScores(
        [scores[run.directory] for run in runs], sources, not spec.policy, evaluations
    )


def _match_rules_only(runs: Mapping[str, RunJob]) -> dict[str, str]:
    keys = {}
    for name, run in runs.items():
        rules_spec = replace(run.spec, policy=RULES_POLICY)
        keys[name] = rules_spec.fingerprint, run.source and run.source.directory
    followers = {keys[name]: name for name in runs if runs[name].spec.policy == RULES_POLICY}
    learners = [name for name in runs if not runs[name].spec.policy]
    return {name: followers[keys[name]] for name in learners if keys[name] in followers}


def _build_warnings(
    comparison: Comparison, scores: Mapping[str, ConditionScores], failure_counts: Mapping[str, int]
) -> Iterator[str]:
    if failed := "; ".join(f"{count} of {name}" for name, count in failure_counts.items() if count):
        yield f"Failed runs are excluded, which may bias the results: {failed}."
    sizes = {name: standing.sample_size for name, standing in comparison.standings.items()}
    if MIN_RUN_COUNT <= (min_size := min(sizes.values())) < _MIN_RELIABLE_RUN_COUNT:
        yield f"With only {min_size} independent runs, take these verdicts as rough."
    if grouped := [name for name in sizes if sizes[name] < len(scores[name].runs)]:
        yield f"Runs from one source count as a single observation in: {'; '.join(grouped)}."
    config = comparison.metric_config
    runs = [(name, run) for name in scores for run in scores[name].runs]
    max_gap = max(config.window, *(int(run.lengths.max(initial=0)) for _, run in runs))
    if stale := dict.fromkeys(
        name
        for name, run in runs
        if config.horizon - run.get_series(config.measure, config.axis).ends[-1] > max_gap
    ):
        yield (
            f"No episode ended in the last window of some runs of {'; '.join(stale)}, so their "
            "final level is that of earlier episodes. Give more steps, or measure reward."
        )
