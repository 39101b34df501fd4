"""Gymnasium's API, checked so that a violation gets a message that names its cause."""

import reprlib
import traceback
from typing import Any

import gymnasium

from coachable.errors import CoachableError

type Env = gymnasium.Env[Any, Any]

_SIGNATURES = {
    "reset": "reset(self, *, seed=None, options=None) must return (observation, info)",
    "step": "step(self, action) must return (observation, reward, terminated, truncated, info)",
}
_LEGACY_API = {
    "reset": "The old Gym API had no seed parameter, and returned the observation alone",
    "step": "The old Gym API returned 4 values, with done for terminated and truncated",
}
# These only call the inner environment and unpack its result, so their failure is its violation.
_FORWARDING_MODULES = (
    __name__,
    "gymnasium.core",
    "gymnasium.wrappers.common",
    "gymnasium.utils.passive_env_checker",
)
_VIOLATION_ERRORS = (AssertionError, TypeError, ValueError, gymnasium.error.Error)


def validate_env(env: object) -> None:
    if not isinstance(env, gymnasium.Env):
        raise CoachableError(
            f"expected a gymnasium.Env, got {type(env).__module__}.{type(env).__qualname__}: "
            "derive the class from gymnasium.Env, or adapt an old Gym environment with Shimmy"
        )
    for name in ("observation_space", "action_space"):
        if not isinstance(space := getattr(env, name, None), gymnasium.Space):
            raise CoachableError(
                f"expected the environment's {name} to be a space of gymnasium.spaces, "
                f"got {type(space).__module__}.{type(space).__qualname__}"
            )


def list_layers(env: Env) -> list[Env]:
    """Return `env` and every environment that it wraps, outermost first."""
    return [env, *list_layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def call_reset(env: Env, seed: int) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed)
    except _VIOLATION_ERRORS as error:
        _raise_if_violation("reset", error)
        raise
    _validate_result("reset", result, 2)
    return result


def call_step(env: Env, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    try:
        result = env.step(action)
    except _VIOLATION_ERRORS as error:
        _raise_if_violation("step", error)
        raise
    _validate_result("step", result, 5)
    return result


def _validate_result(method: str, result: Any, length: int) -> None:
    if not isinstance(result, tuple | list) or len(result) != length:
        raise _build_error(method, f"it returned {reprlib.repr(result)}")
    if not hasattr(result[-1], "get"):
        raise _build_error(method, f"its info is {reprlib.repr(result[-1])}")


def _raise_if_violation(method: str, error: Exception) -> None:
    """An exception from the environment's own code keeps its traceback."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    module = frame.f_globals.get("__name__", "")
    is_length_error = isinstance(error, ValueError) and "unpack" in str(error)
    if module in _FORWARDING_MODULES or (
        is_length_error and module.startswith("gymnasium.wrappers")
    ):
        cause = "it returned another number of values" if is_length_error else str(error)
        raise _build_error(method, cause) from error


def _build_error(method: str, cause: str) -> CoachableError:
    return CoachableError(
        f"the environment's {_SIGNATURES[method]}, with a dict as info, "
        f"but the call failed: {cause.rstrip('.')}. {_LEGACY_API[method]}"
    )
