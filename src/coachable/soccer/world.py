"""The server's physics without a referee or team play, driven by server commands."""

import cmath
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from coachable.errors import CoachableError, format_unknown_name
from coachable.soccer.engine import records, server
from coachable.soccer.engine.loop import step_physics
from coachable.soccer.engine.records import MAX_PLAYERS, NO_PLAYER, CommandType
from coachable.storage.config import ConfigModel, validate_config

_SIGNATURES: dict[str, list[tuple[str, ...]]] = {
    "dash": [("power",), ("power", "angle")],
    "turn": [("angle",)],
    "kick": [("power", "angle")],
    "catch": [("angle",)],
}


class _BodyConfig(ConfigModel):
    pos: tuple[float, float]
    vel: tuple[float, float] = (0.0, 0.0)


class _PlayerConfig(_BodyConfig):
    side: Literal["left", "right"] = "left"
    goalie: bool = False
    body: float = 0.0
    stamina: Annotated[float, Field(ge=0)] = server.MAX_STAMINA
    effort: Annotated[float, Field(ge=0)] = 1.0
    recovery: Annotated[float, Field(ge=0)] = 1.0


class _WorldConfig(ConfigModel):
    ball: _BodyConfig
    players: Annotated[list[_PlayerConfig], Field(max_length=MAX_PLAYERS)]


class World:
    """A ball and players that move as on rcssserver 19, with no referee.

    Args:
        initial: `{"ball": {"pos", "vel"}, "players": [...]}`. A player has `pos`, and may have
            `vel`, `body`, `side`, `goalie`, `stamina`, `effort` and `recovery`.
        noise: Whether to add the server's noise to movements, turns and kicks.
        seed: The seed of that noise.
    """

    def __init__(
        self, initial: Mapping[str, Any], noise: bool = False, seed: int | None = None
    ) -> None:
        state = validate_config(_WorldConfig, initial, where="initial state")
        self._matches = records.allocate_records(records.Match)
        match = self._matches[0]
        match.random_state = np.random.default_rng(seed).bit_generator.random_raw()
        match.noise_scale = float(noise)
        match.stamina_increment = server.STAMINA_INCREMENT
        match.catcher = NO_PLAYER
        match.player_count = len(state.players)
        match.ball.pos, match.ball.vel = complex(*state.ball.pos), complex(*state.ball.vel)
        for player, config in zip(match.players, state.players, strict=False):
            player.pos, player.vel = complex(*config.pos), complex(*config.vel)
            player.heading = cmath.rect(1, math.radians(config.body))
            player.own_goal_x = -server.GOAL_LINE if config.side == "left" else server.GOAL_LINE
            player.is_goalie = config.goalie
            player.stamina, player.effort = config.stamina, config.effort
            player.recovery = config.recovery

    @property
    def state(self) -> dict[str, Any]:
        """The ball, the players, and whether a goalie has `caught` the ball."""
        match = self._matches[0]
        players = [
            _serialize_motion(player)
            | {"body": math.degrees(cmath.phase(player.heading))}
            | {name: float(player[name]) for name in ("stamina", "effort", "recovery")}
            for player in match.players[: match.player_count]
        ]
        caught = bool(match.catcher != NO_PLAYER)
        return {"ball": _serialize_motion(match.ball), "players": players, "caught": caught}

    def step(self, commands: Sequence[Sequence[Any] | None]) -> dict[str, Any]:
        """Run one cycle, and return the new state.

        Each player's command is None, `["dash", power]`, `["dash", power, direction]`,
        `["turn", moment]`, `["kick", power, direction]` or `["catch", direction]`.
        """
        match = self._matches[0]
        if len(commands) != match.player_count:
            raise CoachableError(f"expected {match.player_count} commands, got {len(commands)}")
        for player, command in zip(match.players, commands, strict=False):
            player.command = _parse_command(command)
        step_physics(match)
        return self.state


def _serialize_motion(body: Any) -> dict[str, Any]:
    pos, vel = complex(body.pos), complex(body.vel)
    return {"pos": [pos.real, pos.imag], "vel": [vel.real, vel.imag]}


def _parse_command(command: Sequence[Any] | None) -> tuple[CommandType, float, float]:
    if not command:
        return CommandType.NONE, 0.0, 0.0
    name, *arguments = command
    if name not in _SIGNATURES:
        raise CoachableError(format_unknown_name("command", str(name), _SIGNATURES))
    signatures = _SIGNATURES[name]
    if all(isinstance(argument, Real) and math.isfinite(argument) for argument in arguments):
        for signature in signatures:
            if len(signature) == len(arguments):
                values = dict(zip(signature, arguments, strict=True))
                return CommandType[name.upper()], values.get("power", 0.0), values.get("angle", 0.0)
    raise CoachableError(f"expected ['{name}', {', '.join(signatures[-1])}], got {command!r}")
