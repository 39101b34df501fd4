"""The schema and the raw observations of a Stable-Baselines3 vector environment."""

import contextlib
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecNormalize,
    VecTransposeImage,
    is_vecenv_wrapped,
)

from coachable.arrays import Floats
from coachable.envs.spaces import ObservationCodec, build_schema
from coachable.envs.vector import call_in_env
from coachable.errors import CoachableError
from coachable.rules.schema import Schema
from coachable.runs.naming import SchemaLike, apply_names, find_env_names
from coachable.runs.task import Task

_ROUNDING_ERROR = 2 * np.finfo(np.float32).eps
_CLIP_FACTOR = 1e9


class StubEnv(gymnasium.Env[Any, Any]):
    """Holds the spaces of an environment that is stepped elsewhere."""

    schema: Schema | None = None

    def __init__(self, observations: gymnasium.Space[Any], actions: gymnasium.Space[Any]) -> None:
        self.observation_space, self.action_space = observations, actions


def build_task(
    model: BaseAlgorithm, normalizer: VecNormalize | None, schema: SchemaLike | None
) -> Task:
    """Return `model`'s task, with the names of its environments unless `schema` is given."""
    envs, shape = model.env, model.observation_space.shape
    if normalizer and (raw_shape := normalizer.observation_space.shape) != shape:
        raise CoachableError(
            f"rules need raw observations, but VecNormalize's shape {raw_shape} is not the "
            f"model's {shape}: make VecNormalize the last wrapper"
        )
    if np.any(start := getattr(model.action_space, "start", 0)):
        raise CoachableError(
            f"action_space.start is {start}, but Stable-Baselines3 needs actions that count from "
            "0: use gymnasium.wrappers.TransformAction, or coachable.Agent(task, learner=...)"
        )
    if envs is not None and is_vecenv_wrapped(envs, VecTransposeImage):
        raise CoachableError(
            "Stable-Baselines3 transposes these observations as images, so rules would read the "
            "wrong features: wrap the task in gymnasium.wrappers.FlattenObservation"
        )
    stub = StubEnv(model.observation_space, model.action_space)
    stub.schema = find_vec_env_schema(envs) if envs else None
    return Task.create(stub, schema)


def find_vec_env_schema(envs: VecEnv) -> Schema | None:
    """Return the environments' own names, unless a wrapper has changed what they refer to."""
    inner = envs.unwrapped
    if (envs.observation_space, envs.action_space) != (inner.observation_space, inner.action_space):
        return None
    with contextlib.suppress(CoachableError):  # Without advice, any spaces are accepted.
        unnamed = build_schema(envs.observation_space, envs.action_space)
        own_schema = getattr(inner, "schema", None)
        names = own_schema if isinstance(own_schema, Schema) else call_in_env(envs, find_env_names)
        return apply_names(unnamed, names)
    return None


def attach_stub_env(normalizer: VecNormalize) -> None:
    """Make a `VecNormalize` that was loaded without an environment picklable again."""
    if normalizer.venv is None:
        stub = StubEnv(normalizer.observation_space, normalizer.action_space)
        normalizer.set_venv(DummyVecEnv([lambda: stub]))


def flatten_observations(codec: ObservationCodec, observations: Any) -> Floats:
    """Return (observations, features) states, for one observation or a batch."""
    return np.atleast_2d(codec.flatten(observations))


def reshape_stored(observations: Any, space: Any) -> Any:
    """Convert a replay buffer's arrays or tensors, in which a Discrete has an extra axis."""
    if isinstance(observations, dict):
        return {key: reshape_stored(value, space[key]) for key, value in observations.items()}
    return torch.as_tensor(observations).numpy(force=True).reshape(-1, *space.shape)


def expand_clipped(observations: Any, normalizer: VecNormalize) -> Any:
    """Move each value that `normalizer` has clipped much further out, where it may have been."""
    if isinstance(observations, dict):
        keys = normalizer.norm_obs_keys or ()
        return observations | {key: expand_clipped(observations[key], normalizer) for key in keys}
    values = np.asarray(observations)  # The dtype stays, so that other values round as before.
    return np.where(
        np.abs(values) >= np.float32(normalizer.clip_obs), _CLIP_FACTOR * values, values
    )


def unnormalize_states(
    codec: ObservationCodec, observations: Any, normalizer: VecNormalize | None
) -> Floats:
    """Return the raw states of normalized `observations`. Clipping cannot be undone."""
    if normalizer is None or not normalizer.norm_obs:
        return flatten_observations(codec, observations)
    states = flatten_observations(codec, normalizer.unnormalize_obs(observations))
    zeros = codec.unflatten(np.zeros(states.shape[1]))
    offsets = np.abs(states - flatten_observations(codec, normalizer.unnormalize_obs(zeros)))
    # Digits beyond float32's precision are noise, which would decide `x > 0` where x was 0.
    scales = 10.0 ** -np.ceil(np.log10(_ROUNDING_ERROR * offsets + 1e-30))
    return np.asarray(np.round(states * scales) / scales)
