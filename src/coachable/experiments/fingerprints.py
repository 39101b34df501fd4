"""Hashes of a job's inputs. They are equal in every process, and differ if its result could."""

import contextlib
import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
import gymnasium
from numba.extending import is_jitted

from coachable.envs.contract import Env, list_layers
from coachable.errors import CoachableError
from coachable.experiments.serialization import is_importable, reduce_value, serialize_value
from coachable.experiments.tracing import hash_file

# Versions identify the first two. A script's definitions are hashed one by one, so the rest of
# the script may change.
_UNHASHED_PACKAGES = ("coachable", "gymnasium", "__main__")
_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, TypeVar)
# Source locations, annotations and caches, none of which affects behavior.
_IGNORED_MEMBERS = {
    *("__firstlineno__", "__slotnames__", "_abc_impl", "__dataclass_fields__"),
    *("__annotate_func__", "__annotations_cache__", "__annotations__", "__classdictcell__"),
}


def compute_fingerprint(value: object) -> str:
    """Hash any value that can be sent to a worker, including functions and classes."""
    try:
        fingerprint = _Hasher().hash_value(value)
        serialize_value(value)
    except Exception as error:
        raise CoachableError(f"task or advice cannot be sent to a worker: {error}") from error
    return fingerprint


def hash_env_modules(task: object, env: Env) -> list[str | None]:
    """Hash the user's modules that define a task, its environment and its wrappers."""
    definitions: list[object] = [type(env.unwrapped), *map(type, list_layers(env)[:-1])]
    if isinstance(task, str) and ":" in task:
        definitions.append(sys.modules.get(task.partition(":")[0]))
    return list(map(_hash_module, definitions))


class _Hasher:
    def __init__(self) -> None:
        # By id. Each entry references its object, so that the id is not reused.
        self._visited: dict[int, tuple[object, str]] = {}

    def hash_value(self, value: object) -> str:
        if type(value) in _SCALAR_TYPES:
            return repr(value)
        if id(value) not in self._visited:
            self._visited[id(value)] = value, f"cycle {len(self._visited)}"
            if isinstance(value, set | frozenset):
                # Iteration order depends on PYTHONHASHSEED and on memory addresses.
                parts = sorted(map(self.hash_value, sorted(value, key=repr)))
            else:
                parts = list(map(self.hash_value, _list_components(value)))
            text = repr([type(value).__name__, parts])
            self._visited[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
        return self._visited[id(value)][1]


def _list_components(value: Any) -> list[object]:
    """Return the values that determine how `value` behaves in a worker."""
    if type(value) in (list, tuple, dict):
        return list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, ModuleType):
        return [value.__name__, _hash_module(value)]
    if isinstance(value, type | FunctionType) and is_importable(value):
        return [value.__module__, value.__qualname__, _hash_module(value)]
    if isinstance(value, type):
        members = {name: vars(value)[name] for name in vars(value).keys() - _IGNORED_MEMBERS}
        return [value.__qualname__, type(value), value.__bases__, sorted(members.items())]
    if isinstance(value, FunctionType):
        scope = value.__globals__
        names = [name for name in _find_global_names(value.__code__) if name in scope]
        # Unlike indexing, `eval` resolves a lazy import.
        state = [value.__closure__, vars(value), {name: eval(name, scope) for name in names}]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *state]
    if isinstance(value, CodeType):
        signature = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
        return [value.co_code, value.co_consts, value.co_names, value.co_exceptiontable, signature]
    if is_jitted(value):
        return [value.py_func, value.targetoptions]
    if isinstance(value, gymnasium.Space):  # Its generator is seeded again in each episode.
        return [type(value), vars(value) | {"_np_random": None}]
    # The pickle protocol gives the state of instances, arrays, partials, methods and cells.
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = reduce_value(value) or (reducer(value) if reducer else value.__reduce_ex__(4))
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _find_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _find_global_names(instruction.argval)


def _hash_module(definition: object) -> str | None:
    module = inspect.getmodule(definition)
    if module and module.__name__.partition(".")[0] not in _UNHASHED_PACKAGES:
        with contextlib.suppress(OSError, TypeError):
            return hash_file(inspect.getfile(module)) or None
    return None
