"""A rule's identity and text."""

import hashlib
from typing import NamedTuple

from coachable.rules.syntax import Statement

_MAX_EARLIER_BRANCHES_SHOWN = 3


class Rule(NamedTuple):
    """One branch of an IF statement, an ALWAYS statement, or a function."""

    key: str
    """Unique within a guide. It depends on the rule's content, not on its position."""
    text: str
    location: str
    margin: float | None
    """The largest BY margin in the rule."""
    is_soft: bool = True
    """Whether it has a consequence other than FORBID."""
    is_hard: bool = False
    """Whether it has a FORBID."""


def compute_digest(*values: object) -> str:
    return hashlib.sha256("\n".join(map(str, values)).encode(errors="replace")).hexdigest()[:16]


def format_branch(statement: Statement, index: int) -> str:
    """Format a branch after the earlier branches' conditions: `IF x > 0 … ELSE PREFER 0`."""
    if index == 0:
        return str(Statement(statement.branches[:1]))
    shown = statement.branches[max(index - _MAX_EARLIER_BRANCHES_SHOWN, 0) : index]
    prefixes = ["…"] * (index > len(shown)) + [f"IF {branch.condition} …" for branch in shown]
    return " ELSE ".join([*prefixes, str(statement.branches[index])])


def abbreviate_rule(text: str) -> str:
    """Remove the earlier branches from a rule's text, for a list that already shows them."""
    _, separator, last_branch = text.rpartition("… ELSE ")
    return f"ELSE {last_branch}" if separator else last_branch
