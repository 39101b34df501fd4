"""The knowledge file format: a header that names the method, then named text sections.

%% coachable model knowledge, format 1
# Comments.
%% rules
IF ...
%% data
eNrtvQ...
"""

import base64
import contextlib
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from coachable.errors import CoachableError, format_unknown_name
from coachable.storage.archive import Snapshot, read_archive, write_archive
from coachable.storage.validation import catch_corruption, locate_corruption

FORMAT_VERSION = 1
MAX_KNOWLEDGE_BYTES = 64_000_000
"""Applies to the file, and to its data section after decompression."""
DATA_SECTION = "data"

_HEADER_PATTERN = re.compile(r"coachable ([\w-]+) knowledge, format (\d{1,9})")
_ARCHIVE_KIND = "knowledge"


@dataclass(frozen=True)
class Document:
    kind: str
    sections: Mapping[str, str]
    """Text by title, padded with leading newlines so that errors give the file's line numbers."""
    text: str
    source: str

    @classmethod
    def parse(cls, text: str, source: str) -> Self | None:
        """Parse `text`, or return None if it does not start with a header, as in plain advice."""
        lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        if not next((line.strip() for line in lines if not _is_comment(line)), "").startswith("%%"):
            return None
        starts = [index for index, line in enumerate(lines) if line.lstrip().startswith("%%")]
        header, *titles = (_parse_title(lines[index]) for index in starts)
        if not (match := _HEADER_PATTERN.fullmatch(header)):
            message = f"expected a header like '{_format_header('model')}', got {header!r:.80}"
            raise CoachableError(f"{source}:{starts[0] + 1}: {message}")
        if int(match[2]) > FORMAT_VERSION:
            raise CoachableError(f"{source} has format {match[2]}; upgrade coachable to open it")
        if sum(starts) > MAX_KNOWLEDGE_BYTES:  # The total size of the sections' padding.
            raise CoachableError(f"{source} has too many sections for its length: {len(titles):,}")
        ends = [*starts[1:], len(lines)]
        for index in range(starts[0] + 1, ends[0]):
            if not _is_comment(lines[index]):
                raise CoachableError(f"{source}:{index + 1}: expected a %% section title first")
        sections: dict[str, str] = {}
        for title, start, end in zip(titles, starts[1:], ends[1:], strict=True):
            if title in sections:
                raise CoachableError(f"{source}:{start + 1}: duplicate section '{title}'")
            sections[title] = "\n" * (start + 1) + "\n".join(lines[start + 1 : end])
        return cls(match[1], sections, text, source)

    @classmethod
    def compose(
        cls,
        kind: str,
        comments: Iterable[str],
        sections: Mapping[str, str],
        data: Snapshot | None = None,
    ) -> Self:
        """Build a document, with `data` encoded as its last section."""
        if data is not None:
            sections = {**sections, DATA_SECTION: _encode_data(data)}
        lines = [_format_header(kind), *map(format_comment, comments)]
        lines += [f"\n%% {title}\n{body.strip()}" for title, body in sections.items()]
        text = "\n".join(lines) + "\n"
        if len(text.encode()) > MAX_KNOWLEDGE_BYTES:
            raise _build_size_error("the knowledge")
        document = cls.parse(text, "<knowledge>")
        assert document is not None
        return document

    def validate_sections(self, *expected_titles: str) -> None:
        for title in self.sections:
            if title not in expected_titles:
                message = format_unknown_name("section", title, expected_titles)
                raise CoachableError(f"{self.source}: {message}")
        for title in expected_titles:
            if title not in self.sections:
                raise CoachableError(f"{self.source} is truncated: '%% {title}' is missing")

    @contextlib.contextmanager
    def open_data(self) -> Iterator[Snapshot]:
        """Yield the decoded data section, and report any failure in the block as corruption."""
        data = self.decode_data()
        with locate_corruption(self._data_location), catch_corruption():
            yield data

    def rewrite_sections(self, transform: Callable[[str, str], str]) -> str:
        """Return the text with `transform(title, body)` applied, and data in the current format."""
        text, *parts = re.split(r"(?m)^([ \t]*%%.*\n)", self.text.removeprefix("\ufeff"))
        for line, body in itertools.batched(parts, 2, strict=True):
            title = _parse_title(line)
            is_data = title == DATA_SECTION
            text += line + (_encode_data(self.decode_data()) if is_data else transform(title, body))
        return text

    def read_data_version(self) -> int:
        with zipfile.ZipFile(self._decompress_data()) as archive:
            return int(json.loads(archive.read("index.json"))["format"])

    def decode_data(self) -> Snapshot:
        return read_archive(self._decompress_data(), _ARCHIVE_KIND, name=self.source)

    def _decompress_data(self) -> io.BytesIO:
        lines = self.sections[DATA_SECTION].split("\n")
        decompressor = zlib.decompressobj()
        corrupt = CoachableError(f"{self._data_location} is corrupt")
        try:
            compressed = base64.b64decode("".join(line for line in lines if not _is_comment(line)))
            archive = decompressor.decompress(compressed, MAX_KNOWLEDGE_BYTES)
        except (ValueError, zlib.error) as error:
            raise corrupt from error
        if not decompressor.eof:
            raise _build_size_error(self.source) if decompressor.unconsumed_tail else corrupt
        return io.BytesIO(archive)

    @property
    def _data_location(self) -> str:
        return f"{self.source}: section '%% {DATA_SECTION}'"


def format_comment(text: str) -> str:
    """Format `text` as comment lines, which are valid in both advice and TOML."""
    lines = ("".join(filter(str.isprintable, line)) for line in text.splitlines() or [""])
    return "\n".join(f"# {line}".rstrip() for line in lines)


def _format_header(kind: str) -> str:
    return f"%% coachable {kind} knowledge, format {FORMAT_VERSION}"


def _encode_data(data: Snapshot) -> str:
    archive = io.BytesIO()
    write_archive(archive, _ARCHIVE_KIND, data)
    if len(archive.getvalue()) >= MAX_KNOWLEDGE_BYTES:
        raise _build_size_error("the knowledge")
    # Compression removes the base64 overhead of nested knowledge, which a chain would compound.
    return base64.encodebytes(zlib.compress(archive.getvalue())).decode()


def _build_size_error(subject: str) -> CoachableError:
    return CoachableError(f"{subject} is over the limit of {MAX_KNOWLEDGE_BYTES:,} bytes")


def _parse_title(line: str) -> str:
    return " ".join(line.partition("#")[0].strip().removeprefix("%%").lower().split())


def _is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")
