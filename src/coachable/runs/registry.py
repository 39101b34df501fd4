"""Making an environment from a TASK name, and the schemas that ship for Gymnasium's own tasks."""

import importlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from coachable import soccer
from coachable.envs.contract import Env
from coachable.errors import CoachableError, format_unknown_name

_SCHEMA_DIRECTORY = Path(__file__).with_name("schemas")
_DEFAULT_TEAM_SIZES = "3v2"
# Gymnasium's checker raises the first two for a missing or invalid space.
_CONSTRUCTION_ERRORS = (
    AssertionError,
    AttributeError,
    gymnasium.error.Error,
    ImportError,
    LookupError,
    TypeError,
    ValueError,
)


def list_built_in_tasks() -> dict[str, str]:
    """Return a description of each task that has named features."""
    games = {f"{family}-MvN": description for family, description in soccer.FAMILIES.items()}
    return games | {
        spec.id: "From Gymnasium, with named features and actions"
        for spec in gymnasium.registry.values()
        if find_shipped_schema(spec)
    }


def make_environment(name: str, options: Mapping[str, Any]) -> Env:
    """Make the environment that a TASK name stands for. Only `module:Name` imports a module."""
    try:
        if name.partition("-")[0].lower() in soccer.FAMILIES:
            return soccer.make(name.lower(), **options)
        if factory := _import_unregistered_factory(name):
            return _call_factory(factory, **options)
        matches = (env_id for env_id in gymnasium.registry if env_id.lower() == name.lower())
        env_id = name if name in gymnasium.registry else next(matches, name)
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        games = (f"{family}-{_DEFAULT_TEAM_SIZES}" for family in soccer.FAMILIES)
        message = format_unknown_name("task", name, [*games, *gymnasium.registry])
        raise CoachableError(message) from error
    except CoachableError:
        raise
    except _CONSTRUCTION_ERRORS as error:
        raise CoachableError(f"cannot make task '{name}': {error}") from error


def _import_unregistered_factory(name: str) -> Callable[..., Env] | None:
    """Return the class or function that `module:Name` stands for, unless Name is registered."""
    module_name, _, attribute = name.rpartition(":")
    if not module_name:
        return None
    factory = getattr(importlib.import_module(module_name), attribute, None)
    is_registered = any(
        (spec.namespace, spec.name) == (None, attribute)
        and str(getattr(spec.entry_point, "__module__", spec.entry_point)).startswith(module_name)
        for spec in gymnasium.registry.values()
    )
    return factory if callable(factory) and not is_registered else None


def _call_factory(factory: Callable[..., Env], /, **options: Any) -> Env:
    """As in `gymnasium.make`, `max_episode_steps` adds a time limit."""
    takes_limit = "max_episode_steps" in inspect.signature(factory).parameters
    limit = None if takes_limit else options.pop("max_episode_steps", None)
    env = factory(**options)
    return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)


def find_shipped_schema(spec: EnvSpec | None) -> Path | None:
    if spec is None or spec.namespace or not str(spec.entry_point).startswith("gymnasium."):
        return None
    # Gymnasium's LunarLander takes continuous actions by an option too.
    name = (
        spec.name.removesuffix("Continuous") + "Continuous"
        if spec.kwargs.get("continuous")
        else spec.name
    )
    path = _SCHEMA_DIRECTORY / f"{name}.toml"
    return path if path.is_file() else None
