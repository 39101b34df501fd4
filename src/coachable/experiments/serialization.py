"""Pickling for workers: cloudpickle, extended by the script-level objects that it mishandles."""

import functools
import io
import random
import sys
from typing import Any

import cloudpickle
import numpy as np

_CACHED_FUNCTION_TYPE = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        return reduce_value(value) or super().reducer_override(value)


def serialize_value(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def reduce_value(value: Any) -> tuple[Any, ...] | None:
    """Return what replaces `value.__reduce__()`, if anything does."""
    if isinstance(value, _CACHED_FUNCTION_TYPE) and not is_importable(value):
        return _rebuild_cached_function, (value.__wrapped__, value.cache_parameters())
    # After `from random import choice`, a copy of the generator would ignore the run's seed.
    for module in (random, np.random):
        if value is _get_global_generator(module):
            return _get_global_generator, (module,)
    return None


def is_importable(definition: Any) -> bool:
    """Return whether a worker imports a function or class, as opposed to receiving a copy."""
    if isinstance(definition, type) and definition.__module__ == "builtins":
        return True
    target = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        target = getattr(target, name, None)
    return target is definition and definition.__module__ != "__main__"


def _rebuild_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _get_global_generator(module: Any) -> Any:
    return module.random.__self__
