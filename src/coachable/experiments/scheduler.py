"""Runs each job once, after its source. A failure affects only the job and its dependents."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue

from coachable.experiments.dependencies import DependencyChecker
from coachable.experiments.executors import WorkerPool
from coachable.experiments.jobs import CallResult, Failure, Job, RunJob, submit_call
from coachable.experiments.store import ResultStore

_CRASH_CAUSE = "the worker process died: it crashed or ran out of memory"
_SOURCE_FAILED = "its source failed: "

_logger = logging.getLogger(__name__)


class JobScheduler:
    """Saves results in `store`, whose lock the caller holds."""

    def __init__(self, store: ResultStore, pool: WorkerPool) -> None:
        self.on_done: Callable[[Job], None] = lambda job: None
        self.failures: dict[str, Failure] = {}
        """By job directory."""
        self._store, self._pool = store, pool
        self._checker = DependencyChecker(store, pool)

    def invalidate_results(self, jobs: Iterable[Job], *, overwrite: bool) -> None:
        """Mark the outdated results of `jobs`. Raise if replacing them would lose a user's file."""
        changes = set()
        for job in jobs:
            change = self._checker.find_change(job)
            if change and self._store.has_result(job):
                changes.add(change)
            if change or not self._store.has_result(job):
                self._store.claim_directory(job, overwrite=overwrite)
        if changes:
            _logger.info("Repeating the cached runs that depend on %s.", ", ".join(sorted(changes)))

    def warm_jit_cache(self, jobs: Iterable[Job]) -> None:
        """Compile the kernels in one worker, while the others import what the runs need."""
        runs = [job for job in self._find_pending_jobs(jobs) if isinstance(job, RunJob)]
        if runs:
            _logger.info("Warming up. The first time, this compiles for about half a minute.")
        if self._pool.worker_count == 1 or len(runs) <= 1:
            return
        distinct_runs = {
            (run.spec.task_spec.fingerprint, run.spec.learner.name, run.is_advised): run
            for run in runs
            if not (run.spec.policy or run.spec.has_advice_function)
        }
        wait(
            submit_call(self._pool.executor, _warm_up_worker, [*distinct_runs.values()], index == 0)
            for index in range(self._pool.worker_count)
        )

    def run_jobs(self, jobs: Sequence[Job], idle_callback: Callable[[], object]) -> None:
        """Run the jobs and their sources. `idle_callback` is called before each wait."""
        while pending := self._find_pending_jobs(jobs):
            ready = [job for job in pending if job.source is None or self._is_done(job.source)]
            # A worker's trace is cumulative, so this keeps advice modules out of the other traces.
            ready.sort(key=lambda job: isinstance(job, RunJob) and job.spec.has_advice_function)
            # Another job may have caused a crash, by using the memory or sharing the Dask worker.
            for job, _ in self._run_batch(ready, idle_callback):
                for _, failure in self._run_batch([job], idle_callback):
                    self._record_result(job, failure)

    def _run_batch(
        self, jobs: Sequence[Job], idle_callback: Callable[[], object]
    ) -> list[tuple[Job, Failure]]:
        """Wait for every job and record its result. Return those whose worker died, unrecorded."""
        submitted: dict[Future[CallResult | Failure], Job] = {}
        completed: SimpleQueue[Future[CallResult | Failure]] = SimpleQueue()
        crashes = []

        def collect_result() -> None:
            idle_callback()
            job = submitted.pop(future := completed.get())
            if isinstance(error := future.exception(), self._pool.crash_error):
                details = "".join(traceback.format_exception(error))
                crashes.append((job, Failure(_CRASH_CAUSE, details)))
            else:
                self._record_result(job, future.result())

        for job in jobs:
            if job.source and (failure := self.failures.get(job.source.directory)):
                cause = _SOURCE_FAILED + failure.cause.removeprefix(_SOURCE_FAILED)
                self._record_result(job, failure._replace(cause=cause))
                continue
            source_files = self._store.read_files(job.source) if job.source else {}
            future = submit_call(self._pool.executor, job.execute, source_files)
            submitted[future] = job
            future.add_done_callback(completed.put)
            if len(submitted) >= self._pool.max_submitted_jobs:
                collect_result()
        while submitted:
            collect_result()
        return crashes

    def _record_result(self, job: Job, result: CallResult | Failure) -> None:
        if isinstance(result, Failure):
            self.failures[job.directory] = result
        elif isinstance(record := self._checker.build_record(job, result.trace), Failure):
            self.failures[job.directory] = record
        else:
            self._store.save_result(job, result.value, record)
        self.on_done(job)

    def _is_done(self, job: Job) -> bool:
        return job.directory in self.failures or self._store.has_result(job)

    def _find_pending_jobs(self, jobs: Iterable[Job]) -> list[Job]:
        """Return the unfinished jobs and sources, the longest dependency chain first."""

        def list_chain(job: Job | None) -> list[Job]:
            return [] if job is None or self._is_done(job) else [*list_chain(job.source), job]

        chains = sorted(map(list_chain, jobs), key=len, reverse=True)
        return list({job.directory: job for chain in chains for job in chain}.values())


def _warm_up_worker(runs: Sequence[RunJob], train: bool) -> None:
    """Build each run's agent. Training it on one batch compiles every kernel that it calls."""
    for run in runs:
        # The run itself will raise the same error and report it.
        with (
            contextlib.suppress(Exception, SystemExit),
            run.task_spec.create_task(run.seed) as task,
        ):
            agent = run.spec.build_agent(task, run.seed)
            if train:
                batch, (episodes, steps) = agent.learner.get_batch_size(), run.spec.budget
                agent.learn(batch.episodes or episodes, min(batch.steps, steps or batch.steps))
