"""Source locations, and errors that point to them."""

import unicodedata
from typing import Any, NamedTuple

from coachable.errors import CoachableError

_CONTEXT_WIDTH = 70  # Characters shown on each side of the caret.


class SourceLocation(NamedTuple):
    source: str
    lines: tuple[str, ...]
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source

    @property
    def line_text(self) -> str:
        return self.lines[self.line - 1]

    def locate_token(self, token: Any) -> SourceLocation:
        return SourceLocation(self.source, self.lines, token.line, token.column)

    def build_error(self, message: str) -> CoachableError:
        """Return `file:line:column: message`, followed by the line and a caret under the column."""
        if not self.line:
            return CoachableError(message)
        line = "".join(char if char.isprintable() else " " for char in self.line_text)
        start = max(self.column - 1 - _CONTEXT_WIDTH, 0)
        indent = " " * sum(map(_get_display_width, line[start : self.column - 1]))
        excerpt = line[start : self.column + _CONTEXT_WIDTH].rstrip()
        return CoachableError(f"{self}:{self.column}: {message}\n    {excerpt}\n    {indent}^")


UNKNOWN_LOCATION = SourceLocation("<advice>", (), 0, 0)
"""The location of a node that was built by code, not parsed."""


def _get_display_width(character: str) -> int:
    if unicodedata.category(character) == "Mn":
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
