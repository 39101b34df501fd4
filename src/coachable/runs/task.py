"""A task: its schema, and the pool of its environments."""

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from coachable.envs.contract import Env
from coachable.envs.episode_log import EpisodeLog
from coachable.envs.lockstep import Lockstep, MemberEnv
from coachable.envs.pool import EnvFactory, EnvPool
from coachable.envs.seeding import GlobalRngScope
from coachable.envs.slot import EnvSlot
from coachable.envs.spaces import ObservationCodec, build_schema
from coachable.errors import CoachableError
from coachable.rules.guide import AdviceSource, Guide
from coachable.rules.hard_constraints import HardConstraints
from coachable.rules.schema import Schema
from coachable.runs.naming import (
    EnvNames,
    SchemaLike,
    apply_names,
    find_env_names,
    find_name_mismatch,
    list_names,
)
from coachable.runs.registry import make_environment
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_keys, validate_structure
from coachable.storage.values import decode_value, encode_value

type TaskLike = str | Env | VectorEnv[Any, Any, Any] | EnvFactory | Task

_SERVER_OPTION = "server"
"""Says where a task runs, not what it is."""


class MissingEnvironmentError(CoachableError):
    """A stored run needs an environment that it may not make by itself."""


@dataclass(frozen=True)
class Task:
    """As a context manager, it closes the environments that it made."""

    schema: Schema
    codec: ObservationCodec
    name: str | None
    """None for an `Env` or a function, which cannot be looked up again."""
    options: Mapping[str, Any]
    env_names: EnvNames
    """The environment's own names, which a schema file may replace. Empty in format 1."""
    pool: EnvPool
    owns_envs: bool = True
    has_shared_env: bool = False
    """The user holds the one environment too, and may step it between our calls."""
    constraints: HardConstraints | None = None
    """They bind every fixed policy that is rolled out on this task, even a random one."""
    lockstep: Lockstep | None = None
    """For a `VectorEnv`, whose first member is the one shared environment."""

    def __post_init__(self) -> None:
        if self.schema.dtypes != (dtypes := self.codec.list_dtypes()):
            object.__setattr__(self, "schema", self.schema.replace(dtypes=dtypes))

    @classmethod
    def create(
        cls,
        task: TaskLike,
        schema: SchemaLike | None = None,
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Task:
        """Resolve what a user gives as a task.

        Args:
            task: A TASK name, an `Env`, a function that makes one, or a `VectorEnv`.
            schema: Names for its features and actions: a `Schema` or a TOML file.
            options: Keyword arguments for a named task's environment.
            seed: Seeds the global generators while an environment is constructed.
        """
        if options and not isinstance(task, str):
            raise CoachableError(f"task options need a task name, got {type(task).__name__}")
        if isinstance(task, Task):
            return replace(task, schema=apply_names(task.schema, schema), owns_envs=False)
        if isinstance(task, VectorEnv):
            task = Lockstep(task).members[0]
        is_shared = isinstance(task, gymnasium.Env)
        options = _copy_options(options or {})
        pool = EnvPool(_build_env_factory(task, options), seed)
        with contextlib.ExitStack() as on_error, pool.borrow() as env:
            if not is_shared:
                on_error.callback(pool.close)
            own_schema = unnamed = build_schema(env.observation_space, env.action_space)
            # A schema argument may be there because the environment's own names do not fit.
            with contextlib.suppress(*[CoachableError] * (schema is not None)):
                own_schema = apply_names(unnamed, find_env_names(env))
            result = cls(
                own_schema if schema is None else apply_names(unnamed, schema),
                ObservationCodec.from_space(env.observation_space),
                task if isinstance(task, str) else None,
                _remove_server(options),
                list_names(own_schema),
                pool,
                owns_envs=not is_shared,
                has_shared_env=is_shared,
                lockstep=task.lockstep if isinstance(task, MemberEnv) else None,
            )
            on_error.pop_all()
        return result

    @classmethod
    def restore(cls, snapshot: Snapshot, seed: int = 0) -> Self:
        name, env_names = snapshot["name"], snapshot["env_names"]
        validate_structure(snapshot, {"name": None if name is None else "", "options": {}}, "task")
        schema, codec = Schema(**snapshot["schema"]), ObservationCodec.restore(snapshot["codec"])
        state = np.zeros(len(schema.features))
        validate_structure(codec.flatten(codec.unflatten(state)), state, "an observation")
        template = {kind: tuple(names) for kind, names in list_names(schema).items()}
        validate_structure(env_names, template, "task.env_names")
        validate_keys(env_names or template, template, "task.env_names")
        options = _remove_server(decode_value(snapshot["options"]))

        def make_env() -> Env:
            # A `module:Id` that comes from a file would import whatever the file's author chose.
            if name is None or ":" in name:
                raise MissingEnvironmentError(
                    f"this run learned {task.label}, which a stored run cannot open by itself: "
                    "give it again with --task (task= in Python)"
                )
            return task.with_environment(name, seed=seed).make_env()

        task = cls(schema, codec, name, options, env_names, EnvPool(make_env, seed))
        return task

    def snapshot(self) -> Snapshot:
        return {
            "name": self.name,
            "options": {key: _encode_option(key, value) for key, value in self.options.items()},
            "schema": self.schema.snapshot(),
            "codec": self.codec.snapshot(),
            "env_names": self.env_names,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.owns_envs:
            self.pool.close()

    @property
    def label(self) -> str:
        return self.name or "a custom environment"

    def has_name(self, name: str) -> bool:
        """Return whether `name` is this task's, ignoring case, a module and an omitted version."""
        short, long = sorted(
            (text.rpartition(":")[2].lower() for text in (name, self.name or "")), key=len
        )
        return re.fullmatch(rf"{re.escape(short)}(-v\d+)?", long) is not None

    def with_environment(
        self, task: TaskLike, options: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Task:
        """Return this task's names on the environments of `task`, which must match by name.

        Args:
            options: Merged into this task's, if `task` is its name.
        """
        is_same = isinstance(task, str) and self.has_name(task)
        live = Task.create(
            task, None, {**(self.options if is_same else {}), **(options or {})}, seed
        )
        if mismatch := self._find_mismatch(live, is_same_name=is_same):
            live.close()
            cause = f"the run learned {self.label}, not {live.label}"
            if is_same:
                cause = f"{self.label} has changed, or the run is corrupt"
            raise CoachableError(f"{cause}: {mismatch}. Use transfer to carry the run over")
        return replace(live, schema=self.schema)

    def _find_mismatch(self, live: Task, *, is_same_name: bool) -> str | None:
        if _get_signature(self.schema) != _get_signature(live.schema):
            return "it has other features or actions"
        # Without `env_names`, the stored names may be those of a schema file for the same task.
        is_strict = bool(self.env_names or (self.name and live.name and not is_same_name))
        with live.pool.borrow() as env:
            if not is_strict and isinstance(find_env_names(env), Path):
                return None  # Gymnasium's own tasks keep their order.
        stored_names = self.env_names or list_names(self.schema)
        live_names = live.env_names or list_names(live.schema)
        if mismatch := find_name_mismatch(stored_names, live_names, is_strict=is_strict):
            return mismatch
        stored_keys, live_keys = _list_dict_keys(self.codec), _list_dict_keys(live.codec)
        if stored_keys and live_keys and stored_keys != live_keys:
            return f"its observation has the keys {live_keys}, but had {stored_keys} in training"
        return None

    def with_constraints(self, sources: Sequence[AdviceSource]) -> Task:
        """Return a view of this task under the FORBID rules of `sources`. It closes nothing."""
        constraints = Guide(self.schema, sources).hard_constraints
        return replace(self, constraints=constraints, owns_envs=False)

    def make_env(self) -> Env:
        """Return an environment for the caller alone or, for a shared `Env`, that one."""
        return self.pool.acquire()

    def make_rendering_env(self) -> Env:
        """Return an environment that renders `rgb_array` frames."""
        with self.pool.borrow() as env:
            render_mode, render_modes = env.render_mode, env.metadata.get("render_modes", ())
        if render_mode == "rgb_array":
            return self.make_env()
        if self.name is None or "rgb_array" not in render_modes:
            raise CoachableError(f"{self.label} draws no frames: it needs render_mode='rgb_array'")
        options = {**self.options, "render_mode": "rgb_array"}
        return self.pool.make_env(_build_env_factory(self.name, options))

    @contextlib.contextmanager
    def connect_server(self, address: str | None) -> Iterator[Task]:
        """Yield this task on a real soccer server, or unchanged if `address` is None."""
        if address is None:
            yield self
            return
        with self.pool.borrow() as env:
            parameters = inspect.signature(type(env.unwrapped)).parameters
        if self.name is None or _SERVER_OPTION not in parameters:
            raise CoachableError(f"only soccer games are played on a server, not {self.label}")
        with self.with_environment(self.name, {_SERVER_OPTION: address}) as connected:
            # An unreachable server must fail before any run is replaced.
            with connected.pool.borrow() as env, GlobalRngScope():
                connected.create_slot(env, EpisodeLog(), np.random.SeedSequence(0)).reset()
            yield connected

    def create_slot(self, env: Env, log: EpisodeLog, seed: np.random.SeedSequence) -> EnvSlot:
        return EnvSlot(env, self.codec, self.schema, log, seed)


def _build_env_factory(task: str | Env | EnvFactory, options: Mapping[str, Any]) -> EnvFactory:
    if isinstance(task, str):

        def factory() -> Env:
            return make_environment(task, _copy_options(options))

        # A server runs one match at a time, so it has one environment.
        return functools.cache(factory) if options.get(_SERVER_OPTION) else factory
    if isinstance(task, gymnasium.Env):
        return lambda: task
    if callable(task):
        return task
    raise CoachableError(
        "task must be a name, a gymnasium.Env or a function that makes one, "
        f"got {type(task).__module__}.{type(task).__qualname__}"
    )


def _encode_option(key: str, value: Any) -> Any:
    try:
        return encode_value(value)
    except CoachableError as error:
        raise CoachableError(
            f"task option '{key}': {error}. Give the task as a function that makes the environment"
        ) from None


def _get_signature(schema: Schema) -> object:
    """Return what a model's shape depends on: actions, features and the categories of each."""
    categories = np.where(schema.categorical, [schema.low, schema.high], np.inf)
    return len(schema.actions), schema.first_action, schema.vector, categories.tolist()


def _list_dict_keys(codec: ObservationCodec) -> list[str]:
    return [key for leaf in codec.parts for key in leaf.path if isinstance(key, str)]


def _copy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the values that can be stored, since an environment or the user may modify them."""
    copies = dict(options)
    for key, value in options.items():
        with contextlib.suppress(CoachableError):
            copies[key] = decode_value(encode_value(value))
    return copies


def _remove_server(options: Mapping[str, Any]) -> dict[str, Any]:
    """A server's address is never stored, so that opening a run never contacts a host."""
    return {key: options[key] for key in options if key != _SERVER_OPTION}
