"""Results go to standard output, and progress to standard error. Users' text is never markup."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from coachable.errors import escape_control_characters

_UNLIMITED_WIDTH = 100_000


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


results = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
notes = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notes.print(record.getMessage(), style="dim")


def configure_logging() -> None:
    """Print the library's log on standard error."""
    logger = logging.getLogger("coachable")
    logger.setLevel(logging.INFO)
    logger.handlers = [_ConsoleHandler()]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if results.is_terminal:
        results.print(table, soft_wrap=False)
        return
    # A file has no width to fit, and whole lines are easier to search.
    for line in results.render_lines(
        table, results.options.update_width(_UNLIMITED_WIDTH), pad=False
    ):
        results.print("".join(segment.text for segment in line).rstrip())


@contextlib.contextmanager
def show_progress_bar(label: str) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that takes the completed fraction and a status text."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        TimeElapsedColumn(Column(no_wrap=True)),
        console=notes,
        redirect_stdout=False,
    ) as progress:
        bar = progress.add_task(label, total=1.0, status="")
        yield lambda fraction, status: progress.update(bar, completed=fraction, status=status)
