"""Generated files that users may edit. A trailing checksum detects their edits."""

import zlib
from pathlib import Path

from coachable.knowledge.document import MAX_KNOWLEDGE_BYTES
from coachable.storage.files import write_text
from coachable.storage.outputs import OutputDirectory

# `has_user_edits` parses this text, so it is part of the file format.
_CHECKSUM_PREFIX = "# While this checksum holds, `coachable transfer` may replace this file: "


def write_generated_file(path: Path, text: str) -> None:
    body = text.rstrip("\n") + "\n\n"
    write_text(path, f"{body}{_CHECKSUM_PREFIX}{_compute_checksum(body.encode())}\n")


def has_user_edits(path: Path) -> bool:
    """Return whether `path` is a non-empty file other than an unmodified generated one."""
    if not OutputDirectory(path.parent).is_user_file(path.name):
        return False
    with path.open("rb") as file:
        contents = file.read(2 * MAX_KNOWLEDGE_BYTES).replace(b"\r\n", b"\n")
    body, _, checksum = contents.rpartition(_CHECKSUM_PREFIX.encode())
    return checksum.strip() != _compute_checksum(body).encode()


def _compute_checksum(body: bytes) -> str:
    return f"{zlib.crc32(body):08x}"
