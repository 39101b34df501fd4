"""A Gymnasium `VectorEnv` as environments that each have their own episodes, but step together."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from coachable.envs.masks import MASK_METHOD

type _Observed = tuple[Any, dict[str, Any]]
"""An observation and its info."""


class MemberEnv(gymnasium.Env[Any, Any]):
    """Returns its part of the results that its `Lockstep` has already received."""

    def __init__(self, lockstep: Lockstep) -> None:
        self.lockstep = lockstep
        self.observation_space = lockstep.envs.single_observation_space
        self.action_space = lockstep.envs.single_action_space
        self.start: _Observed | None = None
        self.result: Any = None

    @property
    def can_reset(self) -> bool:
        return self.lockstep.needs_reset or self.start is not None

    def reset(self, *, seed: int | None = None, options: object = None) -> _Observed:
        if self.lockstep.needs_reset:
            self.lockstep.reset(seed)
        start, self.start = self.start, None
        assert start is not None
        return start

    def step(self, action: Any) -> Any:
        return self.result


class Lockstep:
    """Hides the autoreset mode.

    Attributes:
        needs_reset: Set it to make the next reset of a member reset, and seed, all of them.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self.envs, self.needs_reset = envs, True
        self.members = [MemberEnv(self) for _ in range(envs.num_envs)]
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._has_mask_method = False
        inner, first = envs.unwrapped, self.members[0]
        if inner.single_action_space == first.action_space:
            self._has_mask_method = self._has_attribute(MASK_METHOD)
            # Names may not apply outside a wrapper, unless that keeps the spaces.
            is_wrapped = bool(inner.spec and inner.spec.kwargs.get("wrappers"))
            if inner.single_observation_space == first.observation_space and not is_wrapped:
                schema = self._call("schema")[0] if self._has_attribute("schema") else None
                vars(first).update(spec=inner.spec, schema=getattr(inner, "schema", schema))

    def reset(self, seed: int | None) -> None:
        starts = self._split(*self.envs.reset(seed=seed))
        for member, start in zip(self.members, starts, strict=True):
            member.start = start
        self.needs_reset = False

    def step(self, actions: Mapping[Any, Any]) -> None:
        """Step the members that are keys of `actions`. The others are between two episodes."""
        self.needs_reset = True  # In case an environment raises.
        space, ignored = self.envs.single_action_space, next(iter(actions.values()))
        rows = [actions.get(member, ignored) for member in self.members]
        batch: Any = create_empty_array(space, len(rows))
        batch = concatenate(space, rows, batch)
        observations, rewards, terminated, truncated, infos = self.envs.step(batch)
        results = starts = self._split(observations, infos)
        is_done = np.logical_or(terminated, truncated)
        if self._mode == AutoresetMode.DISABLED and is_done.any():
            starts = self._split(*self.envs.reset(options={"reset_mask": is_done}))
        for index, member in enumerate(self.members):
            observation, info = results[index]
            if self._mode == AutoresetMode.SAME_STEP and is_done[index]:
                observation, info = info["final_obs"], info.get("final_info", {})
            member.result = observation, rewards[index], terminated[index], truncated[index], info
            is_delayed = self._mode == AutoresetMode.NEXT_STEP
            if member not in actions if is_delayed else is_done[index]:
                member.start = starts[index]
        self.needs_reset = False

    def _split(self, observations: Any, infos: Any) -> list[_Observed]:
        if isinstance(infos, dict):
            infos = [_select_info(infos, index) for index in range(len(self.members))]
        if self._has_mask_method:
            masks = self._call(MASK_METHOD)
            infos = [info | {MASK_METHOD: mask} for info, mask in zip(infos, masks, strict=True)]
        # A vector environment may write the next observations into the same arrays.
        rows = map(copy.deepcopy, iterate(self.envs.observation_space, observations))
        return list(zip(rows, infos, strict=True))

    def _has_attribute(self, name: str) -> bool:
        return hasattr(self.envs.unwrapped, "call") and all(self._call("has_wrapper_attr", name))

    def _call(self, *arguments: str) -> Any:
        return self.envs.unwrapped.call(*arguments)  # type: ignore[attr-defined]


def _select_info(infos: dict[str, Any], index: int) -> dict[str, Any]:
    """The array under `_key`, if there is one, says which environments have `key`."""
    return {
        key: _select_info(values, index) if isinstance(values, dict) else values[index]
        for key, values in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][index])
    }
