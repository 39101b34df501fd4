"""The message for an unknown action. The most similar name is often that of its opposite."""

from collections.abc import Iterable, Sequence

from coachable.errors import format_unknown_name
from coachable.rules.names import Term, normalize_name_loosely

_MAX_LISTED_ACTIONS = 12


def format_unknown_action(name: str, candidates: Iterable[str], actions: Sequence[str]) -> str:
    """Suggest the one candidate that `name` misspells or abbreviates, or else list `actions`."""
    candidates = list(candidates)
    for is_match in (_is_typo, _is_abbreviation):
        if len(matches := [text for text in candidates if is_match(name, text)]) == 1:
            return format_unknown_name("action", name, matches)
    names = [*actions[:_MAX_LISTED_ACTIONS], *["…"] * (len(actions) > _MAX_LISTED_ACTIONS)]
    return f"{format_unknown_name('action', name, ())}; the task's actions are {', '.join(names)}"


def _is_typo(name: str, candidate: str) -> bool:
    """Whether one letter is missing, extra or swapped. A changed one turns `hire` into `fire`."""
    first, second = map(normalize_name_loosely, (name, candidate))
    for _ in range(2):  # Remove the common prefix, then the common suffix.
        pairs = enumerate(zip(first, second, strict=False))
        length = next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
        first, second = first[length:][::-1], second[length:][::-1]
    is_one_edit = len(first + second) == 1 or (len(first) == 2 and first == second[::-1])
    return is_one_edit and (first + second).isalpha()


def _is_abbreviation(name: str, candidate: str) -> bool:
    """Whether `name` is the argument alone, or has its arguments cut short."""
    short, full = (Term.parse(normalize_name_loosely(text)) for text in (name, candidate))
    if short.predicate != full.predicate:
        return not short.arguments and short.predicate in full.arguments
    return all(map(str.startswith, full.arguments, short.arguments, strict=False))
