"""Action masks in Stable-Baselines3's loops: from `info`, a method or a Dict observation."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from coachable.arrays import Bools
from coachable.deep.sb3_internals import AlgorithmHooks, CallbackProxy
from coachable.envs.contract import Env
from coachable.envs.masks import (
    MASK_KEYS,
    MASK_METHOD,
    find_mask_columns,
    intersect_masks,
    read_mask_method,
)
from coachable.envs.spaces import ObservationCodec
from coachable.envs.vector import call_in_env
from coachable.errors import CoachableError

_TERMINAL_KEY = "terminal_action_mask"


class MaskMixin(AlgorithmHooks):
    """Tracks the training environments' masks, as (environments, actions), or None without any."""

    _mask_key: str | None = None  # In a Dict observation.
    _reported_masks: Bools | None = None  # From the latest infos and observations.
    _saved_normalizer: VecNormalize | None = None
    _has_mask_attribute = _is_mask_callable = False

    @property
    def normalizer(self) -> VecNormalize | None:
        """The environment's `VecNormalize`, or the saved one if there is no environment."""
        return self._saved_normalizer if self.env is None else self.get_vec_normalize_env()

    def finish_setup(self) -> None:
        # Only the innermost space has the mask's own shape, if frames are stacked.
        space = self.env.unwrapped.observation_space if self.env else self.observation_space
        key = _find_mask_key(space, self._mask_size) or self._mask_key
        self._mask_key = key if key in getattr(self.observation_space, "spaces", ()) else None

    def prepare_rollouts(self, *, has_reset: bool) -> None:
        assert self.env is not None
        self._has_mask_attribute = False
        with contextlib.suppress(NotImplementedError):  # A custom VecEnv may have no `get_attr`.
            self._has_mask_attribute = bool(self._mask_size) and self.env.has_attr(MASK_METHOD)
        if self._has_mask_attribute:
            is_callable = call_in_env(self.env, _has_callable_mask)
            if is_callable is None:
                is_callable = callable(self.env.get_attr(MASK_METHOD, 0)[0])
            self._is_mask_callable = is_callable
        if has_reset:
            self.record_masks(
                self.last_observations,
                self.env.unwrapped.reset_infos,
                np.ones(self.n_envs, np.bool_),
            )

    def collect_rollouts(self, env: VecEnv, callback: Any, *args: Any, **kwargs: Any) -> Any:
        callback = _MaskCallback(self, callback)
        return super().collect_rollouts(env, callback, *args, **kwargs)  # type: ignore[misc]

    def record_masks(self, observations: Any, infos: Sequence[Any], starts: Bools) -> None:
        """`starts` says which of the observations are an episode's first."""
        if self._mask_size:
            self._reported_masks = self.combine_masks(observations, *self._read_infos(infos))

    def read_current_masks(self) -> Bools | None:
        """Return the masks for the next actions. The method is read late, after any callback."""
        if self.env is None or not self._has_mask_attribute:
            return self._reported_masks
        read = self.env.env_method if self._is_mask_callable else self.env.get_attr
        return self._intersect([self._reported_masks, self._stack(read(MASK_METHOD))])

    def fill_masks(self, masks: Bools | None) -> Bools:
        """Return a copy of the environments' `masks`, in which None allows every action."""
        return np.ones((self.n_envs, self._mask_size), np.bool_) if masks is None else masks.copy()

    def read_terminal_mask(self, info: Any) -> Bools | None:
        """Return the mask of a truncated episode's last observation."""
        masks = (info.get(key) for key in (*MASK_KEYS, _TERMINAL_KEY))
        return self.combine_masks(info["terminal_observation"], *masks)

    def report_terminal_masks(self) -> None:
        """Have the method read before an automatic reset, which starts another episode."""
        for index in range(self.n_envs if self._has_mask_attribute else 0):
            call_in_env(self.env, _TerminalMaskStep.install, index)

    def combine_masks(self, observations: Any, *masks: Any) -> Bools | None:
        """Return what `masks` allow, together with any mask in `observations`."""
        if (key := self._mask_key) is None:
            return self._intersect(masks)
        size, normalizer = self._mask_size, self.normalizer
        values = np.asarray(observations[key])[..., -size:]  # The newest frame of a stack.
        if normalizer and normalizer.norm_obs and key in (normalizer.norm_obs_keys or ()):
            # Clipping cannot be undone, so select the nearer of the normalized 0 and 1.
            moments: Any = normalizer.obs_rms[key]
            levels = ([[0], [1]] - moments.mean) / np.sqrt(moments.var + normalizer.epsilon)
            values = values > levels.clip(-normalizer.clip_obs, normalizer.clip_obs).mean(0)[-size:]
        return self._intersect([*masks, values])

    def build_predict_masks(self, observation: Any, *masks: Any) -> Bools | None:
        """Return a row for each observation, if there is any mask."""
        if (allowed := self.combine_masks(observation, *masks)) is None:
            return None
        tensor = self.policy.obs_to_tensor(observation)[0]
        row_count = len(next(iter(tensor.values())) if isinstance(tensor, dict) else tensor)
        if len(allowed) not in (1, row_count):
            raise CoachableError(f"expected 1 or {row_count} action masks, got {len(allowed)}")
        return np.broadcast_to(allowed, (row_count, self._mask_size))

    @property
    def _mask_size(self) -> int:
        """As in sb3-contrib, a MultiDiscrete space's masks are concatenated."""
        if isinstance(space := self.action_space, spaces.MultiDiscrete):
            return int(space.nvec.sum())
        return int(space.n) if isinstance(space, spaces.Discrete) else 0

    def _read_infos(self, infos: Sequence[Any]) -> list[Bools | None]:
        return [self._stack([info.get(key) for info in infos]) for key in MASK_KEYS]

    def _stack(self, rows: Sequence[Any]) -> Any:
        if all(row is None for row in rows):
            return None
        full_mask = np.ones(self._mask_size, np.bool_)
        rows = [np.hstack(row) if isinstance(row, tuple) else row for row in rows]
        return np.vstack([self._intersect([full_mask if row is None else row]) for row in rows])  # type: ignore[misc]

    def _intersect(self, masks: Iterable[Any]) -> Bools | None:
        present = [mask for mask in masks if mask is not None]
        return intersect_masks(present, self._mask_size) if present else None


