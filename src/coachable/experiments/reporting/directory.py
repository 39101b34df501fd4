"""The files of a report in the output directory, none of which replaces a user's file."""

import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from coachable.experiments.design import Design
from coachable.experiments.jobs import Files, RenderJob, slugify
from coachable.experiments.reporting.exports import JSON_FILE, TABLE_NAMES
from coachable.experiments.results import REPORT_FILE
from coachable.storage.outputs import OutputDirectory

_logger = logging.getLogger(__name__)


class _PreviousReport(BaseModel):
    format: int
    files: list[str]


class ReportDirectory:
    """Claims the report's files on construction, so that a conflict is raised before any run."""

    def __init__(
        self, path: Path, design: Design, extra_names: Sequence[str], *, overwrite: bool
    ) -> None:
        self._outputs = OutputDirectory(path)
        try:
            previous = _PreviousReport.model_validate_json((path / JSON_FILE).read_bytes())
        except FileNotFoundError, ValidationError:
            previous = _PreviousReport(format=0, files=[])
        existing_names = {file.name for file in path.iterdir()}
        self._previous_names = existing_names & {*previous.files, REPORT_FILE, JSON_FILE}
        self._legacy_names = self._previous_names if previous.format == 1 else set()
        stems = assign_figure_stems(design).values()
        names = [REPORT_FILE, JSON_FILE, RenderJob.artifact_name, *extra_names]
        names += [f"{name}.csv" for name in TABLE_NAMES]
        names += [f"{stem}.{suffix}" for stem in stems for suffix in ("png", "svg")]
        claims = {name: None for name in names if name not in self._legacy_names}
        self._outputs.claim_files(claims, overwrite=overwrite)

    def write_files(self, files: Files) -> None:
        """Write the report, and delete the unedited files that only the previous one had."""
        path = self._outputs.path
        if self._legacy_names:
            self._archive_legacy_report()
        for name in self._outputs.write_files(files):
            _logger.warning("warning: %s was edited, so it was not updated", path / name)
        for name in self._previous_names:
            self._outputs.delete_obsolete_files(name, files)

    def _archive_legacy_report(self) -> None:
        """Format 1 has no checksums to show which files were edited, so all of them are kept."""
        path = self._outputs.path
        candidates = (path / f"previous-report-{number}" for number in itertools.count(1))
        archive = next(candidate for candidate in candidates if not candidate.exists())
        archive.mkdir()
        for name in self._legacy_names:
            (path / name).rename(archive / name)
        _logger.info("The report of the previous release is now in %s.", archive)


def assign_figure_stems(design: Design) -> dict[str, str]:
    """Return a distinct file name, without a suffix, for each figure title."""
    stems: dict[str, str] = {}
    for title in design.figures:
        stem = slugify(title) or "curves"
        while stem in stems.values():
            stem += "-again"
        stems[title] = stem
    return stems
