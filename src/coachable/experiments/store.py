"""An experiment's output directory, to which each job's files are added atomically."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from coachable.errors import CoachableError
from coachable.experiments.evaluations import (
    EVALUATIONS_ADAPTER,
    EVALUATIONS_FILE,
    CheckpointEvaluation,
)
from coachable.experiments.jobs import (
    CAPTION_FILE,
    EXPLANATION_FILE,
    Files,
    Job,
    RefineJob,
    RunJob,
    read_directory,
)
from coachable.experiments.scores import Scores
from coachable.runs.explanation import Explanation
from coachable.storage.files import lock_directory, write_bytes
from coachable.storage.outputs import MANIFEST_NAME, OutputDirectory
lazy from coachable.refinement.api import Refinement

_STAGING_DIRECTORY = ".incoming/job"
_RECORD_DIRECTORY = ".dependencies"
# What a job may write besides its artifact.
_RESULT_PATTERNS = (
    *("model.zip", "run.json", "episodes.csv", "advice/[0-9]*-*.advice", "advice/start.knowledge"),
    *(EXPLANATION_FILE, CAPTION_FILE, EVALUATIONS_FILE),
)
_EXPLANATION_ADAPTER = TypeAdapter(Explanation)


class ResultStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._claimed_directories: dict[str, OutputDirectory] = {}

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return lock_directory(self.path)

    def has_result(self, job: Job) -> bool:
        is_outdated = job.directory in self._claimed_directories
        return not is_outdated and self.get_artifact_path(job).exists()

    def get_artifact_path(self, job: Job) -> Path:
        return self.path / job.directory / job.artifact_name

    def get_record_path(self, job: Job) -> Path:
        return self.path / _RECORD_DIRECTORY / f"{job.directory}.json"

    def claim_directory(self, job: Job, *, overwrite: bool) -> None:
        """Mark a result for replacement. Raise if the user has edited it, unless `overwrite`."""
        if (path := self.path / job.directory).exists():
            paths = [*path.glob(pattern) for pattern in (job.artifact_name, *_RESULT_PATTERNS)]
            directory = self._claimed_directories[job.directory] = OutputDirectory(path)
            names = (file.relative_to(path).as_posix() for file in paths)
            directory.claim_files(dict.fromkeys(names), overwrite=overwrite)

    def save_result(self, job: Job, files: Files, record: bytes) -> None:
        """Write the record of dependencies last, since a result without one is outdated."""
        files = {name: data for name, data in files.items() if name != MANIFEST_NAME}
        staging, destination = self.path / _STAGING_DIRECTORY, self.path / job.directory
        self.get_record_path(job).unlink(missing_ok=True)
        directory = self._claimed_directories.pop(job.directory, OutputDirectory(destination))
        if destination.exists():  # It may also hold the user's files.
            directory.claim_files(files, overwrite=False)
            directory.write_files(files)
        else:
            shutil.rmtree(staging, ignore_errors=True)
            OutputDirectory(staging).write_files(files)
            destination.parent.mkdir(exist_ok=True)
            staging.rename(destination)
        write_bytes(self.get_record_path(job), record)

    def read_files(self, job: Job) -> Files:
        return read_directory(self.path / job.directory)

    def load_scores(self, run: RunJob) -> Scores:
        with self._catch_corruption(run) as directory:
            return Scores.load(directory / run.artifact_name)

    def load_explanation(self, job: Job) -> Explanation:
        with self._catch_corruption(job) as directory:
            return _EXPLANATION_ADAPTER.validate_json((directory / EXPLANATION_FILE).read_bytes())

    def load_evaluations(self, run: RunJob) -> list[CheckpointEvaluation]:
        with self._catch_corruption(run) as directory:
            return EVALUATIONS_ADAPTER.validate_json((directory / EVALUATIONS_FILE).read_bytes())

    def load_refinement(self, run: RunJob) -> Refinement | None:
        """Return None unless the run was refined."""
        if not self.has_result(job := RefineJob(run)):
            return None
        with self._catch_corruption(job):
            return TypeAdapter(Refinement).validate_json(self.get_artifact_path(job).read_bytes())

    @contextlib.contextmanager
    def _catch_corruption(self, job: Job) -> Iterator[Path]:
        directory = self.path / job.directory
        try:
            yield directory
        except (FileNotFoundError, TypeError, ValueError) as error:
            raise CoachableError(f"{directory} is corrupt: delete it to recompute it") from error
