"""A run directory. `model.zip` holds the whole run; the other files are readable extracts."""

import contextlib
import functools
import importlib.metadata
import io
import json
import logging
import math
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from coachable.envs.episode_log import EpisodeLog, History
from coachable.errors import CoachableError
from coachable.storage.archive import Snapshot, load_archive, read_archive, save_archive
from coachable.storage.files import lock_directory
from coachable.storage.migrations import FORMAT_VERSION
from coachable.storage.outputs import OutputDirectory
from coachable.storage.validation import catch_corruption, locate_corruption
from coachable.version import __version__
lazy from coachable.runs.curves import draw_learning_curve

_ARCHIVE_KIND = "run"
_MODEL, _SUMMARY, _EPISODES, _CURVE = "model.zip", "run.json", "episodes.csv", "curve.png"
_LIBRARIES = ("numpy", "scipy", "numba", "gymnasium", "highspy")


_logger = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._skipped_files: set[str] = set()

    @functools.cached_property
    def _outputs(self) -> OutputDirectory:
        """Read on first use, when the caller holds the lock."""
        return OutputDirectory(self.path)

    @property
    def has_run(self) -> bool:
        return (self.path / _MODEL).exists()

    @property
    def file_signature(self) -> object:
        """Changes whenever the run is written."""
        status = (self.path / _MODEL).stat() if self.has_run else None
        return status and (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)

    def require_no_run(self, remedy: str) -> None:
        if any((self.path / name).exists() for name in (_MODEL, _SUMMARY, _EPISODES, _CURVE)):
            raise CoachableError(f"{self.path} already holds a run: {remedy}")

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return lock_directory(self.path)

    @contextlib.contextmanager
    def open_snapshot(self) -> Iterator[Snapshot]:
        """Yield the stored snapshot. Corruption that the block finds is reported with the path."""
        if not self.has_run:
            raise CoachableError(f"{self.path} holds no run: it has no {_MODEL}")
        with locate_corruption(str(self.path / _MODEL)):
            yield load_archive(self.path / _MODEL, _ARCHIVE_KIND)

    def claim_files(self, snapshot: Snapshot, *, overwrite: bool) -> None:
        """Before `write`: raise if it would replace the user's files, unless `overwrite`."""
        if self.has_run and not self._outputs.has_manifest:
            self._adopt_unedited_files()
        files = _build_text_files(snapshot)
        self._outputs.claim_files({**files, _CURVE: None}, overwrite=overwrite)

    def write(self, snapshot: Snapshot) -> None:
        """Store an agent's snapshot. The model goes first, since the rest derives from it."""
        save_archive(self.path / _MODEL, _ARCHIVE_KIND, snapshot)
        files = _build_text_files(snapshot)
        self._write_files(files)
        self._outputs.delete_obsolete_files("advice/*", files)

    def draw_curve(self, history: History, title: str) -> None:
        self._write_files({_CURVE: draw_learning_curve(history, title)})

    def _write_files(self, files: Mapping[str, bytes]) -> None:
        for name in set(self._outputs.write_files(files)) - self._skipped_files:
            self._skipped_files.add(name)
            _logger.warning("warning: %s was edited, so it is no longer updated", self.path / name)

    def _adopt_unedited_files(self) -> None:
        """Without a manifest, as in format 1, compare each file with what the model implies."""
        with contextlib.suppress(CoachableError), self.open_snapshot() as snapshot:
            with catch_corruption():
                files = _build_text_files(snapshot)
            unedited = [name for name in files if not self._outputs.is_user_file(name, files[name])]
            # These two depend on library versions, so their bytes cannot be compared.
            with contextlib.suppress(LookupError, OSError, TypeError, ValueError):
                versions = dict.fromkeys(("format", "versions"))
                summary = json.loads((self.path / _SUMMARY).read_bytes())
                expected = json.loads(files[_SUMMARY])
                # A migration may have added settings.
                summary["settings"] = expected["settings"] | summary["settings"]
                if summary | versions == expected | versions:
                    unedited.append(_SUMMARY)
            with contextlib.suppress(OSError):
                # An image editor drops the PNG chunk that names the software.
                if b"Software\0Matplotlib" in (self.path / _CURVE).read_bytes():
                    unedited.append(_CURVE)
            self._outputs.adopt_files(unedited)


@contextlib.contextmanager
def open_snapshot_in_files(files: Mapping[str, bytes], directory: str) -> Iterator[Snapshot]:
    """Like `RunDirectory.open_snapshot`, for the files that a worker has been sent."""
    name = f"{directory}/{_MODEL}"
    with locate_corruption(name):
        yield read_archive(io.BytesIO(files.get(_MODEL, b"")), _ARCHIVE_KIND, name=name)


def format_episodes_csv(log: EpisodeLog) -> str:
    rows = zip(log.steps, log.returns, log.successes, strict=True)
    lines = [
        f"{number},{steps},{'' if math.isnan(episode_return) else episode_return},"
        f"{'' if math.isnan(success) else int(success)}\n"
        for number, (steps, episode_return, success) in enumerate(rows, start=1)
    ]
    return "episode,steps,return,success\n" + "".join(lines)


@functools.cache
def get_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"coachable": __version__, "python": platform.python_version(), **libraries}


def _build_text_files(snapshot: Snapshot) -> dict[str, bytes]:
    episode_log = EpisodeLog.restore(snapshot["loop"]["episode_log"])
    copies = _build_advice_copies(snapshot)
    summary = {
        "format": FORMAT_VERSION,
        "task": snapshot["task"]["name"],
        "task_options": snapshot["task"]["options"],
        "learner": snapshot["learner"]["name"],
        "settings": snapshot["learner"]["settings"],
        "seed": snapshot["seed"],
        "advice": list(copies),
        "episodes": episode_log.finished_count,
        "steps": episode_log.total_steps,
        "versions": get_versions(),
    }
    summary_text = json.dumps(summary, indent=2, ensure_ascii=False, default=repr) + "\n"
    texts = {_EPISODES: format_episodes_csv(episode_log), **copies, _SUMMARY: summary_text}
    return {name: text.encode() for name, text in texts.items()}


def _build_advice_copies(snapshot: Snapshot) -> dict[str, str]:
    copies = {}
    for number, entry in enumerate(snapshot["advice"], start=1):
        if "text" in entry:
            name = "-".join(re.findall(r"\w+", Path(entry["source"]).stem))
            copies[f"advice/{number}-{name:.50}.advice"] = entry["text"]
    if snapshot["knowledge"] is not None:
        copies["advice/start.knowledge"] = snapshot["knowledge"]
    return copies
