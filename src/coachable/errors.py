"""Errors that a user can fix, and the hints that go with them."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

_MAX_NAME_LENGTH = 200


class CoachableError(ValueError):
    """Bad input. The command line prints the message alone and exits with status 2."""


class InapplicableMethodError(CoachableError):
    """A transfer method cannot be used for these two tasks, although another method may be."""


@contextlib.contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Put `location`, unless it is empty, before the message of a `CoachableError`."""
    try:
        yield
    except CoachableError as error:
        raise CoachableError(f"{location}: {error}" if location else str(error)) from None


def escape_control_characters(text: str) -> str:
    """Escape them, so that text from a file cannot control the terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the valid name that is most similar to `name`, ignoring letter case."""
    by_folded_name = {candidate.casefold(): candidate for candidate in valid_names}
    matches = difflib.get_close_matches(name.casefold(), by_folded_name, n=1, cutoff=0)
    return by_folded_name[matches[0]] if matches else None


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return a message such as `unknown action 'hodl'; did you mean 'hold'?`"""
    name = name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…"
    suggestion = find_closest_name(name, valid_names)
    hint = "" if suggestion is None else f"; did you mean '{suggestion}'?"
    return f"unknown {kind} '{name}'{hint}"
