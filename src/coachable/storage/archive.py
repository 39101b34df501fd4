"""Stored state: a zip file of JSON and plain `.npy` arrays. Opening one executes nothing."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from coachable.errors import CoachableError
from coachable.storage.files import write_atomically
from coachable.storage.migrations import FORMAT_VERSION, migrate_snapshot
from coachable.storage.validation import MALFORMED_DATA_ERRORS

type Snapshot = dict[str, Any]
"""Nested dicts and lists of JSON values and NumPy arrays."""

MAX_INFLATED_BYTES = 64_000_000
"""The limit for a compressed archive. Ours are uncompressed, and may have any size."""
_INDEX_FILE = "index.json"
_ARRAY_KEY = "$array"
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, *MALFORMED_DATA_ERRORS)


def save_archive(path: Path, kind: str, snapshot: Snapshot) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_archive(file, kind, snapshot)


def load_archive(path: Path, kind: str) -> Snapshot:
    try:
        with path.open("rb") as file:
            return read_archive(file, kind, name=str(path))
    except OSError as error:
        raise CoachableError(f"cannot read {path}: {error.strerror}") from error


def write_archive(file: BinaryIO, kind: str, snapshot: Snapshot) -> None:
    """Write `snapshot` as a file of the given `kind`. Equal snapshots give equal bytes."""
    arrays: dict[str, np.ndarray] = {}

    def encode_array(value: np.ndarray | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"{len(arrays)}.npy"
        arrays[name] = value
        return {_ARRAY_KEY: name}

    index = {"kind": kind, "format": FORMAT_VERSION, "contents": snapshot}
    text = json.dumps(index, default=encode_array, indent=1)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX_FILE), text)
        # json's encoder is a reference cycle, so whatever stays in `arrays` outlives this call.
        for name in list(arrays):
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, arrays.pop(name), allow_pickle=False)


def read_archive(file: BinaryIO, kind: str, *, name: str) -> Snapshot:
    """Return the snapshot in `file`, migrated to the current format. Errors cite `name`."""
    try:
        with zipfile.ZipFile(file) as archive:
            # Each member is read once, so this bounds the memory that a small file can request.
            unread = {member.filename: member for member in archive.infolist()}
            inflated_bytes = sum(member.file_size for member in unread.values())
            if inflated_bytes > max(file.seek(0, os.SEEK_END), MAX_INFLATED_BYTES):
                raise ValueError(f"it unpacks to over the limit of {MAX_INFLATED_BYTES:,} bytes")

            def decode_array(value: dict[str, Any]) -> Any:
                if _ARRAY_KEY not in value:
                    return value
                with archive.open(unread.pop(value[_ARRAY_KEY])) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            index = json.loads(archive.read(_INDEX_FILE), object_hook=decode_array)
        stored_kind, version = index["kind"], int(index["format"])
        snapshot = migrate_snapshot(dict(index["contents"]), version)
    except _READ_ERRORS as error:
        raise CoachableError(f"{name} is corrupt, or is not a {kind} file: {error}") from error
    if stored_kind != kind:
        raise CoachableError(f"{name}: expected a '{kind}' archive, got '{stored_kind}'")
    if version > FORMAT_VERSION:
        raise CoachableError(f"{name} has format {version}; upgrade coachable to open it")
    return snapshot
