"""Python values that JSON would change, such as tuples and paths, in a form that it keeps."""

import datetime
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from coachable.errors import CoachableError

_TYPE_KEY = "$type"
_JSON_SCALARS = (type(None), bool, int, float, str)

# For each type's tag: the type, a conversion to storable values, and its inverse.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "set": (set, lambda items: sorted(items, key=repr), set),
    "frozenset": (frozenset, lambda items: sorted(items, key=repr), frozenset),
    "dict": (dict, lambda mapping: list(map(list, mapping.items())), dict),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda ends: range(*ends)),
    "path": (type(Path()), str, Path),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda delta: [delta.days, delta.seconds, delta.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "numpy": (np.generic, np.asarray, lambda array: array[()]),
}


def encode_value(value: Any) -> Any:
    """Return a copy of `value` for a snapshot, or raise if `decode_value` could not restore it."""
    value_type: type = np.generic if isinstance(value, np.generic) else type(value)
    if value_type in _JSON_SCALARS:
        return value
    if value_type is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if value_type is list:
        return [encode_value(item) for item in value]
    if value_type is dict and all(type(key) is str and key[:1] != "$" for key in value):
        return {key: encode_value(item) for key, item in value.items()}
    # ISO 8601 text keeps a UTC offset, but not a time zone's rules.
    has_zone = not isinstance(getattr(value, "tzinfo", None), datetime.timezone | None)
    for tag, (codec_type, encode, _) in _CODECS.items():
        if value_type is codec_type and not has_zone:
            return {_TYPE_KEY: tag, "value": encode_value(encode(value))}
    raise CoachableError(f"this {type(value).__name__} value cannot be stored")


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [decode_value(item) for item in value]
    if not isinstance(value, dict):
        return value.copy() if isinstance(value, np.ndarray) else value
    if _TYPE_KEY in value:
        *_, decode = _CODECS[value[_TYPE_KEY]]
        return decode(decode_value(value["value"]))
    return {key: decode_value(item) for key, item in value.items()}
