"""The connections of the trainer and all players, synchronized with the server's cycles."""

import math
import time
from collections.abc import Sequence

from coachable.soccer.remote import handshake, messages
from coachable.soccer.remote.connection import (
    TIMEOUT_SECONDS,
    Address,
    MalformedMessageError,
    ServerError,
    UdpConnection,
)
from coachable.soccer.remote.messages import BodyState, FullState, PlayerId

SYNC_TIMEOUT_SECONDS = 1.0
"""The server waits 1.25 s for its clients, and then runs the cycle without their commands."""
_OFF_PITCH_POSITION = 100j
_THINK = "(think)"


class Session:
    """The attackers are the left team. Players are ordered as in a `Match`."""

    def __init__(self, address: Address, attacker_count: int, opponent_count: int) -> None:
        self.player_ids: list[PlayerId] = []
        self.cycle = 0
        self._cycle_start_time = -math.inf
        self._trainer = UdpConnection()
        self._players: list[UdpConnection] = []
        try:
            handshake.connect_trainer(self._trainer, address)
            for side in ["l"] * attacker_count + ["r"] * opponent_count:
                self._players.append(connection := UdpConnection())
                player_id = handshake.connect_player(connection, address, side, self.player_ids)
                self.player_ids.append(player_id)
            self._send_trainer_commands(["(change_mode play_on)"])
        except BaseException:
            self.close()
            raise
        # The goalie connects first in its team, but is last in a `Match`.
        self.player_ids[attacker_count:] = reversed(self.player_ids[attacker_count:])
        self._players[attacker_count:] = reversed(self._players[attacker_count:])

    @property
    def idle_seconds(self) -> float:
        """An upper bound on how long the server has waited for this cycle's commands."""
        return time.monotonic() - self._cycle_start_time

    @property
    def is_synchronized(self) -> bool:
        return self.idle_seconds < SYNC_TIMEOUT_SECONDS

    def synchronize(self) -> None:
        """Discard messages until the server starts a new cycle, so that none is stale."""
        self._trainer.send("(check_ball)")
        reply = self._trainer.receive_until("(ok check_ball")[-1]
        cycle = messages.parse_cycle([reply])
        if cycle is None:
            raise MalformedMessageError(reply)
        cycles = {_wait_for_next_cycle(client, cycle) for client in [*self._players, self._trainer]}
        if len(cycles) == 1:
            self.cycle, self._cycle_start_time = cycles.pop(), time.monotonic()

    def set_state(self, state: FullState) -> None:
        # A moved player collides immediately, so all bodies are first moved off the pitch.
        body_ids = [*self.player_ids, None]
        off_pitch = [BodyState(_OFF_PITCH_POSITION + index) for index in range(len(body_ids))]
        states = [*off_pitch, *state.players, state.ball]
        commands = map(messages.format_move, body_ids * 2, states, strict=True)
        self._send_trainer_commands(list(commands))

    def run_cycle(self, commands: Sequence[str] | None = None) -> list[list[str]] | None:
        """Run one cycle, and return the messages that each player receives.

        Return None if the server may have missed a command. The caller must then `synchronize`.
        """
        if not self.is_synchronized:
            return None
        send_time = time.monotonic()
        commands = commands or [""] * len(self._players)
        for player, command in zip(self._players, commands, strict=True):
            player.send(f"{command}(done)")
        self._trainer.send("(done)")
        replies = [player.receive_until(_THINK) for player in self._players]
        self.cycle += 1
        server_cycle = messages.parse_cycle(self._trainer.receive_until(_THINK))
        is_valid = server_cycle == self.cycle and self.is_synchronized
        self._cycle_start_time = send_time if is_valid else -math.inf
        return replies if is_valid else None

    def close(self) -> None:
        for player in self._players:
            player.close("(bye)")
        self._trainer.close("(done)")

    def _send_trainer_commands(self, commands: Sequence[str]) -> None:
        for command in commands:
            self._trainer.send(command)
        for _ in commands:
            self._trainer.receive_until("(ok ")


def _wait_for_next_cycle(connection: UdpConnection, last_cycle: int) -> int:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (cycle := messages.parse_cycle(connection.receive_until(_THINK)) or 0) <= last_cycle:
        if time.monotonic() > deadline:
            raise ServerError(f"timed out waiting for a cycle after {last_cycle}")
    return cycle
