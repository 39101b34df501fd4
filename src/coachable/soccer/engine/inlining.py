"""The decorator for functions that are inlined into the engine's kernels."""

from collections.abc import Callable
from typing import Any, cast

from numba.extending import register_jitable

_register = register_jitable(
    error_model="numpy",
    forceinline=True,
    no_cfunc_wrapper=True,
    # The engine never allocates, so it needs no reference counting.
    _nrt=False,
    # Reduces complex * real to two multiplications. Rounding is unchanged.
    fastmath={"nnan", "nsz"},
)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into every kernel that calls it. Python callers run it uncompiled.

    It has no entry point or cache file, so it compiles faster than a separate kernel.
    """
    return cast(Function, _register(function))
