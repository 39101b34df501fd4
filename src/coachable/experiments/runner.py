"""The pipeline from an experiment design to its runs, results and report."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from coachable.experiments.design import Design
from coachable.experiments.executors import create_worker_pool
from coachable.experiments.jobs import ExplainJob, Job, RefineJob, RenderJob
from coachable.experiments.reporting.directory import ReportDirectory
from coachable.experiments.reporting.report import ReportWriter, preload_plotting
from coachable.experiments.results import Overview, Results, collect_results
from coachable.experiments.scheduler import JobScheduler
from coachable.experiments.store import ResultStore

_logger = logging.getLogger(__name__)


class Progress(NamedTuple):
    """The finished or failed runs of one condition, or of all sources together."""

    name: str
    completed: int
    total: int


type ProgressCallback = Callable[[Progress], None]


def run_experiment(
    design: Design,
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    command: str = "",
    on_progress: ProgressCallback | None = None,
    build_overview: Callable[[Results], Overview] | None = None,
    overview_files: Sequence[str] = (),
) -> Results:
    """Execute the runs that `out` lacks, then write the report. See `compare` for the arguments."""
    store = ResultStore(Path(out))
    with create_worker_pool(jobs, cluster, len(design.runs)) as pool, store.lock():
        directory = ReportDirectory(store.path, design, overview_files, overwrite=overwrite)
        scheduler = JobScheduler(store, pool)
        scheduler.invalidate_results(_list_all_jobs(design), overwrite=overwrite)
        scheduler.on_done = _track_progress(design, store, on_progress or (lambda progress: None))
        scheduler.warm_jit_cache(design.runs)
        scheduler.run_jobs(design.runs, idle_callback=preload_plotting)
        results = collect_results(design, store, scheduler.failures, command)
        if build_overview is not None:
            results = replace(results, overview=build_overview(results))
        writer = ReportWriter(results, store)
        scheduler.run_jobs(writer.list_required_jobs(), idle_callback=writer.draw_plots)
        writer.write_files(directory, scheduler.failures)
    for failure in results.failures:
        _logger.warning("%s, seed %d, failed: %s", failure.condition, failure.seed, failure.cause)
    return results


def _list_all_jobs(design: Design) -> list[Job]:
    """Return every job whose result the report may use, once each."""
    jobs: list[Job] = []
    for run in design.runs:
        jobs += [run, RenderJob(run), ExplainJob(run), RefineJob(run)]
        jobs += [run.source, run.source.source] if run.source else []
    return list({job.directory: job for job in jobs}.values())


def _track_progress(
    design: Design, store: ResultStore, on_progress: ProgressCallback
) -> Callable[[Job], None]:
    """Report the initial progress, and return a callback for each completed job."""
    source_runs = [run.source.source for run in design.runs if run.source]
    groups = []
    for name, runs in [("source runs", source_runs), *design.conditions.items()]:
        if total := len({run.directory for run in runs}):
            pending = {run.directory for run in runs if not store.has_result(run)}
            groups.append((name, total, pending))
            on_progress(Progress(name, total - len(pending), total))

    def update_progress(job: Job) -> None:
        for name, total, pending in groups:  # Several conditions may share one run.
            if job.directory in pending:
                pending.remove(job.directory)
                on_progress(Progress(name, total - len(pending), total))

    return update_progress
