"""A source model's inputs: its `VecEnv` wrappers, masks and recurrent state."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from coachable.arrays import Bools
from coachable.envs.masks import MASK_KEYS
from coachable.envs.vector import has_base_class

type _Transform = Callable[[Any], Any]

_PASSIVE_WRAPPERS = "VecMonitor", "VecCheckNan", "VecVideoRecorder"
_TRANSFORM_BUILDERS: dict[str, Callable[[Any], _Transform]] = {
    "VecNormalize": lambda wrapper: wrapper.normalize_obs,
    "VecFrameStack": lambda wrapper: _FrameStacker(wrapper),
    "VecTransposeImage": lambda wrapper: wrapper.transpose_observations,
    "VecExtractDictObs": lambda wrapper: lambda observation: observation[wrapper.key],
}


def list_vec_wrappers(model: Any) -> tuple[list[Any], str | None]:
    """Return the `VecEnv` wrappers that can be applied to an observation, innermost first.

    The second value names the outermost one that cannot. Those inside it are omitted.
    """
    if (envs := getattr(model, "env", None)) is None:
        return list(filter(None, [getattr(model, "normalizer", None)])), None
    wrappers: list[Any] = []
    while has_base_class(envs, "VecEnvWrapper"):
        if has_base_class(envs, *_TRANSFORM_BUILDERS):
            wrappers.insert(0, envs)
        elif not has_base_class(envs, *_PASSIVE_WRAPPERS):
            return wrappers, type(envs).__name__
        envs = envs.venv
    return wrappers, None


class ModelPolicy:
    """A model's deterministic policy, for one episode at a time."""

    def __init__(self, model: Any, vec_wrappers: list[Any]) -> None:
        self._model, self._vec_wrappers = model, vec_wrappers
        # An override may pass its parent's keywords on as **kwargs.
        methods = model.predict, *(vars(base).get("predict") for base in type(model).__mro__)
        names = {*inspect.signature(method).parameters for method in filter(callable, methods)}
        self._mask_keyword = next((key for key in reversed(MASK_KEYS) if key in names), None)
        self._takes_state = {"state", "episode_start"} <= names
        self.reset()

    def reset(self) -> None:
        self._state, self._is_episode_start = None, True
        self._transforms = [
            build(wrapper)
            for wrapper in self._vec_wrappers
            for name, build in _TRANSFORM_BUILDERS.items()
            if has_base_class(wrapper, name)
        ]

    def select_action(self, observation: Any, mask: Bools | None) -> Any:
        for transform in self._transforms:
            observation = transform(observation)
        keywords: dict[str, Any] = {"deterministic": True}
        if self._takes_state:
            keywords |= {"state": self._state, "episode_start": np.array([self._is_episode_start])}
        if self._mask_keyword and mask is not None:
            keywords[self._mask_keyword] = mask
        action, self._state = self._model.predict(observation, **keywords)
        self._is_episode_start = False
        return np.asarray(action)[()]


class _FrameStacker:
    """Stacks one episode's observations in a copy of a `VecFrameStack`'s buffer."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper, self._stack = wrapper, None

    def __call__(self, observation: Any) -> Any:
        space = self._wrapper.venv.observation_space
        batch: Any = create_empty_array(space, 1)
        concatenate(space, [observation], batch)
        if self._stack is None:
            self._stack = copy.deepcopy(self._wrapper.stacked_obs)
            stacked = self._stack.reset(batch)
        else:
            stacked, _ = self._stack.update(batch, np.zeros(1, np.bool_), [{}])
        return next(iterate(self._wrapper.observation_space, stacked))