class _MaskCallback(CallbackProxy):
    """Records the masks after every step, even one at which training stops."""

    def __init__(self, model: MaskMixin, callback: Any) -> None:
        super().__init__(callback)
        self._model = model

    def on_step(self) -> Any:
        step = self._locals
        reset_infos, outcomes = step["env"].unwrapped.reset_infos, enumerate(step["dones"])
        infos = [(reset_infos if done else step["infos"])[index] for index, done in outcomes]
        self._model.record_masks(step["new_obs"], infos, step["dones"])
        return self._callback.on_step()


class _TerminalMaskStep:
    """Replaces an environment's `step`, and adds its method's mask to `info` on truncation."""

    def __init__(self, env: Env) -> None:
        self._env, self._step = env, env.step

    @classmethod
    def install(cls, env: Env) -> None:
        if not isinstance(env.step, cls):
            vars(env)["step"] = cls(env)

    def __call__(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self._step(action)
        if truncated and not terminated:
            info = {**info, _TERMINAL_KEY: np.array(read_mask_method(self._env))}
        return observation, reward, terminated, truncated, info


def _has_callable_mask(env: Env) -> bool:
    return callable(env.get_wrapper_attr(MASK_METHOD))


def _find_mask_key(space: Space[Any], action_count: int) -> str | None:
    if not isinstance(space, spaces.Dict):
        return None
    # `from_space` would reject an image beside the mask.
    shapes = {key: leaf.shape or () for key, leaf in space.items()}
    codec = ObservationCodec.restore({"parts": [([key], shapes[key], "") for key in shapes]})
    columns = find_mask_columns(codec, action_count)
    stops = itertools.accumulate(map(math.prod, shapes.values()))
    return columns and dict(zip(stops, shapes, strict=True))[columns.stop]
