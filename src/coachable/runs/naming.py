"""The names of a task's features and actions: from a schema file, or from the environment."""

import os
from pathlib import Path

import gymnasium
from pydantic import StrictInt

from coachable.envs.contract import Env
from coachable.errors import CoachableError, prefix_errors
from coachable.knowledge.shape import is_positional
from coachable.rules.schema import Schema
from coachable.rules.toml import read_toml
from coachable.runs.registry import find_shipped_schema
from coachable.storage.config import ConfigModel

type SchemaLike = Schema | str | os.PathLike[str]
type EnvNames = dict[str, list[str]]
"""The names under "features" and under "actions", in order."""


class SchemaFile(ConfigModel):
    features: list[str | list[str]] | None = None
    actions: list[str | list[str]] | None = None
    types: dict[str, list[str] | StrictInt] = {}  # noqa: RUF012 (pydantic copies defaults)


def find_env_names(env: Env) -> SchemaLike | None:
    """Return the environment's own names, unless a wrapper has changed what they refer to."""
    while not isinstance(schema := getattr(env, "schema", None), Schema):
        if not isinstance(env, gymnasium.Wrapper):
            return find_shipped_schema(env.spec)
        if (
            isinstance(env, gymnasium.ObservationWrapper | gymnasium.ActionWrapper)
            or env.observation_space != env.env.observation_space
            or env.action_space != env.env.action_space
        ):
            return None
        env = env.env
    return schema


def list_names(schema: Schema) -> EnvNames:
    return {"features": list(schema.features), "actions": list(schema.actions)}


def find_name_mismatch(stored: EnvNames, live: EnvNames, *, is_strict: bool) -> str | None:
    """Describe the first name that has moved or, if `is_strict`, that has changed in any way."""
    for kind, live_names in live.items():
        for index, (name, live_name) in enumerate(zip(stored[kind], live_names, strict=True)):
            is_comparable = not (is_positional(name) or is_positional(live_name))
            if name != live_name and is_comparable and (is_strict or name in live_names):
                return f"{kind}[{index}] is '{live_name}', but was '{name}' in training"
    return None


def apply_names(schema: Schema, names: SchemaLike | None) -> Schema:
    """Return the bounds and action numbers of `schema` under other names."""
    if names is None:
        return schema
    location = "the schema" if isinstance(names, Schema) else str(names)
    if not isinstance(names, Schema):
        file = read_toml(Path(names), SchemaFile)
        features = schema.features if file.features is None else file.features
        with prefix_errors(location):
            names = Schema(
                features, schema.actions if file.actions is None else file.actions, file.types
            )
    for key, new_names in list_names(names).items():
        if len(new_names) != (count := len(getattr(schema, key))):
            raise CoachableError(
                f"{location} names {len(new_names)} {key}, but the task has {count}"
            )
    return schema.replace(**list_names(names), types=names.types, dtypes=None)
