"""Parsing a mapping file, and locating errors in it."""

import bisect
import contextlib
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from coachable.errors import CoachableError
from coachable.knowledge.mapping.statistics import CONSTANTS
from coachable.rules.locations import SourceLocation
from coachable.rules.names import ASCII_SYMBOL_TABLE
from coachable.rules.parser import parse_condition, parse_expression
from coachable.rules.syntax import Formula, find_names
from coachable.rules.toml import parse_toml
from coachable.storage.config import ConfigModel, validate_config
from coachable.storage.files import read_text

type MappingLike = str | os.PathLike[str] | Mapping[str, Any]
"""A path, the name of a shipped mapping, or a file's tables as dicts."""
type KeyPath = tuple[str | int, ...]

MAX_REMAPS = 99
_MAX_LISTED_NAMES = 12


class ViewConfig(ConfigModel, coerce_numbers_to_str=True):
    """The top-level tables of a mapping file, or those of one remap."""

    when: str | None = None
    objects: dict[str, str] = Field(default_factory=dict)
    features: dict[str, str] = Field(default_factory=dict)
    actions: dict[str, str | list[str]] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _wrap_single_remap(cls, values: Any) -> Any:
        """Accept `[remap]`, a common typo for `[[remap]]`."""
        if not isinstance(values, Mapping):
            return values
        return {
            key: [value] if str(key).lower() == "remap" and isinstance(value, Mapping) else value
            for key, value in values.items()
        }

    def get_target_actions(self, source_action: str) -> list[str]:
        targets = self.actions[source_action]
        return [targets] if isinstance(targets, str) else targets


class _FileConfig(ViewConfig):
    remap: list[ViewConfig] = Field(default_factory=list, max_length=MAX_REMAPS)


@dataclass(frozen=True)
class MappingFile:
    views: tuple[tuple[KeyPath, ViewConfig], ...]
    """The base view, then each remap, with their key paths."""
    source: str
    text: str = ""

    @classmethod
    def load(cls, mapping: MappingLike) -> Self:
        if isinstance(mapping, Mapping):
            return cls._from_tables(mapping, "the mapping")
        if not isinstance(mapping, str | os.PathLike):
            raise CoachableError(f"mapping must be a path or a dict, got {type(mapping).__name__}")
        path = Path(mapping)
        if not path.exists():
            path = list_shipped_mappings().get(str(mapping), path)
        return cls.parse(read_text(path), str(mapping))

    @classmethod
    def parse(cls, text: str, source: str) -> Self:
        # Symbols inside quotes are translated too, because strings contain expressions.
        text = text.translate(ASCII_SYMBOL_TABLE | {ord("\N{NO-BREAK SPACE}"): " "})
        return cls._from_tables(parse_toml(text, source), source, text)

    @classmethod
    def _from_tables(cls, tables: Mapping[str, Any], source: str, text: str = "") -> Self:
        config = validate_config(_FileConfig, tables, where=source)
        remaps = [(("remap", index), remap) for index, remap in enumerate(config.remap)]
        return cls((((), config), *remaps), source, text)

    def list_target_names(self) -> tuple[list[str], list[str]]:
        """Return the target features and the target actions that the file refers to."""
        formulas: list[Formula] = []
        actions: list[str] = []
        for path, config in self.views:
            if config.when is not None:
                formulas.append(self.parse_value((*path, "when"), config.when, parse_condition))
            for key, text in config.features.items():
                if find_constant(text) is None:
                    key_path = (*path, "features", key)
                    formulas.append(self.parse_value(key_path, text, parse_expression))
            actions += [*config.get_target_actions(key) for key in config.actions]
        return [str(name.term) for formula in formulas for name in find_names(formula)], actions

    def parse_value[T](self, path: KeyPath, text: str, parse: Callable[[str, str], T]) -> T:
        """Return `parse(text, source)`. Errors give the location of `text` in the file."""
        try:
            return parse(text, self.source)
        except CoachableError as error:
            location = self._find_location(path, text)
            if location is None or not text.strip():
                reason = re.sub(rf"^{re.escape(self.source)}[:\d]* ", "", str(error))
                raise self.build_error(path, reason) from None
        return parse("\n" * (location.line - 1) + " " * (location.column - 1) + text, self.source)

    def build_error(self, path: KeyPath, message: str, value: str | None = None) -> CoachableError:
        """Return an error located at the last key of `path`, or at its `value` if specified."""
        if location := self._find_location(path, value):
            return location.build_error(message)
        dotted_path = ".".join(map(str, path))
        return CoachableError(": ".join(filter(None, [self.source, dotted_path, message])))

    def _find_location(self, path: KeyPath, value: str | None) -> SourceLocation | None:
        """Bisect for the shortest prefix that defines `path`, as tomllib records no locations."""
        if not self.text or not path:
            return None
        lines = self.text.split("\n")

        def is_defined_within(line_count: int) -> bool:
            for end in range(line_count, len(lines) + 1):
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    return _has_key_path(tomllib.loads("\n".join(lines[:end])), path)
            return True

        line_number = bisect.bisect_left(range(len(lines)), True, key=is_defined_within)
        line = lines[line_number - 1]
        column = max(line.find(str(path[-1])), 0)
        if value is not None:
            column = max(line.find(value, line.find("=", column)), column)
        return SourceLocation(self.source, tuple(lines), line_number, column + 1)


def list_shipped_mappings() -> dict[str, Path]:
    """Return the paths of the mappings in this package, keyed by `SOURCE-to-TARGET`."""
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("shipped/*.toml"))}


def find_constant(text: str) -> str | None:
    keyword = text.strip().lower()
    return keyword if keyword in CONSTANTS else None


def format_names(names: Sequence[str]) -> str:
    """Join names for a message, with semicolons because names may contain commas."""
    excess = len(names) - _MAX_LISTED_NAMES
    return "; ".join(names[:_MAX_LISTED_NAMES]) + (f"; and {excess} more" if excess > 0 else "")


def _has_key_path(node: Any, path: KeyPath) -> bool:
    for key in path:
        if isinstance(key, int):
            node = dict(enumerate(node if isinstance(node, list) else [node]))
        elif key not in node and key in _FileConfig.model_fields:
            node = {name.lower(): value for name, value in node.items()}
        if key not in node:
            return False
        node = node[key]
    return True
