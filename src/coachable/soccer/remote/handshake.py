"""Connecting the trainer and the players to a server, which may have had earlier clients."""

import time
from collections.abc import Sequence

from coachable.soccer.engine.records import MAX_TEAM_SIZE
from coachable.soccer.engine.referee import BENCHMARK_STAMINA_INCREMENT
from coachable.soccer.remote.connection import (
    Address,
    CommandRejectedError,
    MalformedMessageError,
    ServerError,
    UdpConnection,
)
from coachable.soccer.remote.messages import TEAM_NAMES, VERSION, PlayerId, parse_server_params

REQUIRED_SETTINGS = {
    "synch_mode": "1",
    "coach": "1",
    "coach_w_referee": "0",
    "fullstate_l": "1",
    "stamina_inc_max": f"{BENCHMARK_STAMINA_INCREMENT:g}",
    "stamina_capacity": "-1",
}
"""Synchronous cycles, no referee, exact state reports and unlimited stamina."""

GOALIE_ID = PlayerId("r", 1)
"""A team's goalie is permanent. In a game without a goalie, this player is a normal defender."""

TRAINER_TIMEOUT_SECONDS = 3.0
"""A trainer has no disconnect command, so the server detects its exit a cycle or two later."""
_RETRY_INTERVAL_SECONDS = 0.1

_OTHER_TEAMS_MESSAGE = "other teams have played on it and stay registered: restart it"


def connect_trainer(connection: UdpConnection, address: Address) -> None:
    """Connect as the trainer, and check that the settings are correct and the pitch is empty."""
    _init_trainer(connection, address._replace(port=address.port + 1))
    settings = parse_server_params(connection.receive_until("(server_param")[-1])
    if names := [name for name, value in REQUIRED_SETTINGS.items() if settings.get(name) != value]:
        raise _build_settings_error(names)
    connection.send("(look)")
    if "((p " in connection.receive_until("(ok look")[-1]:
        raise ServerError("its teams are in use: other players are on the pitch")
    # The server waits for the trainer only with `eye on`, and rejects `reconnect` during play.
    for command in ("(eye on)", "(change_mode before_kick_off)"):
        connection.send(command)
        connection.receive_until("(ok ")


def connect_player(
    connection: UdpConnection, address: Address, side: str, used_ids: Sequence[PlayerId]
) -> PlayerId:
    """Register a new player or, because the server never frees an id, reconnect as an earlier one.

    `init` must be rejected first: the server also accepts `reconnect` for an id that was never
    registered, but that player cannot move.
    """
    team = TEAM_NAMES[side]
    team_ids = (PlayerId(side, number) for number in range(1, MAX_TEAM_SIZE + 1))
    free_id = next(player_id for player_id in team_ids if player_id not in used_ids)
    role = " (goalie)" if free_id == GOALIE_ID else ""
    try:
        reply = connection.connect(address, f"(init {team} {VERSION}{role})")
        return _parse_init_reply(reply, side)
    except CommandRejectedError as error:
        if error.reason == "no_more_team":
            raise ServerError(_OTHER_TEAMS_MESSAGE) from None
        if error.reason != "no_more_player_or_goalie_or_illegal_client_version":
            raise
    try:
        connection.connect(address, f"(reconnect {team} {free_id.number})")
    except ServerError:
        raise ServerError(f"the team {team} is full: restart it") from None
    return free_id


def _init_trainer(connection: UdpConnection, trainer_address: Address) -> None:
    deadline = time.monotonic() + TRAINER_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            if connection.connect(trainer_address, f"(init {VERSION})") != "(init ok)":
                raise ServerError(f"port {trainer_address.port} is not its trainer port")
            return
        except CommandRejectedError as error:
            if error.reason == "connected_offline_coach_without_coach_mode":
                raise _build_settings_error(["coach"]) from None
            if error.reason != "already_have_offline_coach":
                raise
        time.sleep(_RETRY_INTERVAL_SECONDS)
    raise ServerError("another trainer is connected; a server runs one match at a time")


def _parse_init_reply(reply: str, expected_side: str) -> PlayerId:
    match reply.split():
        case ["(init", side, number, _] if number.isdecimal():
            if side != expected_side:
                raise ServerError(_OTHER_TEAMS_MESSAGE)
            return PlayerId(side, int(number))
    raise MalformedMessageError(reply)


def _build_settings_error(names: Sequence[str]) -> ServerError:
    options = " ".join(f"server::{name}={REQUIRED_SETTINGS[name]}" for name in names)
    return ServerError(f"wrong settings: restart it with {options}")
