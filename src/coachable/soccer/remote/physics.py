"""The equivalent of `engine.physics.simulate_cycle` on a real server."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from coachable.soccer.engine import server
from coachable.soccer.engine.physics import is_in_penalty_area
from coachable.soccer.engine.records import CommandType
from coachable.soccer.game import Game
from coachable.soccer.remote import messages
from coachable.soccer.remote.connection import Address, ServerError
from coachable.soccer.remote.messages import BodyState, FullState
from coachable.soccer.remote.session import Session

KEEPALIVE_SECONDS = 0.3
_MAX_ATTEMPTS = 5
_BODY_FIELDS = list(BodyState._fields)


class RemotePhysics:
    """Advances `match`, which holds the authoritative state, one server cycle at a time.

    The server cannot be paused, and exits if its clients are silent for 26 s. A keepalive thread
    therefore runs empty cycles while the caller is busy, and the state is restored afterwards.
    """

    def __init__(self, address: str, game: Game, match: Any) -> None:
        self._address = Address.parse(address)
        self._team_sizes = len(game.attackers), len(game.players) - len(game.attackers)
        self._match = match
        self._players = match.players[: len(game.players)]
        self._session: Session | None = None
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._is_state_current = False  # Whether the server's state equals the match's.
        self._catch_ban_end = 0  # The server cycle from which the goalie may catch again.

    def connect(self) -> None:
        with self._acquire_session():
            pass

    def simulate_cycle(self) -> None:
        with self._acquire_session() as session:
            self._is_state_current &= self._match.cycle > 0
            for _ in range(_MAX_ATTEMPTS):
                if (replies := self._try_cycle(session)) is not None:
                    state = messages.parse_full_state(replies[0], session.player_ids)
                    self._update_match(replies, state)
                    return
            raise ServerError(f"lost synchronization in {_MAX_ATTEMPTS} consecutive attempts")

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            if self._session is not None:
                self._session.close()
                self._session = None

    @contextlib.contextmanager
    def _acquire_session(self) -> Iterator[Session]:
        """Yield the session under the lock, and close it on any exception."""
        with self._lock:
            try:
                yield self._session or self._open_session()
            except BaseException as error:
                self.close()
                if isinstance(error, ServerError):
                    raise ServerError(f"server {self._address}: {error}") from None
                raise

    def _open_session(self) -> Session:
        self._session = session = Session(self._address, *self._team_sizes)
        session.synchronize()
        self._is_state_current, self._catch_ban_end = False, 0
        self._closed = closed = threading.Event()
        threading.Thread(target=self._run_keepalive, args=(session, closed), daemon=True).start()
        return session

    def _run_keepalive(self, session: Session, closed: threading.Event) -> None:
        while not closed.wait(KEEPALIVE_SECONDS):
            with self._lock:
                if closed.is_set() or session.idle_seconds < KEEPALIVE_SECONDS:
                    continue
                self._is_state_current = False
                try:
                    if session.run_cycle() is None:
                        session.synchronize()
                except ServerError:
                    # The caller gets the error when it reconnects.
                    self.close()

    def _try_cycle(self, session: Session) -> list[list[str]] | None:
        if not session.is_synchronized:
            self._is_state_current = False
            session.synchronize()
        if not self._is_state_current:
            # A catch ban from a cycle outside this episode must expire first.
            while session.cycle < self._catch_ban_end and session.run_cycle() is not None:
                pass
            ball = BodyState(complex(self._match.ball.pos), complex(self._match.ball.vel))
            players = [BodyState(*row) for row in self._players[_BODY_FIELDS].tolist()]
            session.set_state(FullState(ball, players))
            self._is_state_current = True
        commands = self._players["command"]
        if CommandType.CATCH.value in commands["type"]:
            self._catch_ban_end = session.cycle + server.CATCH_BAN_CYCLES
        return session.run_cycle([messages.format_command(*row) for row in commands.tolist()])

    def _update_match(self, replies: list[list[str]], state: FullState) -> None:
        ball, players = self._match.ball, self._players
        collisions = [messages.parse_collisions(reply) for reply in replies]
        self._update_goalie(messages.has_catch(replies[-1]))
        ball.pos, ball.vel, _ = state.ball
        ball.contact.has_collided = any("ball" in collision for collision in collisions)
        players[_BODY_FIELDS] = state.players
        players["contact"]["has_collided"] = [collision != "none" for collision in collisions]

    def _update_goalie(self, has_caught: bool) -> None:
        # The server reports no catch ban and, without a referee, allows a catch anywhere.
        goalie = self._players[-1]
        if goalie.command.type == CommandType.CATCH:
            goalie.catch_ban = server.CATCH_BAN_CYCLES
        goalie.catch_ban = max(0, goalie.catch_ban - 1)
        if has_caught and is_in_penalty_area(goalie, self._match.ball.pos):
            self._match.catcher = len(self._players) - 1
