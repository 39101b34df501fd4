"""Refined advice as text, in which all that did not change stays as the user wrote it."""

import itertools
import re
from collections.abc import Iterator

from coachable.rules.locations import SourceLocation
from coachable.rules.names import ASCII_SYMBOL_TABLE
from coachable.rules.syntax import Advice, Statement

_QUOTED_OR_COMMENT = re.compile(r""""[^"\n]+"|'[^'\n]+'|`[^`\n]+`|(#.*)""")


def format_revision(original: Advice, refined: Advice) -> str:
    """Rewrite the lines of `original` whose LETs or branches differ in `refined`.

    An item is the same one if it has the same source location. Comments always stay.
    """
    lines = re.split(r"\r\n?|\n", original.text.removeprefix("\ufeff").rstrip())
    first_lines = _find_first_lines(original)
    old, new = (_group_items(advice, first_lines) for advice in (original, refined))
    starts = sorted(old)
    output = lines[: starts[0]] if starts else [*filter(None, lines)]
    for start, stop in itertools.pairwise([*starts, len(lines)]):
        output += _replace_code(lines[start:stop], old[start], new.get(start, []))
    return "\n".join([*output, *new.get(-1, ())]).strip("\n") + "\n"


def _find_first_lines(advice: Advice) -> dict[SourceLocation, int]:
    """Return the index of each item's first line. Items that share a line get the same one."""
    branches = [*statement.branches for statement in advice.statements]
    starts = {x.location: (x.location.line - 1, x.location.column - 1) for x in branches}
    starts |= {let.name.location: _find_let(let.name.location) for let in advice.definitions}
    first_lines, first_line = dict[SourceLocation, int](), 0
    for location, (line, column) in sorted(starts.items(), key=lambda item: item[1]):
        first_line = (
            first_line if location.lines[line][:column].strip("; \t") and first_lines else line
        )
        first_lines[location] = first_line
    return first_lines


def _group_items(advice: Advice, first_lines: dict[SourceLocation, int]) -> dict[int, list[str]]:
    """Return each item's text by its first line. A new branch joins its neighbor, or else -1."""
    items = [(first_lines[let.name.location], str(let)) for let in advice.definitions]
    groups: dict[int, list[str]] = {}
    for statement in advice.statements:
        lines = [first_lines.get(branch.location) for branch in statement.branches]
        line = next((known for known in lines if known is not None), -1)
        for known, text in zip(lines, _format_branches(statement), strict=True):
            line = line if known is None else known
            groups.setdefault(line, []).append(text)
    # A LET must not come between a branch and its ELSE.
    for line, text in reversed(items):
        texts = groups.setdefault(line, [])
        texts.insert(sum(1 for _ in itertools.takewhile(_is_else, texts)), text)
    return groups


def _is_else(text: str) -> bool:
    return text.startswith("ELSE ")


def _format_branches(statement: Statement) -> Iterator[str]:
    yield str(Statement(statement.branches[:1]))
    yield from (f"ELSE {branch}" for branch in statement.branches[1:])


def _find_let(name: SourceLocation) -> tuple[int, int]:
    """Return the indices of the line and column of the LET before a definition's name."""
    lines = [*name.lines[: name.line - 1], name.line_text[: name.column - 1]]
    codes = (_split_comment(line)[0].rstrip() for line in reversed(lines))
    distance, code = next(item for item in enumerate(codes) if item[1])
    return name.line - 1 - distance, len(code) - len("LET")


def _replace_code(lines: list[str], old: list[str], new: list[str]) -> list[str]:
    """Comments and blank lines after the old code belong to the next item, so they stay after."""
    parts = list(map(_split_comment, lines))
    code_count = max(index + 1 for index, (text, _) in enumerate(parts) if text.strip())
    if new[: len(old)] == old:
        return [*lines[:code_count], *new[len(old) :], *lines[code_count:]]
    comments = [comment for _, comment in parts[:code_count] if comment]
    return [*comments, *new, *lines[code_count:]]


def _split_comment(line: str) -> tuple[str, str]:
    matches = _QUOTED_OR_COMMENT.finditer(line.translate(ASCII_SYMBOL_TABLE))
    start = next((match.start() for match in matches if match[1]), len(line))
    return line[:start], line[start:]
