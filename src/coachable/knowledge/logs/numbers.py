"""Parsing a cell: a number with either decimal mark, or a printed array or dict of numbers."""

import contextlib
import itertools
import math
import re
from collections.abc import Sequence
from typing import Literal

from coachable.errors import CoachableError
from coachable.knowledge.mapping.file import format_names
from coachable.rules.names import ASCII_SYMBOL_TABLE

type DecimalMark = Literal[".", ","]
DECIMAL_MARKS: tuple[DecimalMark, ...] = (".", ",")

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "np.true_": 1.0, "np.false_": 0.0}
_THOUSANDS_SEPARATORS = {".": " '\u00a0\u2009\u202f,", ",": " '\u00a0\u2009\u202f."}
_TRANSLATIONS = {mark: str.maketrans(mark, ".", sep) for mark, sep in _THOUSANDS_SEPARATORS.items()}
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)"
        rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?"
    )
    for mark, separators in _THOUSANDS_SEPARATORS.items()
}
_PLAIN_CHARACTERS = {mark: re.compile(rf"[-+0-9eE{mark}]*") for mark in DECIMAL_MARKS}
_CONSTRUCTOR_SYNTAX = re.compile(
    r"(?:array|tensor|np\.\w{1,12})(?=\()"
    r"|,(?:\s*(?:dtype|device|requires_grad|grad_fn)=[^,)]+|(?=\)))"
)
_BRACKETS_TO_SPACES = str.maketrans("[]()", "    ")
_DICT_KEY = re.compile(r"""["']([^"']+)["']\s*:""")


def parse_numbers(cells: Sequence[str], mark: DecimalMark) -> list[float]:
    """Parse each cell, giving NaN if it is not a finite number with this decimal mark."""
    if _PLAIN_CHARACTERS[mark].fullmatch("".join(cells)):
        with contextlib.suppress(ValueError):
            texts = cells if mark == "." else [cell.replace(",", ".") for cell in cells]
            if math.isfinite(sum(numbers := list(map(float, texts)))):
                return numbers
    return [_parse_number(cell, mark) for cell in cells]


def _parse_number(cell: str, mark: DecimalMark) -> float:
    text = cell if cell.isascii() else cell.translate(ASCII_SYMBOL_TABLE)
    # `(1)` is not an array: spreadsheets write -1 that way.
    if text.endswith(("]", ",)")) or (text.endswith(")") and text[0] != "("):
        text, mark = _strip_array_syntax(text), "."
        if "," in text or " " in text:
            return math.nan
    if not _NUMBERS[mark].fullmatch(text):
        return _BOOLEAN_VALUES.get(text.casefold(), math.nan)
    number = float(text.translate(_TRANSLATIONS[mark]))
    return number if math.isfinite(number) else math.nan


def _strip_array_syntax(text: str) -> str:
    """Return only the elements and commas of a text such as `array([1., 2.], dtype=float32)`."""
    if text.count("[") != text.count("]") or text.count("(") != text.count(")"):
        return text
    text = _CONSTRUCTOR_SYNTAX.sub("", text) if "(" in text else text
    return text.translate(_BRACKETS_TO_SPACES).strip()


def parse_array(cell: str) -> list[float]:
    """Parse an array as NumPy, torch, Python or JSON prints it, flattened in row-major order."""
    if "..." in cell or "…" in cell:
        raise CoachableError("has elements replaced by '...'; write the log with tolist()")
    text = _strip_array_syntax(cell)
    elements = text.replace(",", " ").split()
    numbers = parse_numbers(elements, ".")
    # Any other count of commas means an empty element or decimal commas.
    if text.count(",") not in (0, len(elements) - 1) or any(map(math.isnan, numbers)):
        raise CoachableError("is not an array of finite numbers with the decimal mark '.'")
    return numbers


def parse_dict(cell: str, names: Sequence[str]) -> list[float]:
    """Parse a printed dict in the order of `names`, where `goal[0]` is an element of `goal`."""
    _, *parts = _DICT_KEY.split(cell.rpartition("}")[0])
    numbers: dict[str, float] = {}
    for key, text in itertools.batched(parts, 2, strict=True):
        values = parse_array(text.strip().removesuffix(","))
        if len(values) == 1 and key in names:
            numbers[key] = values[0]
        else:
            numbers |= {f"{key}[{index}]": value for index, value in enumerate(values)}
    if numbers.keys() != set(names):
        raise CoachableError(f"has {format_names(list(numbers))}, expected {format_names(names)}")
    return [numbers[name] for name in names]
