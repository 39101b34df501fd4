"""One environment and its current episode. Every `reset` and `step` goes through here."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from gymnasium import Wrapper
from gymnasium.wrappers import TimeLimit

from coachable.arrays import Bools, Floats
from coachable.envs.contract import Env, call_reset, call_step, list_layers
from coachable.envs.episode_log import EpisodeLog
from coachable.envs.lockstep import MemberEnv
from coachable.envs.masks import (
    MASK_KEYS,
    MASK_METHOD,
    find_mask_columns,
    intersect_schema_masks,
    read_mask_method,
)
from coachable.envs.seeding import SEED_LIMIT, EnvSeeder, seed_global_generators
from coachable.envs.spaces import ObservationCodec, StateValidator
from coachable.envs.transitions import Transition
from coachable.errors import CoachableError
from coachable.rules.schema import Schema

MAX_EPISODE_STEPS = 100_000
"""Without a time limit or a budget in steps, a longer episode is taken to be endless."""


class EnvSlot:
    """Runs episodes and records them in an episode log, which other slots may share.

    A reset is seeded from `seed` and the episode's index in the log, so the episode does not
    depend on which slot runs it, or on whether the process was restarted. It also seeds the global
    generators, so the caller must hold a `GlobalRngScope`.
    """

    def __init__(
        self,
        env: Env,
        codec: ObservationCodec,
        schema: Schema,
        episode_log: EpisodeLog,
        seed: np.random.SeedSequence,
    ) -> None:
        self.env = env
        self._codec, self._schema, self._log = codec, schema, episode_log
        self._first_seed = int(seed.generate_state(1)[0])
        self._seeder = EnvSeeder(env, self._first_seed)
        self._max_steps = math.inf if _has_time_limit(env) else MAX_EPISODE_STEPS
        self._validator = StateValidator(schema)
        self._mask_columns = find_mask_columns(codec, schema.mask_size)
        self._has_mask_method = _has_mask_method(env)
        self._full_mask = np.ones(schema.mask_size, dtype=np.bool_)
        self._no_values = np.full(schema.mask_size, np.nan)
        self._return = 0.0
        self.is_active = False
        self.episode = -1
        self.node = 0
        """The demonstrator's recurrent state."""
        self.state = np.zeros(len(schema.features))
        self.mask = self._full_mask
        self.info: dict[str, Any] = {}

    @property
    def is_at_start(self) -> bool:
        return not self._log.steps[self.episode]

    def reset(self) -> None:
        seed = (self._first_seed + len(self._log.steps)) % SEED_LIMIT
        seed_global_generators(seed)
        self._seeder.seed_episode(len(self._log.steps))
        self._observe(*call_reset(self.env, seed))
        self.episode = self._log.start_episode()
        self.is_active, self.node, self._return = True, 0, 0.0

    def step(self, action: Any, demonstration_values: Floats | None = None) -> Transition:
        """Take a row of `Actions`. Only a demonstrator gives `demonstration_values`."""
        state, mask = self.state, self.mask
        # If the environment raises, the episode stays unfinished and the next call resets.
        self.is_active = False
        if not self._log.is_step_limited and self._log.steps[self.episode] >= self._max_steps:
            raise CoachableError(
                f"an episode has not ended after {self._max_steps:,} steps: "
                "give the budget in steps (--steps), or give the task a time limit"
            )
        result = call_step(self.env, self.encode_action(action))
        self._log.record_step(self.episode)
        observation, raw_reward, terminated, truncated, info = result
        reward = self._parse_reward(raw_reward)
        self._observe(observation, info, bool(terminated), bool(truncated))
        self._return += reward
        if self._log.rewards is not None:
            self._log.rewards.append(reward)
        self.is_active = not (terminated or truncated)
        if not self.is_active:
            self.finish_episode()
        return Transition(
            self.episode,
            state,
            mask,
            action,
            reward,
            self.state,
            self.mask,
            bool(terminated),
            bool(truncated),
            _parse_flag(info.get("action_succeeded")),
            demonstration_values is not None,
            self._no_values if demonstration_values is None else demonstration_values,
        )

    def encode_action(self, action: Any) -> Any:
        vector = self._schema.vector
        return vector.encode(action) if vector else action + self._schema.first_action

    def finish_episode(self) -> None:
        self.is_active = False
        success = _parse_flag(self.info.get("is_success"))
        self._log.finish_episode(self.episode, self._return, success)

    def _parse_reward(self, value: Any) -> float:
        try:
            reward = float(value if isinstance(value, float | int) else np.asarray(value).item())
        except TypeError, ValueError:
            raise self._build_error(f"expected one number as the reward, got {value!r}") from None
        if not math.isfinite(reward):
            raise self._build_error(f"expected a finite reward, got {reward}")
        return reward

    def _observe(
        self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False
    ) -> None:
        try:
            state = self._codec.flatten(observation)
            if state.ndim != 1:
                raise CoachableError(
                    f"expected one observation of {self.env.observation_space}, "
                    f"got a batch of {len(state)}: it has one dimension too many"
                )
            self._validator.validate(state, is_final=terminated or truncated)
            self.mask = self._read_mask(state, info, terminated, truncated)
        except CoachableError as error:
            raise self._build_error(str(error)) from None
        self.state, self.info = state, info

    def _read_mask(self, state: Floats, info: Any, terminated: bool, truncated: bool) -> Bools:
        masks = [mask for mask in map(info.get, MASK_KEYS) if mask is not None]
        if self._mask_columns:
            masks.append(state[self._mask_columns])
        # After the final step the method may index past the end of its data.
        if self._has_mask_method and not terminated:
            with contextlib.suppress(*[LookupError] * truncated):
                masks.append(read_mask_method(self.env))
        if not (masks and self._schema.mask_size):
            return self._full_mask
        mask: Bools = intersect_schema_masks(masks[:1] if terminated else masks, self._schema)[0]
        return mask

    def _build_error(self, message: str) -> CoachableError:
        return CoachableError(f"step {self._log.total_steps}: {message}")


def start_members(slots: Iterable[EnvSlot]) -> list[EnvSlot]:
    """Reset those of a vector environment's idle `slots` that can start, and return them."""
    started = []
    for slot in slots:
        if cast("MemberEnv", slot.env).can_reset:
            slot.reset()
            started.append(slot)
    return started


def step_members(slots: Sequence[EnvSlot], actions: Iterable[Any]) -> None:
    """Step a vector environment. Each of its active `slots` must then take its own `step`."""
    pairs = zip(slots, actions, strict=True)
    lockstep = cast("MemberEnv", slots[0].env).lockstep
    lockstep.step({slot.env: slot.encode_action(action) for slot, action in pairs})


def _has_mask_method(env: Env) -> bool:
    """An inner environment's masks do not apply outside a wrapper that changes the actions."""
    if hasattr(env, MASK_METHOD) or not isinstance(env, Wrapper):
        return hasattr(env, MASK_METHOD)
    return env.action_space == env.env.action_space and _has_mask_method(env.env)


def _has_time_limit(env: Env) -> bool:
    return any(isinstance(layer, TimeLimit) for layer in list_layers(env))


def _parse_flag(value: Any) -> float:
    return math.nan if value is None else float(bool(value))
