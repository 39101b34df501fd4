"""Formatting and parsing of the messages of protocol version 19."""

import cmath
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from coachable.soccer.engine.records import CommandType
from coachable.soccer.remote.connection import MalformedMessageError, ServerError

VERSION = "(version 19)"
TEAM_NAMES = {"l": "Attackers", "r": "Defenders"}

_MAX_MAGNITUDE = 1e6  # No valid state has larger values.
_COMMAND_TEMPLATES = {
    CommandType.NONE.value: "",
    CommandType.DASH.value: "(dash {power:.4f} {angle:.4f})",
    CommandType.TURN.value: "(turn {angle:.4f})",
    CommandType.KICK.value: "(kick {power:.4f} {angle:.4f})",
    CommandType.CATCH.value: "(catch {angle:.4f})",
}
_NUMBER = r" ([^ ()]+)"
_CYCLE = re.compile(r"\((?:sense_body|see_global|ok check_ball) (\d{1,10}) ")
_BALL = re.compile(r"\(\(b\)" + 4 * _NUMBER)
_PLAYER = re.compile(r"\(\(p ([lr]) (\d\d?)[ g\d]*\)" + 5 * _NUMBER)
_COLLISION = re.compile(r"\(collision (none|(?: ?\(\w+\))+)\)")


class PlayerId(NamedTuple):
    side: str
    number: int


class BodyState(NamedTuple):
    pos: complex
    vel: complex = 0j
    heading: complex = 1 + 0j


class FullState(NamedTuple):
    ball: BodyState
    players: Sequence[BodyState]


def format_command(command_type: int, power: float, angle: float) -> str:
    return _COMMAND_TEMPLATES[command_type].format(power=power, angle=angle)


def format_move(player: PlayerId | None, state: BodyState) -> str:
    """Return the trainer command that sets the state of `player`, or of the ball for None."""
    name = "ball" if player is None else f"player {TEAM_NAMES[player.side]} {player.number}"
    pos, vel, heading = state
    numbers = (pos.real, pos.imag, math.degrees(cmath.phase(heading)), vel.real, vel.imag)
    return f"(move ({name}) {' '.join(f'{number:.6f}' for number in numbers)})"


def parse_cycle(messages: Sequence[str]) -> int | None:
    """Return the server's cycle from the last message that contains it."""
    return next((int(match[1]) for match in map(_CYCLE.match, reversed(messages)) if match), None)


def parse_server_params(message: str) -> dict[str, str]:
    return dict(re.findall(r"\((\w+) ([^()]*)\)", message))


def parse_full_state(messages: Sequence[str], player_ids: Sequence[PlayerId]) -> FullState:
    """Return the state from one cycle's messages to a player of the left team."""
    message = _find_message("fullstate", messages)
    ball, rows = _BALL.search(message), _PLAYER.findall(message)
    players = {PlayerId(side, int(number)): fields for side, number, *fields in rows}
    if ball is None or not players.keys() >= set(player_ids):
        raise MalformedMessageError(message)
    if len(players) > len(player_ids):
        raise ServerError("other players have joined the match")
    try:
        player_states = [_parse_body(players[player_id]) for player_id in player_ids]
        return FullState(_parse_body([*ball.groups(), "0"]), player_states)
    except ValueError:
        raise MalformedMessageError(message) from None


def parse_collisions(messages: Sequence[str]) -> str:
    """Return a player's collisions in the last cycle, such as `none` or `(ball) (player)`."""
    message = _find_message("sense_body", messages)
    match = _COLLISION.search(message)
    if match is None:
        raise MalformedMessageError(message)
    return match[1]


def has_catch(messages: Sequence[str]) -> bool:
    announcements = (message for message in messages if message.startswith("(hear "))
    return any("referee goalie_catch_ball" in message for message in announcements)


def _find_message(kind: str, messages: Sequence[str]) -> str:
    for message in messages:
        if message.startswith(f"({kind} "):
            return message
    raise ServerError(f"received a cycle with no {kind} message")


def _parse_body(fields: Sequence[str]) -> BodyState:
    x, y, x_speed, y_speed, angle = numbers = [float(field) for field in fields]
    if not sum(map(abs, numbers)) < _MAX_MAGNITUDE:
        raise ValueError(fields)
    return BodyState(complex(x, y), complex(x_speed, y_speed), cmath.rect(1, math.radians(angle)))
