"""A soccer game as a Gymnasium environment."""

import operator
from collections import deque
from typing import Any, SupportsIndex

import gymnasium
import numpy as np
from numpy.typing import NDArray

from coachable.errors import CoachableError
from coachable.soccer.batch import METADATA, MatchBatch
from coachable.soccer.engine.records import Outcome, Phase
from coachable.soccer.game import Game
from coachable.soccer.rendering import TRAIL_CYCLES, Frame, Renderer
from coachable.soccer.tasks import resolve_game

type Observation = NDArray[np.float32]

_NO_OUTCOME = Outcome.NONE.value


class SoccerEnv(gymnasium.Env[Observation, SupportsIndex]):
    """One step is one decision of the attacker who has the ball.

    Args:
        game: A `Game`, or the name of a built-in family such as `"breakaway"`.
        sensor_noise: False gives every player the exact state.
        render_mode: None or `"rgb_array"`.
        server: `"HOST:PORT"` of a running rcssserver, to use its physics. `reset` connects
            and `close` disconnects.
        options: For a built-in family: `players`, `field_size` and `time_limit`.

    A step's `info` has `cycles` and `action_succeeded`. The final step's also has `outcome`
    and, where the game can be won, `is_success`.
    """

    metadata = METADATA

    def __init__(
        self,
        game: Game | str,
        *,
        sensor_noise: bool = True,
        render_mode: str | None = None,
        server: str | None = None,
        **options: Any,
    ) -> None:
        self.game = resolve_game(game, options)
        self.render_mode = render_mode
        self._batch = MatchBatch(self.game, 1, sensor_noise, render_mode, server)
        self.schema = self._batch.schema
        self.policies = dict(self.game.policies)
        self.observation_space = self._batch.observation_space
        self.action_space = self._batch.action_space
        self._renderer = Renderer(self.game) if render_mode else None
        self._is_seeded = self._is_active = False
        # Each step's initial state and action, or None for a reset. The ball's trail needs no more.
        self._unrecorded_steps: deque[tuple[bytes, int | None]] = deque(maxlen=TRAIL_CYCLES + 1)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._is_seeded:
            self._batch.seed_match(0, self.np_random)
        self._batch.reset()
        self._is_seeded = self._is_active = True
        if self._renderer is not None:
            self._unrecorded_steps.clear()
            self._unrecorded_steps.append((self._batch.matches.tobytes(), None))
        return self._batch.observations[0].copy(), {}

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        batch = self._batch
        if not self._is_active:
            raise gymnasium.error.ResetNeeded("step() requires an active episode; call reset()")
        try:
            index = operator.index(action)
        except TypeError:
            raise batch.build_action_error(action) from None
        if not 0 <= index < len(self.schema.actions):
            raise batch.build_action_error(action)
        if self._renderer is not None and batch.params["remote_physics"]:
            self._step_and_record(self._replay_steps(self._renderer), index)
        else:
            if self._renderer is not None:
                self._unrecorded_steps.append((batch.matches.tobytes(), index))
            batch.actions[0] = index
            batch.step()

        reward, cycles, outcome, succeeded = batch.results.item(0)
        observation = batch.observations[0].copy()
        info = {"cycles": cycles, "action_succeeded": succeeded}
        if outcome == _NO_OUTCOME:
            return observation, reward, False, False, info
        self._is_active = False
        info["outcome"] = batch.outcome_names[outcome]
        if batch.reports_success:
            info["is_success"] = bool(batch.is_success[outcome])
        truncated = bool(batch.is_truncated[outcome])
        return observation, reward, not truncated, truncated, info

    def render(self) -> Frame | None:
        return None if self._renderer is None else self._replay_steps(self._renderer).render_frame()

    def close(self) -> None:
        self._batch.close()

    def step_frames(self) -> list[Frame]:
        """Return one frame for every cycle of the last step, which shows a pass in flight."""
        if self._renderer is None:
            raise CoachableError('step_frames requires render_mode="rgb_array", got None')
        return self._replay_steps(self._renderer).render_step_frames()

    def _replay_steps(self, renderer: Renderer) -> Renderer:
        """Repeat the latest steps cycle by cycle. That is slow, so only rendering does it.

        A match holds its random state, so the replay ends in the current state again.
        """
        while self._unrecorded_steps:
            state, action = self._unrecorded_steps.popleft()
            self._batch.matches[:] = np.frombuffer(state, self._batch.matches.dtype)
            if action is None:
                renderer.reset(self._batch.matches[0])
            else:
                self._step_and_record(renderer, action)
        return renderer

    def _step_and_record(self, renderer: Renderer, action: int) -> None:
        self._batch.actions[0] = action
        renderer.start_step(self.schema.actions[action])
        while True:
            self._batch.step(single_cycle=True)
            match = self._batch.matches[0]
            renderer.record_cycle(match)
            if match.phase != Phase.RUNNING:
                return
