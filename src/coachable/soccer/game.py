"""The declarative definition of a soccer task. One compiled loop runs every `Game`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from coachable.soccer.engine import server

type Policy = Callable[[Any], int]

GOAL_PARTS = {
    "goalLeft": (server.GOAL_LINE, -4.3),
    "goalCenter": (server.GOAL_LINE, 0.0),
    "goalRight": (server.GOAL_LINE, 4.3),
}
"""The targets of shots. Left and right are from the attackers' point of view."""


class Area(NamedTuple):
    """A rectangle on the pitch, in metres: each axis is (low, high).

    The centre spot is the origin. Attackers play towards +x, where the goal line is at 52.5,
    and +y is on their right.
    """

    x: tuple[float, float]
    y: tuple[float, float]

    @classmethod
    def around(cls, x: float, y: float, radius: float = 0.0) -> Area:
        """Return the square with center (`x`, `y`) and half-width `radius`."""
        return cls((x - radius, x + radius), (y - radius, y + radius))


_DEFAULT_SUPPORT_AREA = Area((-4.0, 12.0), (-12.0, 12.0))


@dataclass(frozen=True, kw_only=True)
class Rewards:
    per_cycle: float = 0.0
    per_metre: float = 0.0
    """For progress towards +x. Moving back is penalized at the same rate."""
    win: float = 0.0
    """For a goal, or for reaching the finish line."""
    loss: float = 0.0
    """For any other outcome, unless the last action was a shot."""
    failed_shot: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Tactics:
    """The scripted behavior of the players without the ball."""

    chasers: int = 1
    """The number of defenders who chase the ball. The others mark."""
    defender_pace: float = 1.0
    """The fraction of full power with which defenders dash."""
    support_area: Area = _DEFAULT_SUPPORT_AREA
    """The area in which attackers search for an open position."""
    support_follows_ball: bool = True
    """Whether `support_area` is relative to the ball instead of the centre spot."""
    support_pull: float = 0.01
    """The cost per metre from the goal. Crowding costs the sum of 1/distance to other players."""
    benchmark_players: bool = False
    """Imitate the KeepAway benchmark's players, including the bugs that affect its results."""


@dataclass(frozen=True, kw_only=True)
class Game:
    """A task's initial state, features, actions, rewards and termination conditions.

    An episode always ends when the ball leaves the field, the defenders win it or time runs out.
    """

    title: str
    field: Area
    attackers: Sequence[Area]
    """The start area of each attacker."""
    defenders: Sequence[Area]
    goalie: Area | None = None
    """A game with a goalie has a goal, so its field must end at the goal line."""
    ball: Area | None = None
    """The start area of a loose ball. By default the first attacker starts with the ball."""

    features: Sequence[str]
    """Names such as `distBetween(a0, Teammate)`. A type expands to all of its objects."""
    actions: Sequence[str]
    landmarks: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    """Named points that features can refer to, in addition to the goal parts."""
    letters: tuple[str, str] = ("a", "d")
    """The name prefixes of attackers and defenders."""

    rewards: Rewards
    time_limit: float
    """In seconds. It terminates an episode if `timeLeft` is a feature, and else truncates it."""
    finish_line: float | None = None
    """The attackers win by having the ball at this x or beyond."""
    take_cycles: int = 2
    """The number of cycles for which defenders must have the ball in kick range to win it."""

    tactics: Tactics = Tactics()
    policies: Mapping[str, Policy] = dataclasses.field(default_factory=dict)
    """Scripted policies, by name."""

    @property
    def players(self) -> list[str]:
        """The players' names: attackers, defenders, and last the goalie."""
        attacker_prefix, defender_prefix = self.letters
        return [
            *(f"{attacker_prefix}{rank}" for rank in range(len(self.attackers))),
            *(f"{defender_prefix}{rank}" for rank in range(len(self.defenders))),
            *(["goalie"] if self.goalie else []),
        ]

    @property
    def types(self) -> dict[str, list[str]]:
        players, attacker_count = self.players, len(self.attackers)
        types = {"Teammate": players[1:attacker_count], "Opponent": players[attacker_count:]}
        return types | ({"GoalPart": list(GOAL_PARTS)} if self.goalie else {})
