"""Many matches of a soccer game, stepped in one compiled call."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from coachable.arrays import Bools, Floats
from coachable.errors import CoachableError
from coachable.soccer.batch import METADATA, MatchBatch
from coachable.soccer.engine.records import Outcome, Phase
from coachable.soccer.game import Game
from coachable.soccer.rendering import Frame, Renderer
from coachable.soccer.tasks import resolve_game

MAX_ENVS = 100_000


class SoccerVectorEnv(VectorEnv[Any, Any, Any]):
    """Equivalent to `num_envs` instances of `SoccerEnv`, with the same arguments.

    The step after an episode's end ignores its action and starts the next episode.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        game: Game | str,
        num_envs: int = 1,
        *,
        sensor_noise: bool = True,
        render_mode: str | None = None,
        server: str | None = None,
        **options: Any,
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS:
            raise CoachableError(f"num_envs must be from 1 to {MAX_ENVS:,}, got {num_envs}")
        self.game = resolve_game(game, options)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self._batch = MatchBatch(self.game, num_envs, sensor_noise, render_mode, server)
        self.schema = self._batch.schema
        self.single_observation_space = self._batch.observation_space
        self.single_action_space = self._batch.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._renderer = Renderer(self.game) if render_mode else None
        self._is_seeded = False

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Reset all environments. An integer `seed` gives `seed + i` to environment `i`."""
        if options and "reset_mask" in options:
            raise CoachableError("reset_mask is not supported: environments reset automatically")
        for env_index, env_seed in enumerate(self._expand_seeds(seed)):
            if env_seed is not None or not self._is_seeded:
                self._batch.seed_match(env_index, seeding.np_random(env_seed)[0])
        self._is_seeded = True
        self._batch.reset()
        return self._batch.observations.copy(), {}

    def step(
        self, actions: ArrayLike
    ) -> tuple[NDArray[np.float32], Floats, Bools, Bools, dict[str, Any]]:
        batch = self._batch
        if not self._is_seeded:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        batch.actions[:] = self._validate_actions(np.asarray(actions))
        was_active = batch.matches["phase"] != Phase.DONE.value
        batch.step()

        outcomes = batch.results["outcome"]
        is_done = outcomes != Outcome.NONE.value
        info: dict[str, Any] = {}
        for key in ("cycles", "action_succeeded"):
            info[key], info[f"_{key}"] = batch.results[key].copy(), was_active.copy()
        if is_done.any():
            info["outcome"] = np.where(is_done, batch.outcome_names[outcomes], None)
            info["_outcome"] = is_done
            if batch.reports_success:
                info["is_success"], info["_is_success"] = batch.is_success[outcomes], is_done.copy()
        observations, rewards = batch.observations.copy(), batch.results["reward"].copy()
        terminated, truncated = batch.is_terminated[outcomes], batch.is_truncated[outcomes]
        return observations, rewards, terminated, truncated, info

    def render(self) -> tuple[Frame, ...] | None:
        if self._renderer is None:
            return None
        return tuple(self._renderer.render_match(match) for match in self._batch.matches)

    def close_extras(self, **options: Any) -> None:
        self._batch.close()

    def _expand_seeds(self, seed: int | Sequence[int | None] | None) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not isinstance(seed, Sequence):
            super().reset(seed=seed)
            return range(seed, seed + self.num_envs)
        if len(seed) != self.num_envs:
            raise CoachableError(f"expected one seed or {self.num_envs} seeds, got {len(seed)}")
        return seed

    def _validate_actions(self, actions: NDArray[Any]) -> NDArray[Any]:
        if actions.shape != (self.num_envs,):
            raise CoachableError(
                f"expected actions of shape ({self.num_envs},), got {actions.shape}"
            )
        if actions.dtype.kind not in "iu":
            raise self._batch.build_action_error(actions.item(0))
        is_invalid = (actions < 0) | (actions >= len(self.schema.actions))
        if is_invalid.any():
            raise self._batch.build_action_error(actions[is_invalid].item(0))
        return actions
