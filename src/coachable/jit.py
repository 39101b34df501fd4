"""The one decorator through which every kernel is compiled and cached."""

import contextlib
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, overload

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target

_CACHE_ERRORS = (EOFError, OSError, UnpicklingError)


@overload
def kernel[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function on its first call; `options` go to `numba.njit`.

    numba watches only a function's own file, and so misses an edit to a callee in another.
    This cache is invalidated when any file in the function's directory changes, so kernels that
    call each other must share a directory.
    """
    if function is None:
        return functools.partial(kernel, **options)
    dispatcher = numba.njit(**{"error_model": "numpy", **options})(function)
    if not numba.config.DISABLE_JIT:
        # With no writable cache directory numba raises; compiling in each process still works.
        with contextlib.suppress(RuntimeError):
            dispatcher._cache = _DirectoryCache(function)
    return dispatcher


def preload() -> None:
    """Import the rest of numba now, instead of at the first call of a kernel."""
    cpu_target.target_context.refresh()


class _VerifiedCacheFile(IndexDataCacheFile):  # type: ignore[misc]
    """numba writes its index before the data, so after a failed write it names stale code."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (self._source_stamp, key) else None


class _DirectoryCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so neither a full disk nor a truncated file is an error."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _VerifiedCacheFile(
            cache_path=self.cache_path,
            filename_base=self._impl.filename_base,
            source_stamp=_hash_sources(Path(inspect.getfile(function)).parent),
        )

    def load_overload(self, *arguments: Any) -> Any:
        with contextlib.suppress(*_CACHE_ERRORS):
            return super().load_overload(*arguments)
        with contextlib.suppress(OSError):
            self.flush()
        return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(*_CACHE_ERRORS):
            super().save_overload(*arguments)


@functools.cache
def _hash_sources(directory: Path) -> str:
    sources = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return hashlib.sha256(sources).hexdigest()


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Logs the first compilation, so that the user knows the cause of the delay."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if not self.has_logged and dispatcher.__module__.startswith(__package__):
            self.has_logged = True
            is_cached = isinstance(dispatcher._cache, _DirectoryCache)
            hint = "later runs skip this" if is_cached else "set NUMBA_CACHE_DIR to keep the result"
            logging.getLogger(__name__).info("Compiling for this machine; %s.", hint)

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
