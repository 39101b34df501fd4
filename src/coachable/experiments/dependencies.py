"""What a cached result depends on besides its key, and whether any of that has changed."""

import contextlib
import functools
import hashlib
import importlib.metadata
from concurrent.futures import BrokenExecutor
from pathlib import Path

from pydantic import BaseModel, ValidationError

from coachable.experiments.executors import ProcessExecutor, WorkerPool
from coachable.experiments.jobs import Failure, Job, submit_call
from coachable.experiments.probes import Probe, probe_task
from coachable.experiments.store import ResultStore
from coachable.experiments.tracing import FileDigests, Trace, hash_file, list_search_path

# An environment may draw random values at import, so only new processes can confirm a change.
_CONFIRMATION_ATTEMPTS = (1, 2)


class _Record(BaseModel):
    files: FileDigests
    search_path: list[str]
    distributions: dict[str, str]
    probe: Probe
    source_digest: str
    """Of the source job's record."""


class DependencyChecker:
    """Builds and verifies the records of one command. It reads each dependency once."""

    def __init__(self, store: ResultStore, pool: WorkerPool) -> None:
        self._store, self._pool = store, pool
        self._probes: dict[tuple[object, ...], tuple[Probe, FileDigests]] = {}
        self._hash_file = functools.cache(hash_file)
        self._hash_distribution = functools.cache(_hash_distribution)
        self._get_package_distributions = functools.cache(importlib.metadata.packages_distributions)

    def find_change(self, job: Job) -> str | None:
        """Return what has changed since the result of `job` was saved, if anything."""
        # The probe must precede the runs, whose imports would hide its own.
        self._get_probe(job)
        try:
            record = _Record.model_validate_json(self._store.get_record_path(job).read_bytes())
        except FileNotFoundError, ValidationError:
            return "the record of dependencies"
        if job.source and (change := self.find_change(job.source)):
            return change
        if record.source_digest != self._hash_source_record(job):
            return "a source run"
        for name, version in record.distributions.items():
            if version != self._hash_distribution(name):
                return f"the library {name}"
        for path, digest in record.files.items():
            if digest not in (None, self._hash_file(_relocate_path(path, record.search_path))):
                return path
        return self._compare_probe(job, record)

    def _compare_probe(self, job: Job, record: _Record) -> str | None:
        probe, probe_files = self._get_probe(job)
        # A nondeterministic environment may read other files each time.
        if "state" in probe:
            for path, digest in probe_files.items():
                if digest and path not in record.files and digest not in record.files.values():
                    return path
        for name, digest in record.probe.items():
            repeats = (self._get_probe(job, attempt)[0] for attempt in _CONFIRMATION_ATTEMPTS)
            actual = probe.get(name)
            if actual != digest and all(repeat.get(name) == actual for repeat in repeats):
                return f"the behavior of {job.task_spec.label}"
        return None

    def build_record(self, job: Job, trace: Trace) -> bytes | Failure:
        probe, probe_files = self._get_probe(job)
        files = dict(probe_files)
        for worker_path, digest in trace.files.items():
            path = _relocate_path(worker_path, trace.search_path)
            if path.endswith(".py") and digest and files.get(path) not in (None, digest):
                return Failure(f"a worker has imported another version of {path}: restart it")
            # A file that only a cluster's worker has cannot be verified here.
            if not digest or Path(path).exists():
                files[path] = digest
        names = {
            *self._get_package_distributions().get(package, [package]) for package in trace.packages
        }
        record = _Record(
            files=files,
            search_path=list_search_path(),
            distributions={name: self._hash_distribution(name) for name in sorted(names)},
            probe=probe,
            source_digest=self._hash_source_record(job),
        )
        return record.model_dump_json(indent=1).encode()

    def _hash_source_record(self, job: Job) -> str:
        return hash_file(self._store.get_record_path(job.source)) if job.source else ""

    def _get_probe(self, job: Job, attempt: int = 0) -> tuple[Probe, FileDigests]:
        """Probe in a local worker, where a crash is harmless. Later attempts use a new one."""
        if (key := (job.task_spec.fingerprint, job.constraints, attempt)) not in self._probes:
            self._probes[key] = {}, {}
            with contextlib.suppress(BrokenExecutor), contextlib.ExitStack() as stack:
                executor = self._pool.executor
                if attempt or not self._pool.is_local:
                    executor = stack.enter_context(ProcessExecutor(1))
                result = submit_call(executor, probe_task, job.task_spec, job.constraints).result()
                if not isinstance(result, Failure):
                    self._probes[key] = result.value, result.trace.recent_files
        return self._probes[key]


def _relocate_path(path: str, old_search_path: list[str]) -> str:
    """Follow a file whose `sys.path` entry has moved, as in a copied project or on a cluster."""
    search_path = list_search_path()
    old_roots = [root for root in old_search_path if Path(path).is_relative_to(root)]
    if old_roots and (old_root := max(old_roots, key=len)) not in search_path:
        candidates = (Path(root, Path(path).relative_to(old_root)) for root in search_path)
        return str(next(filter(Path.exists, candidates), path))
    return path


def _hash_distribution(name: str) -> str:
    """Include the installer's checksums, since a reinstall may keep the version number."""
    try:
        distribution = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError, ValueError:
        return ""
    checksums = distribution.read_text("RECORD") or ""
    return f"{distribution.version} {hashlib.sha256(checksums.encode()).hexdigest()}"
