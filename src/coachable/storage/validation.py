"""Rejecting a stored snapshot that no release could have written, before any kernel reads it."""

import contextlib
import numbers
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from coachable.errors import CoachableError

MALFORMED_DATA_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
_MAX_REASON_LENGTH = 200
_TYPES = {"a number": numbers.Real | np.bool_, "text": str, "a list": list | tuple, "a dict": dict}


class ResizableArray(np.ndarray):
    """In a template, allows any length of the last axis. The object's `restore` must check it."""


class CorruptStateError(CoachableError):
    """Raised with the reason alone. The caller that opened the file adds its path."""

    @property
    def reason(self) -> str:
        return textwrap.shorten(self.args[0], _MAX_REASON_LENGTH, placeholder="…")

    def __str__(self) -> str:
        return f"the snapshot is corrupt: {self.reason}"


@contextlib.contextmanager
def catch_corruption() -> Iterator[None]:
    """Turn a failure in the block into `CorruptStateError`.

    The block must depend on stored data alone: a bug in training or in user code would be hidden.
    """
    try:
        yield
    except MALFORMED_DATA_ERRORS as error:
        # A subclass, such as the error for a missing extra, has a remedy of its own.
        if isinstance(error, CoachableError) and type(error) is not CoachableError:
            raise
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise CorruptStateError(reason) from error


@contextlib.contextmanager
def locate_corruption(location: str) -> Iterator[None]:
    """Name `location` in the message of a `CorruptStateError` from the block."""
    try:
        yield
    except CorruptStateError as error:
        raise CoachableError(f"{location} is corrupt: {error.reason}") from error


def validate_structure(stored: Any, template: Any, path: str, **index_ranges: range) -> None:
    """Before restoring: compare types and shapes with the snapshot of a newly built object.

    - None in `template` allows anything. A list may have any length, and a tuple only its own.
    - An array keeps its dtype and shape. But the arrays of a dict that start with no rows grow
      together, and an array beside a list may have a row for each of its items.

    Args:
        index_ranges: The values that arrays under these keys may hold, at any depth.
    """
    if template is not None and _describe_type(stored) != _describe_type(template):
        expected, actual = _describe_type(template), _describe_type(stored)
        raise CorruptStateError(f"{path}: expected {expected}, got {actual}")
    if isinstance(stored, dict):
        template = _resize_arrays(template or {}, stored)
        for key, child in stored.items():
            validate_structure(child, template.get(key), f"{path}.{key}", **index_ranges)
            if key in index_ranges and not np.isin(child, index_ranges[key]).all():
                raise CorruptStateError(f"{path}.{key}: expected values in {index_ranges[key]}")
    elif isinstance(stored, list | tuple):
        items = template if isinstance(template, tuple) else (template or [None])[:1] * len(stored)
        if len(stored) != len(items):
            raise CorruptStateError(f"{path}: expected {len(items)} items, got {len(stored)}")
        for index, (child, item) in enumerate(zip(stored, items, strict=True)):
            validate_structure(child, item, f"{path}[{index}]", **index_ranges)


def validate_keys(stored: Any, restored: Any, path: str) -> None:
    """After restoring: require the keys of the restored object's snapshot, at every depth.

    A key that took a default, or that nothing read, differs between the two.
    """
    if isinstance(stored, dict) and isinstance(restored, dict):
        if keys := sorted(stored.keys() ^ restored.keys()):
            problem = "is unknown" if keys[0] in stored else "is missing"
            raise CorruptStateError(f"the key {path}.{keys[0]} {problem}")
        for key, child in stored.items():
            validate_keys(child, restored[key], f"{path}.{key}")
    elif isinstance(stored, list | tuple) and isinstance(restored, list | tuple):
        for index, pair in enumerate(zip(stored, restored, strict=False)):
            validate_keys(*pair, f"{path}[{index}]")


def _describe_type(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"{value.dtype} of shape {value.shape}"
    # A running mean starts as a 0-d array, and later becomes a scalar.
    scalar = value.item() if isinstance(value, np.ndarray) else value
    return next((name for name, types in _TYPES.items() if isinstance(scalar, types)), "None")


def _resize_arrays(template: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return `template`, with the expected row count in each array that may have grown."""
    list_lengths = {len(child) for child in stored.values() if isinstance(child, list)}
    resized, shared_row_count = dict(template), None
    for key, array in template.items():
        child: Any = stored.get(key)
        if all(isinstance(value, np.ndarray) and value.ndim for value in (array, child)):
            row_count = len(child) if len(child) in list_lengths else len(array)
            if not len(array):
                shared_row_count = len(child) if shared_row_count is None else shared_row_count
                row_count = shared_row_count
            shape = row_count, *array.shape[1:]
            if isinstance(array, ResizableArray):
                shape = *array.shape[:-1], child.shape[-1]
            resized[key] = np.broadcast_to(np.zeros((), array.dtype), shape)
    return resized
