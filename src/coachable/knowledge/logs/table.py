"""The data rows of a log, each with its cells under the header's titles, or else an error."""

import itertools
import statistics
from collections.abc import Iterator
from typing import TextIO

from coachable.errors import CoachableError
from coachable.knowledge.logs.header import Header
from coachable.knowledge.logs.rows import Row, iterate_rows

_SAMPLE_ROWS = 20


def iterate_data_rows(file: TextIO, header: Header) -> Iterator[Row]:
    """Yield the rows below the header, without comments, repeated headers or an untitled index."""
    file.seek(0)
    rows = _drop_comments(iterate_rows(file, header.delimiter, header.line_number), header)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    if not sample:
        raise CoachableError(f"row {header.line_number} is the header, and no row follows it")
    start, width = _infer_layout([cells for _, cells in sample], header)
    stop = start + len(header.titles)
    # A used cell is never empty, so empty cells after it cannot hide a shift.
    is_last_used = not any(header.titles[max(header.used_columns) + 1 :])
    min_width = start + max(header.used_columns) + 1
    for line_number, cells in itertools.chain(sample, rows):
        if len(cells) == width:
            is_aligned = not any(cells[stop:])
        else:
            is_aligned = is_last_used and len(cells) >= min_width and not any(cells[min_width:])
        if not is_aligned:
            expected = stop if len(cells) == width else width
            message = f"row {line_number} has {len(cells)} cells, expected {expected}"
            if len(cells) > expected and header.delimiter == ",":
                message += "; if its numbers have decimal commas, separate the cells with ';'"
            if len(cells) == expected + 1:
                message += "; if it starts with an index, give that column a title"
            raise CoachableError(message)
        yield line_number, cells[start:] if start else cells


def _drop_comments(rows: Iterator[Row], header: Header) -> Iterator[Row]:
    next(rows)
    is_first_used = 0 in header.used_columns
    for row in rows:
        cells = row[1]
        if cells[0][:2] in ("#", "# "):
            # In an unused column, such a cell may be the start of a data row.
            is_header = cells[1:] == header.titles[1:]
            if is_first_used or is_header or len(cells) != len(header.titles):
                continue
        if cells != header.titles:  # Concatenated logs repeat their header.
            yield row


def _infer_layout(sample: list[list[str]], header: Header) -> tuple[int, int]:
    """Return the index of the cell under the first title, and the cell count of every row."""
    title_count, width = len(header.titles), statistics.mode(map(len, sample))
    # A trailing delimiter is accepted on the header alone, or on all other rows.
    if width < title_count:
        return 0, title_count if any(header.titles[width:]) else width
    # With no decimal point, an extra cell in every row may come from a decimal comma.
    if header.delimiter == "," and not any("." in cell for cells in sample for cell in cells):
        return 0, title_count
    return (1, title_count + 1) if _has_untitled_index(sample, header) else (0, width)


def _has_untitled_index(sample: list[list[str]], header: Header) -> bool:
    """Return whether rows start with a row number that has no header cell, as R writes them."""
    counters = ([str(start + index) for index in range(len(sample))] for start in (0, 1))
    # Under an unused title such as `step`, a counter is no evidence of a missing title.
    if 0 not in header.used_columns or [cells[0] for cells in sample] not in counters:
        return False
    # With spaces, the empty title that pandas writes is an indentation.
    is_title_empty = header.delimiter == " " and header.is_indented
    has_extra_cell = sum(any(cells[len(header.titles) :]) for cells in sample) > len(sample) / 2
    return len(sample) > 2 and (is_title_empty or has_extra_cell)
