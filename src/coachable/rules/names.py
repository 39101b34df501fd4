"""Parsing, normalization and lookup of feature, action and object names."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

_FULL_WIDTH_TABLE = {0xFF01 + offset: chr(ord("!") + offset) for offset in range(94)}
_HOMOGLYPHS = {"‐‑‒–—−": "-", "×·⋅∗": "*", "÷∕": "/", "“”„": '"', "‘’": "'", "\u200b\ufeff": " "}
ASCII_SYMBOL_TABLE = _FULL_WIDTH_TABLE | {
    ord(symbol): replacement for symbols, replacement in _HOMOGLYPHS.items() for symbol in symbols
}
"""A `str.translate` table from typographic symbols to ASCII. It preserves column numbers."""

_PADDED_PUNCTUATION = re.compile(r" ?([(),\[\]]) ?")


class Term(NamedTuple):
    """A parsed name such as `distBetween(a0, a1)`. A name of any other form has no arguments."""

    predicate: str
    arguments: tuple[str, ...] = ()

    @classmethod
    def parse(cls, name: str) -> Self:
        predicate, _, suffix = name.strip().partition("(")
        arguments = _split_arguments(suffix[:-1]) if predicate and suffix.endswith(")") else None
        return cls(predicate.strip(), arguments) if arguments else cls(name.strip())

    def substitute(self, mapping: Mapping[str, str]) -> Term:
        return Term(self.predicate, tuple(mapping.get(name, name) for name in self.arguments))

    def __str__(self) -> str:
        arguments = f"({', '.join(self.arguments)})" if self.arguments else ""
        return self.predicate + arguments


def _split_arguments(text: str) -> tuple[str, ...] | None:
    """Split at top-level commas. Return None for unbalanced brackets or an empty argument."""
    arguments, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if depth < 0:
            return None
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    stripped = tuple(argument.strip() for argument in arguments)
    return stripped if depth == 0 and all(stripped) else None


@functools.lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Normalize whitespace, typographic symbols and Unicode composition."""
    composed = unicodedata.normalize("NFC", name.translate(ASCII_SYMBOL_TABLE))
    return _PADDED_PUNCTUATION.sub(r"\1", " ".join(composed.split()))


def normalize_name_loosely(name: str) -> str:
    """Also drop case and separators, so that `pole angle`, `pole_angle` and `poleAngle` match."""
    return normalize_name(name).casefold().replace(" ", "").replace("_", "")


class NameIndex:
    """A lookup from name to index. A loose match is accepted only if it is unambiguous.

    Args:
        aliases: Alternative names for the same indices, used if no name matches.
    """

    def __init__(self, names: Iterable[str], aliases: Iterable[str] = ()) -> None:
        self.names = tuple(names)
        self._exact = {normalize_name(name): index for index, name in enumerate(self.names)}
        keys = [normalize_name_loosely(name) for name in self.names]
        key_counts = Counter(keys)
        self._loose = {normalize_name_loosely(alias): index for index, alias in enumerate(aliases)}
        self._loose |= {key: index for index, key in enumerate(keys) if key_counts[key] == 1}

    def find(self, name: str, *, exact: bool = False) -> int | None:
        index = self._exact.get(normalize_name(name))
        if index is None and not exact:
            return self._loose.get(normalize_name_loosely(name))
        return index
