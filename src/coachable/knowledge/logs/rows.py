"""Streaming the rows of a CSV file. An array or a name such as `pass(a0, a1)` is one cell."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from coachable.errors import CoachableError, prefix_errors

type Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""

MAX_LOG_BYTES = 100_000_000
MAX_CELL_LENGTH = 1_000_000

_OPENING_BRACKET = re.compile(r"[\[({]")
_BRACKETED_PREFIX = re.compile(r"[\w. ]*[\[({]")


@contextlib.contextmanager
def open_log(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file, and put its path before the message of any error in the block."""
    # The limit is global to the process, and its default is too low for a wide observation.
    previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise CoachableError(f"{path} is over the limit of {MAX_LOG_BYTES:,} bytes")
        with path.open(encoding="utf-8-sig") as file, prefix_errors(str(path)):
            yield file
    except OSError as error:
        raise CoachableError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise CoachableError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    finally:
        csv.field_size_limit(previous_limit)


def iterate_rows(
    lines: Iterable[str], delimiter: str, first_line: int = 1, *, is_strict: bool = True
) -> Iterator[Row]:
    """Yield the non-empty rows from `first_line` on. If `is_strict`, a stray quote is an error."""
    lines = _join_wrapped_arrays(itertools.islice(lines, first_line - 1, None))
    if delimiter == " ":
        lines = map(str.strip, lines)  # A trailing space would count as a cell.
    else:
        padded_quote = re.compile(rf'" +(?=[{delimiter}]|$)')  # Strict mode rejects the padding.
        lines = (padded_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=is_strict)
    line_number = first_line
    try:
        for cells in reader:
            if text := "".join(cells).strip():
                if _OPENING_BRACKET.search(text):
                    cells = _join_bracketed_cells(cells, delimiter)
                yield line_number, list(map(str.strip, cells))
            line_number = first_line + reader.line_num
    except csv.Error as error:
        raise CoachableError(f"row {line_number}: {error}; check for an unclosed quote") from None


def _join_wrapped_arrays(lines: Iterable[str]) -> Iterator[str]:
    """Join the indented lines of an array that NumPy wrapped. Empty lines keep the line count."""
    parts: list[str] = []
    depth = 0
    for line in itertools.chain(lines, [""]):
        if parts and (depth <= 0 or not line[:1].isspace()):
            yield from ["".join(parts).replace("\n", " ", len(parts) - 1), *[""] * (len(parts) - 1)]
            parts, depth = [], 0
        if parts or ("[" in line and _count_open_brackets(line) > 0):
            parts.append(line)
            depth += _count_open_brackets(line)
        else:
            yield line


def _join_bracketed_cells(cells: list[str], delimiter: str) -> list[str]:
    """Undo the splits between unquoted brackets. A bracket that is not closed joins nothing."""
    joined: list[str] = []
    start = depth = 0
    for cell in cells:
        if not depth:
            start = len(joined)
        joined.append(cell)
        if depth or _BRACKETED_PREFIX.match(cell):
            depth = max(depth + _count_open_brackets(cell), 0)
            if not depth:
                joined[start:] = [delimiter.join(joined[start:])]
    return joined


def _count_open_brackets(text: str) -> int:
    return sum(map(text.count, "[({")) - sum(map(text.count, "])}"))
