"""A TOML parser that accepts typographic symbols and reports errors with a location and a hint."""

import re
import tomllib
from pathlib import Path
from typing import Any

from coachable.errors import CoachableError
from coachable.rules.locations import SourceLocation
from coachable.rules.names import ASCII_SYMBOL_TABLE
from coachable.rules.syntax_errors import DECIMAL_COMMA_HINT, is_decimal_comma
from coachable.storage.config import ConfigModel, validate_config
from coachable.storage.files import read_text

MAX_KEY_PARTS = 20
"""tomllib's memory use is quadratic in the number of parts of a dotted key."""

_SYMBOL_TABLE = ASCII_SYMBOL_TABLE | {ord("\N{NO-BREAK SPACE}"): " "}
_STRING_PATTERNS = (
    r'"""(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\\?\Z)',
    r"'{3}[\s\S]*?(?:'{3,5}|\Z)",
    r'"(?:[^"\\\n]+|\\.)*"?',
    r"'[^'\n]*'?",
)
_STRING_OR_COMMENT = re.compile(f"({'|'.join(_STRING_PATTERNS)}|#.*)")
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_KEY_PARTS}}}")
# Matches a basic string up to a backslash that is probably a path separator: \e, \x, or
# any other escape of a control character in a string that ends like a file name.
_ESCAPE_PREFIX = re.compile(
    r'"(?:[^\\]|\\[^exbfnrt])*+(?=\\[bfnrt]\S*\.\w+"\Z)|"(?:[^\\]|\\[^ex])*+(?=\\)'
)
_QUOTING_ERRORS = ("Expected '='", "Expected ']'", "Expected newline", "Invalid value")
_HINTS_BY_PREFIX = {
    _QUOTING_ERRORS: "names and expressions go in quotes",
    ("Invalid statement",): "expected key = value, a [table] or a # comment",
    ("Invalid hex value", "Unescaped '\\'"): "write a path with / instead of \\",
}


def read_toml[Model: ConfigModel](path: Path, model: type[Model]) -> Model:
    return validate_config(model, parse_toml(read_text(path), str(path)), where=str(path))


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Parse `text`, reading typographic symbols as ASCII except inside straight quotes."""
    segments = _STRING_OR_COMMENT.split(text)
    segments[::2] = [segment.translate(_SYMBOL_TABLE) for segment in segments[::2]]
    text = "".join(segments)
    if _LONG_KEY.search(_STRING_OR_COMMENT.sub("_", text)):
        raise CoachableError(f"{source}: a key is over the limit of {MAX_KEY_PARTS} dotted parts")
    try:
        document = tomllib.loads(text)
        # TOML 1.1 decodes \e and \xHH, which would corrupt a path such as "rules\example.advice".
        for string in _STRING_OR_COMMENT.finditer(text):
            if prefix := _ESCAPE_PREFIX.match(text, *string.span()):
                raise tomllib.TOMLDecodeError("Unescaped '\\' in a string", text, prefix.end())
    except RecursionError:
        raise CoachableError(f"{source}: arrays or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        location = SourceLocation(source, tuple(text.split("\n")), error.lineno, error.colno)
        if is_decimal_comma(location):
            raise location.build_error(DECIMAL_COMMA_HINT) from None
        hints = [hint for start, hint in _HINTS_BY_PREFIX.items() if error.msg.startswith(start)]
        raise location.build_error("; ".join([error.msg, *hints])) from None
    except ValueError as error:  # An integer over Python's digit limit.
        raise CoachableError(f"{source}: {error}") from None
    return document
