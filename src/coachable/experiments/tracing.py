"""Recording the files that a worker reads and the packages that it imports."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

type FileDigests = dict[str, str | None]
"""By absolute path. None marks an output: a file that the worker itself has written."""

_READ_EVENTS = ("open", "sqlite3.connect", "ctypes.dlopen")
_IGNORED_ROOTS = (str(Path(__file__).parents[1]) + os.sep, "/dev/", "/proc/", "/sys/")
# The caches of Python and numba, with their temporary files, and installers' metadata.
_IGNORED_PATTERN = re.compile(r"\.(pyc|nbi|nbc|dist-info|egg-info)\b")
# The modules in these directories are identified by their distribution or by Python's version.
_LIBRARY_ROOTS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


class Trace(NamedTuple):
    files: FileDigests
    """Of all calls so far, since a later call may use what an earlier one left in memory."""
    recent_files: FileDigests
    """Of this call alone."""
    packages: list[str]
    search_path: list[str]


class _Tracer:
    def __init__(self) -> None:
        self._files: FileDigests = {}
        self._active_calls: dict[object, set[str]] = {}
        sys.addaudithook(self._handle_event)

    @contextlib.contextmanager
    def trace_call(self) -> Iterator[set[str]]:
        """Record during the block. Yield the set to which each opened path is added."""
        self._active_calls[token := object()] = set()
        try:
            yield self._active_calls[token]
        finally:
            del self._active_calls[token]

    def build_trace(self, recent_paths: set[str]) -> Trace:
        modules = sys.modules.copy()
        # Extension modules are loaded without an `open` event. A script is hashed by definition.
        for name in modules.keys() - {"__main__", "__mp_main__"}:
            if isinstance(path := getattr(modules[name], "__dict__", {}).get("__file__"), str):
                self._add_file(path, is_module=True)
        for path, digest in self._files.copy().items():
            if digest is None and not Path(path).exists():
                self._files.pop(path, None)
        files = self._files.copy()
        packages = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
        recent_files = {path: files[path] for path in recent_paths & files.keys()}
        return Trace(files, recent_files, sorted(packages), list_search_path())

    def _handle_event(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._active_calls or event not in (*_READ_EVENTS, "os.rename"):
            return
        is_output = event == "os.rename" or (event == "open" and bool(args[2] & os.O_CREAT))
        # An exception would fail the audited call, whose argument may be a file descriptor.
        with contextlib.suppress(OSError, TypeError, ValueError):
            path = os.fsdecode(args[1] if event == "os.rename" else args[0])
            if event == "open" and args[1] is None and not (is_output or Path(path).is_file()):
                return  # `os.open` of a directory, perhaps relative to another one.
            if path.endswith(".pyc") and not is_output:
                path = importlib.util.source_from_cache(path)
            is_module = event == "ctypes.dlopen" or path.endswith(".py")
            self._add_file(path, is_module=is_module, is_output=is_output)

    def _add_file(self, path: str, *, is_module: bool, is_output: bool = False) -> None:
        path = os.path.abspath(path)  # noqa: PTH100 (also removes "..")
        is_ignored = path.startswith(_IGNORED_ROOTS + _LIBRARY_ROOTS * is_module)
        if is_ignored or _IGNORED_PATTERN.search(path):
            return
        for recent_paths in list(self._active_calls.values()):
            recent_paths.add(path)
        if is_output:
            self._files[path] = None
        elif path not in self._files:
            # The entry goes first, because hashing raises another `open` event.
            self._files[path] = ""
            self._files[path] = hash_file(path)


get_tracer = functools.cache(_Tracer)
"""An audit hook cannot be removed, so each process has one tracer."""


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of a regular file, or "" if there is none to read."""
    with contextlib.suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def list_search_path() -> list[str]:
    return list(map(os.path.abspath, sys.path))
