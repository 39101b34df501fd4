"""Finding a log's header, and resolving its titles to the schema's features and the action."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple, TextIO

from coachable.errors import CoachableError
from coachable.knowledge.logs.mapping_schema import MappingSchema
from coachable.knowledge.logs.rows import MAX_CELL_LENGTH, iterate_rows
from coachable.knowledge.mapping.file import format_names
from coachable.rules.schema import Schema

_DELIMITERS = ",;\t| "
_MAX_HEADER_LINE = 100
_ACTION_TITLES = ("action", "actions", "act")
_OBSERVATION_TITLES = ("obs", "observation", "observations", "state", "states")
MASK_TITLE = "action_mask"
RESERVED_TITLES = "episode", "reward", "terminated", "truncated"
"""In a log with outcomes, no feature has one of these titles."""
_OUTCOME_ALIASES = {
    "episode": ("episode", "episodeid", "episodeindex"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminal", "terminals", "termination", "terminations"),
    "truncated": ("truncated", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones"),
    MASK_TITLE: ("actionmask", "actionmasks"),
}
_INDEXED_TITLE = re.compile(r"(?:obs|observation|state)(\d{1,6})")
_ELEMENT_NAME = re.compile(r"(.+)\[(\d{1,6})\]")


class ArrayColumn(NamedTuple):
    """A column with several features in each cell."""

    feature_by_element: dict[int, int]
    length: int | None
    """None if the schema names only some of the elements."""


class Header(NamedTuple):
    line_number: int
    delimiter: str
    is_indented: bool
    titles: list[str]
    feature_by_column: dict[int, int]
    array_by_column: dict[int, ArrayColumn]
    action_columns: list[int]
    outcome_by_column: dict[int, str]

    @property
    def used_columns(self) -> list[int]:
        features = *self.feature_by_column, *self.array_by_column
        return [*features, *self.action_columns, *self.outcome_by_column]

    @property
    def features(self) -> list[int]:
        """The features of the scalar columns, then those of the array columns."""
        elements = [*array.feature_by_element.values() for array in self.array_by_column.values()]
        return [*self.feature_by_column.values(), *elements]


def find_header(file: TextIO, schema: Schema, *, has_outcomes: bool = False) -> Header:
    """Return the row and delimiter that give the largest number of recognized columns."""
    head = file.read(MAX_CELL_LENGTH // 2).split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]
    # `numpy.savetxt` writes its header as a comment.
    lines = [line.removeprefix("# ") + "\n" for line in head]
    resolver = _TitleResolver(schema, has_outcomes)
    candidates = (
        Header(number, delimiter, lines[number - 1][:1] == " ", titles, *resolver.resolve(titles))
        for delimiter in _DELIMITERS
        for number, titles in iterate_rows(lines, delimiter, is_strict=False)
        # Splitting `next obs, action` at its spaces would give a column `obs`.
        if delimiter != " " or not any(title.endswith((",", ";", "|")) for title in titles)
    )
    header = max(candidates, key=lambda candidate: len(candidate.used_columns), default=None)
    expected = f"'action' and the features ({format_names(schema.features)})"
    expected += ", or obs[0], obs[1], …, or one column 'obs'" if resolver.has_indices else ""
    if header is None or not header.used_columns:
        raise CoachableError(f"no header found; expected a row with {expected}")
    location = f"row {header.line_number}"
    if not header.action_columns:
        raise CoachableError(f"{location}: no column is named 'action'")
    if not header.features:
        raise CoachableError(
            f"{location}: no column is named after a feature; expected {expected}; for a log of "
            "another task, give that task, or a mapping with the column titles as keys"
        )
    names = [schema.features[index] for index in header.features]
    others = [*["action"] * len(header.action_columns), *header.outcome_by_column.values()]
    for name, count in (*Counter(names).items(), *Counter(others).items()):
        if count > 1:
            raise CoachableError(f"{location}: duplicate columns for '{name}'; keep one")
    parsed = (resolver.parse_index(normalize_title(title)) for title in header.titles)
    indices = [index for index in parsed if index is not None]
    if resolver.has_indices and indices and max(indices) >= len(schema.features):
        raise CoachableError(
            f"{location}: columns are numbered {min(indices)} to {max(indices)}, but the task's "
            f"features are obs[0] to obs[{len(schema.features) - 1}]"
        )
    return header


class _TitleResolver:
    """Resolves column titles: `Pole angle` is `poleAngle`, and `obs_2` is `obs[2]`."""

    def __init__(self, schema: Schema, has_outcomes: bool) -> None:
        self._schema = schema
        aliases = _OUTCOME_ALIASES if has_outcomes else {}
        self._outcome_by_title = {title: key for key in aliases for title in aliases[key]}
        self.has_indices = not (isinstance(schema, MappingSchema) and schema.feature_keys)
        self._feature_by_title: dict[str, int | None] = {}
        arrays: dict[str, dict[int, int]] = defaultdict(dict)
        for index, name in enumerate(schema.features):
            title = normalize_title(name)
            self._feature_by_title[title] = None if title in self._feature_by_title else index
            if match := _ELEMENT_NAME.fullmatch(name):
                arrays[normalize_title(match[1])][int(match[2])] = index
        indices = dict(enumerate(range(len(schema.features))))
        observation = indices if self.has_indices else arrays["obs"]
        self._array_by_title = {
            title: ArrayColumn(elements, max(elements) + 1 if self.has_indices else None)
            for title, elements in (
                dict.fromkeys(_OBSERVATION_TITLES, observation) | arrays
            ).items()
            if elements
        }

    def resolve(
        self, titles: list[str]
    ) -> tuple[dict[int, int], dict[int, ArrayColumn], list[int], dict[int, str]]:
        features, arrays, actions, outcomes = {}, {}, [], {}
        for column, title in enumerate(titles):
            normalized = normalize_title(title)
            outcome = self._outcome_by_title.get(normalized.removeprefix("is"))
            if outcome and normalized in RESERVED_TITLES:
                outcomes[column] = outcome
            elif (index := self._find_feature(title, normalized)) is not None:
                features[column] = index
            elif normalized in self._array_by_title:
                arrays[column] = self._array_by_title[normalized]
            elif normalized in _ACTION_TITLES:
                actions.append(column)
            elif outcome:
                outcomes[column] = outcome
        # Beside columns of single features, one such as `state` may hold anything.
        logged = set(features.values())
        for column, array in list(arrays.items()):
            if not logged.isdisjoint(array.feature_by_element.values()):
                del arrays[column]
            elif array.length == 1:
                features[column] = arrays.pop(column).feature_by_element[0]
        return features, arrays, actions, outcomes

    def parse_index(self, normalized_title: str) -> int | None:
        """Return 2 for a title such as `state2`, unless a feature has that name."""
        match = _INDEXED_TITLE.fullmatch(normalized_title)
        return int(match[1]) if match and normalized_title not in self._feature_by_title else None

    def _find_feature(self, title: str, normalized: str) -> int | None:
        if (index := self._schema.find_feature(title)) is not None:
            return index
        if (index := self.parse_index(normalized)) is not None:
            return self._schema.find_feature(f"obs[{index}]")
        return self._feature_by_title.get(normalized) if normalized else None


def normalize_title(title: str) -> str:
    """Drop case and punctuation, except in a next state (`obs'`, `obs+1`) or between indices."""
    text = re.sub(r"^'(.*)'$", r"\1", title.casefold())
    text = re.sub(r"(?<=\d)[\W_]+(?=\d)", "+", text)
    return re.sub(r"[^\w'′’+]|_", "", text)
