"""Reading users' text files, and writing ours atomically."""

import contextlib
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from coachable.errors import CoachableError

MAX_TEXT_BYTES = 4_000_000
_TEMPORARY_PREFIX = ".coachable-partial-"
_LOCK_NAME = ".coachable.lock"


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    """Return the text of a UTF-8 file, with or without a byte-order mark."""
    try:
        # A pipe or a device has no size to check beforehand.
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise CoachableError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    if len(data) > limit:
        raise CoachableError(f"{path} is over the limit of {limit:,} bytes")
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise CoachableError(f"{path} is not UTF-8 text; save it as UTF-8") from error


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # A full disk names no file, and other errors name the temporary one.
        if error.errno:
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude other writers from `directory`, and delete a killed one's temporary files."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_NAME, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CoachableError(f"another command is writing to {directory}") from None
    try:
        for temporary_path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
            temporary_path.unlink()
        yield
    finally:
        lock.release()
