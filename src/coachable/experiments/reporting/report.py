"""Writes the self-contained `report.html`, and the plots and tables next to it."""

import base64
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from coachable.experiments.evaluations import CHECKPOINT_FRACTIONS
from coachable.experiments.jobs import (
    CAPTION_FILE,
    ExplainJob,
    Failure,
    Files,
    Job,
    RefineJob,
    RenderJob,
    RunJob,
)
from coachable.experiments.reporting.advice_summary import summarize_advice
from coachable.experiments.reporting.directory import ReportDirectory, assign_figure_stems
from coachable.experiments.reporting.exports import JSON_FILE, export_csv_files, export_json
from coachable.experiments.results import REPORT_FILE, Results
from coachable.experiments.statistics import CONFIDENCE
from coachable.experiments.store import ResultStore
from coachable.experiments.verdicts import MetricFormatter, format_count
from coachable.runs.directory import get_versions
lazy from coachable.experiments.reporting import plots

_MAX_EMBEDDED_REPLAY_BYTES = 4_000_000
_MAX_EXPLAIN_JOBS = 3
_MIN_REFINED_STEPS = 2_000  # A shorter run is a trial, which refining would make far slower.


def preload_plotting() -> None:
    """Import Matplotlib, which takes half a second, while the workers are busy."""
    importlib.import_module(f"{__package__}.plots")


class ReportWriter:
    def __init__(self, results: Results, store: ResultStore) -> None:
        self._results, self._store = results, store
        self._files: Files = {}
        self._sections: list[dict[str, Any]] = []
        advised = [name for name, runs in results.runs.items() if runs and runs[0].is_advised]
        self._median_runs = {name: results.find_median_run(name) for name in advised}
        standings = results.comparison.standings if results.findings else {}
        learners = [name for name in standings if standings[name].is_learner]
        self._best_learner = max(
            learners, key=lambda name: standings[name].estimates["final"].value, default=None
        )

    def list_required_jobs(self) -> list[Job]:
        """Return the jobs for the replay, explanations and refined rules. Each loads a model."""
        if self._best_learner is None:
            return []
        explain_jobs = list(map(ExplainJob, self._median_runs.values()))[:_MAX_EXPLAIN_JOBS]
        refine_jobs = [
            RefineJob(job.source) for job in explain_jobs if self._is_refinable(job.source)
        ]
        replay_job = RenderJob(self._results.find_median_run(self._best_learner))
        return [*refine_jobs, replay_job, *explain_jobs]

    def _is_refinable(self, run: RunJob) -> bool:
        return (
            run.spec.is_evaluated and self._store.load_scores(run).total_steps >= _MIN_REFINED_STEPS
        )

    def draw_plots(self) -> None:
        """Render the figures, which is slow and needs no job. A second call does nothing."""
        stems = assign_figure_stems(self._results.design)
        for figure in list(self._results.findings.values())[len(self._sections) :]:
            stem = stems[figure.title]
            images = plots.render_standalone(figure, figure.title or self._results.design.title)
            self._files |= {f"{stem}.{suffix}": data for suffix, data in images.items()}
            urls = [_build_data_url("image/svg+xml", svg) for svg in plots.render_embedded(figure)]
            styles = plots.assign_line_styles(figure)
            formatter = MetricFormatter(figure.comparison.metric_config)
            self._sections.append(
                {"figure": figure, "urls": urls, "styles": styles, "formatter": formatter}
            )

    def write_files(self, directory: ReportDirectory, failures: Mapping[str, Failure]) -> None:
        self.draw_plots()
        results = self._results
        replay = self._embed_replay(failures)
        files = self._files | export_csv_files(results)
        html = _load_template().render(
            results=results,
            design=results.design,
            sections=self._sections,
            replay=replay,
            advice_summaries={
                name: summarize_advice(results.runs[name], run, self._store)
                for name, run in self._median_runs.items()
            },
            file_names=sorted([*files, JSON_FILE]),
            confidence=f"{CONFIDENCE:.0%}",
            versions=get_versions(),
            checkpoint_fractions=CHECKPOINT_FRACTIONS,
        )
        json_data = export_json(results, sorted(files))
        directory.write_files({JSON_FILE: json_data, **files, REPORT_FILE: html.encode()})

    def _embed_replay(self, failures: Mapping[str, Failure]) -> Mapping[str, Any]:
        if self._best_learner is None:
            return {}
        job = RenderJob(self._results.find_median_run(self._best_learner))
        if failure := failures.get(job.directory):
            return {"error": failure.cause}
        files = self._store.read_files(job)
        gif = self._files[job.artifact_name] = files[job.artifact_name]
        is_small = len(gif) <= _MAX_EMBEDDED_REPLAY_BYTES
        return {
            "url": _build_data_url("image/gif", gif) if is_small else job.artifact_name,
            "condition": self._best_learner,
            "seed": job.source.seed,
            "caption": files[CAPTION_FILE].decode(),
        }


def _describe_run(run: RunJob) -> Iterator[str]:
    spec = run.spec
    yield spec.task_spec.label
    yield from (f"{key}={value}" for key, value in spec.task_spec.options.items())
    if spec.policy:
        yield f"policy {spec.policy}"
    else:
        settings = spec.learner.settings.model_dump(mode="json", exclude_defaults=True)
        yield f"learner {spec.learner.name}"
        yield from (f"{key}={value}" for key, value in settings.items())
    episodes, steps = spec.budget
    yield format_count(steps, "step") if steps else format_count(episodes or 0, "episode")
    if transfer := run.source:
        mapping = f" through {transfer.mapping.name}" if transfer.mapping else ""
        source = ", ".join(_describe_run(transfer.source))
        yield f"{transfer.method or 'default'} transfer{mapping} from ({source})"


def _build_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_count": format_count, "describe_run": _describe_run}
    environment.globals["zip"] = zip
    return environment.get_template("report.html")
