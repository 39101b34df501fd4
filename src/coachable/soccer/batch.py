"""A batch of matches of one game: the backend of both Gymnasium environments."""

import weakref

import numpy as np
from gymnasium import spaces

from coachable.errors import CoachableError, format_unknown_name
from coachable.soccer.compiler import CompiledGame
from coachable.soccer.engine.loop import advance_matches
from coachable.soccer.engine.records import Match, Outcome, Phase, StepResult, allocate_records
from coachable.soccer.engine.server import CYCLES_PER_SECOND
from coachable.soccer.game import Game
from coachable.soccer.remote.physics import RemotePhysics

RENDER_MODES = ["rgb_array"]
METADATA = {"render_modes": RENDER_MODES, "render_fps": CYCLES_PER_SECOND}


class MatchBatch:
    """The arrays that `advance_matches` reads and writes, and their meaning in Gymnasium."""

    def __init__(
        self, game: Game, size: int, sensor_noise: bool, render_mode: str | None, server: str | None
    ) -> None:
        if server is not None and size > 1:
            raise CoachableError(f"a server runs one match at a time: num_envs={size}, expected 1")
        if render_mode not in (None, *RENDER_MODES):
            raise CoachableError(format_unknown_name("render_mode", str(render_mode), RENDER_MODES))
        if sensor_noise not in (True, False):
            raise CoachableError(f"sensor_noise must be True or False, got {sensor_noise!r}")
        compiled = CompiledGame(game, sensor_noise=sensor_noise)
        self.schema = schema = compiled.schema
        low, high = schema.low.astype(np.float32), schema.high.astype(np.float32)
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Discrete(len(schema.actions))

        self.params = compiled.params
        self.matches = allocate_records(Match, size)
        self.actions = np.zeros(size, dtype=np.int64)
        self.observations = np.zeros((size, len(schema.features)), dtype=np.float32)
        self.results = allocate_records(StepResult, size)
        self._remote_physics = None
        if server is not None:
            self.params["remote_physics"] = True
            self._remote_physics = RemotePhysics(server, game, self.matches[0])
            weakref.finalize(self, self._remote_physics.close)

        # Lookup tables indexed by `Outcome`. A time limit that the agent observes terminates.
        outcomes = np.array(Outcome)
        self.outcome_names = np.array([outcome.name.lower() for outcome in Outcome], dtype=object)
        self.is_truncated = (outcomes == Outcome.TIMEOUT) & ("timeLeft" not in schema.features)
        self.is_terminated = (outcomes != Outcome.NONE) & ~self.is_truncated
        self.is_success = np.isin(outcomes, [Outcome.GOAL, Outcome.CROSSED])
        self.reports_success = game.goalie is not None or game.finish_line is not None

    def seed_match(self, env_index: int, generator: np.random.Generator) -> None:
        self.matches["random_state"][env_index] = generator.bit_generator.random_raw()

    def reset(self) -> None:
        self.matches["phase"] = Phase.DONE.value
        self.step()
        if self._remote_physics is not None:
            self._remote_physics.connect()

    def step(self, single_cycle: bool = False) -> None:
        matches, remote_physics = self.matches, self._remote_physics
        while True:
            advance_matches(
                self.params, matches, self.actions, self.observations, self.results, single_cycle
            )
            if remote_physics is None or matches["phase"][0] != Phase.AWAITING_PHYSICS.value:
                return
            remote_physics.simulate_cycle()
            matches["phase"] = Phase.AWAITING_REFEREE.value

    def close(self) -> None:
        if self._remote_physics is not None:
            self._remote_physics.close()

    def build_action_error(self, action: object) -> CoachableError:
        max_action = len(self.schema.actions) - 1
        return CoachableError(f"action must be an integer from 0 to {max_action}, got {action!r}")
