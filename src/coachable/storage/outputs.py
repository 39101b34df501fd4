"""Writing output files without replacing one that the user wrote or edited."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from coachable.errors import CoachableError
from coachable.storage.files import write_bytes, write_text

MANIFEST_NAME = ".coachable-checksums.json"
_MANIFEST_ADAPTER = TypeAdapter(dict[str, list[str]])


class OutputDirectory:
    """A directory with a manifest of the checksums of the files that coachable wrote in it.

    Names are POSIX paths relative to the directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._checksums = _MANIFEST_ADAPTER.validate_json((path / MANIFEST_NAME).read_bytes())
        except FileNotFoundError, NotADirectoryError, ValidationError:
            self._checksums = {}

    @property
    def has_manifest(self) -> bool:
        return bool(self._checksums)

    def is_user_file(self, name: str, new_data: bytes | None = None) -> bool:
        """Return whether replacing the file with `new_data` would lose anything of the user's."""
        known = [*self._checksums.get(name, []), *map(_hash_bytes, (b"", new_data or b""))]
        return self._hash_file(name) not in (None, *known)

    def claim_files(self, files: Mapping[str, bytes | None], *, overwrite: bool) -> None:
        """Raise if writing these files would replace the user's or, with `overwrite`, allow it.

        Args:
            files: The new contents, or None where they are not known yet.
        """
        conflicts = [name for name, data in files.items() if self.is_user_file(name, data)]
        if conflicts and not overwrite:
            cause = "was edited" if conflicts[0] in self._checksums else "is not a known output"
            raise CoachableError(
                f"{self.path / conflicts[0]} {cause}: "
                "move it, or replace it with --overwrite (overwrite=True in Python)"
            )
        self.adopt_files(conflicts)

    def adopt_files(self, names: Iterable[str]) -> None:
        """Treat the current contents of these files as coachable's, from the next write on."""
        for name in names:
            if checksum := self._hash_file(name):
                self._checksums[name] = [checksum]

    def write_files(self, files: Mapping[str, bytes]) -> list[str]:
        """Write the files, except those that are the user's. Return the names of those."""
        skipped = [name for name, data in files.items() if self.is_user_file(name, data)]
        writable = {name: data for name, data in files.items() if name not in skipped}
        # The manifest goes first and lists both versions, so a crash cannot orphan a file.
        for name, data in writable.items():
            self._checksums[name] = sorted({self._hash_file(name) or "", _hash_bytes(data)} - {""})
        write_text(self.path / MANIFEST_NAME, json.dumps(self._checksums, indent=1))
        for name, data in writable.items():
            write_bytes(self.path / name, data)
        return skipped

    def delete_obsolete_files(self, pattern: str, current_names: Iterable[str]) -> None:
        """Delete coachable's unedited files that match the glob `pattern` and are not current."""
        names = {path.relative_to(self.path).as_posix() for path in self.path.glob(pattern)}
        for name in (names & self._checksums.keys()) - set(current_names):
            if not self.is_user_file(name):
                (self.path / name).unlink(missing_ok=True)

    def _hash_file(self, name: str) -> str | None:
        if not (self.path / name).is_file():
            return None
        with (self.path / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def write_output(path: Path, data: bytes, *, overwrite: bool = False) -> None:
    """Write one file. Replacing a file that the user wrote or edited needs `overwrite`."""
    directory = OutputDirectory(path.parent)
    directory.claim_files({path.name: data}, overwrite=overwrite)
    directory.write_files({path.name: data})


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
