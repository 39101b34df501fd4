"""KeepAway, BreakAway and MoveDownfield."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from coachable.errors import CoachableError, format_unknown_name
from coachable.soccer.engine import server
from coachable.soccer.engine.records import MAX_TEAM_SIZE
from coachable.soccer.game import Area, Game, Rewards, Tactics
from coachable.soccer.policies import select_hand_coded_action, select_hold_action
from coachable.storage.config import ConfigModel, validate_config

_MOVES = ["move(ahead)", "move(away)", "move(left)", "move(right)"]
_END_ZONE_LENGTH = 6.0  # The part of MoveDownfield's field beyond the finish line.

type _FieldLength = Annotated[float, Field(ge=15, le=2 * server.GOAL_LINE)]
type _FieldWidth = Annotated[float, Field(ge=15, le=server.PITCH_WIDTH)]


class TaskOptions(ConfigModel):
    """The options that all built-in tasks accept."""

    players: tuple[int, int] = (3, 2)
    """The numbers of attackers or keepers, and of their opponents including the goalie."""
    field_size: tuple[_FieldLength, _FieldWidth] | None = None
    """Length and width in metres. The default grows with the number of players."""
    time_limit: Annotated[float, Field(ge=0.1)] | None = None
    """In seconds."""


def build_keepaway(options: TaskOptions) -> Game:
    """Return the benchmark of Stone, Sutton and Kuhlmann, with the server's own referee."""
    keeper_count, taker_count = options.players
    side = min(20.0 + 5.0 * max(0, keeper_count - 3), 50.0)
    length, width = options.field_size or (side, side)
    x, y = length / 2, width / 2

    def build_corner(x_sign: int, y_sign: int) -> Area:
        return Area.around(x_sign * (x - 1.5), y_sign * (y - 1.5), 1.5)

    start_areas = [build_corner(-1, -1), build_corner(1, -1), build_corner(1, 1)]
    start_areas += [Area.around(0, 0, 1)] * keeper_count
    hand_coded = functools.partial(select_hand_coded_action, keeper_count - 1)
    return Game(
        title="KeepAway",
        field=Area((-x, x), (-y, y)),
        attackers=start_areas[:keeper_count],
        defenders=[build_corner(-1, 1)] * taker_count,
        ball=Area.around(4 - x, 4 - y),
        letters=("k", "t"),
        landmarks={"center": (0.0, 0.0)},
        features=[
            "distBetween(k0, center)",
            "distBetween(k0, Teammate)",
            "distBetween(k0, Opponent)",
            "distBetween(Teammate, center)",
            "distBetween(Opponent, center)",
            "distBetween(Teammate, ClosestDefender)",
            "angleDefinedBy(Teammate, k0, ClosestDefender)",
        ],
        actions=["hold", "pass(Teammate)"],
        rewards=Rewards(per_cycle=1.0),
        time_limit=options.time_limit or 120.0,
        take_cycles=4,
        tactics=Tactics(
            chasers=2,
            support_area=Area((-0.7 * x, 0.7 * x), (-0.7 * y, 0.7 * y)),
            support_follows_ball=False,
            support_pull=0.0,
            benchmark_players=True,
        ),
        policies={"hold": select_hold_action, "hand-coded": hand_coded},
    )


def build_breakaway(options: TaskOptions) -> Game:
    """Return the 2008 paper's game, with the features of its Table 1."""
    attacker_count, opponent_count = options.players
    length, width = options.field_size or (35.0, _get_default_width(attacker_count))
    goal_x, y = server.GOAL_LINE, width / 2

    def get_x_range(far: float, near: float) -> tuple[float, float]:
        return goal_x - far * length, goal_x - near * length

    return Game(
        title="BreakAway",
        field=Area((goal_x - length, goal_x), (-y, y)),
        attackers=_build_start_areas(attacker_count, get_x_range(0.85, 0.6), 0.75 * width),
        defenders=_build_start_areas(opponent_count - 1, get_x_range(0.4, 0.3), 0.4 * width),
        goalie=Area.around(goal_x - 2, 0, 1),
        landmarks={"topRight": (goal_x, -y)},
        features=[
            "distBetween(a0, Teammate)",
            "distBetween(a0, Opponent)",
            "distBetween(a0, GoalPart)",
            "distBetween(Teammate, goalCenter)",
            "distBetween(Teammate, ClosestDefender)",
            "distBetween(Teammate, goalie)",
            "angleDefinedBy(topRight, goalCenter, a0)",
            "angleDefinedBy(GoalPart, a0, goalie)",
            "angleDefinedBy(Teammate, a0, ClosestDefender)",
            "angleDefinedBy(Teammate, a0, goalie)",
            "timeLeft",
        ],
        actions=[*_MOVES, "pass(Teammate)", "shoot(GoalPart)"],
        rewards=Rewards(win=1.0),
        time_limit=options.time_limit or 10.0,
    )


def build_breakaway2005(options: TaskOptions) -> Game:
    """Return the 2005 paper's game: one shoot action, aimed at the least blocked goal part."""
    return dataclasses.replace(
        build_breakaway(options),
        actions=[*_MOVES, "pass(Teammate)", "shoot"],
        rewards=Rewards(win=2.0, failed_shot=0.0, loss=-1.0),
    )


def build_movedownfield(options: TaskOptions) -> Game:
    """Return the 2008 paper's game of gaining ground."""
    attacker_count, defender_count = options.players
    length, width = options.field_size or (40.0, _get_default_width(attacker_count))
    x, y = length / 2, width / 2
    return Game(
        title="MoveDownfield",
        field=Area((-x, x), (-y, y)),
        attackers=_build_start_areas(attacker_count, (-0.8 * x, -0.6 * x), 0.75 * width),
        defenders=_build_start_areas(defender_count, (0.0, 0.2 * x), 0.5 * width),
        features=[
            "distBetween(a0, Teammate)",
            "distBetween(a0, Opponent)",
            "distBetween(Teammate, ClosestDefender)",
            "angleDefinedBy(Teammate, a0, ClosestDefender)",
            "distToRightEdge(a0)",
            "distToRightEdge(Teammate)",
            "timeLeft",
        ],
        actions=[*_MOVES, "pass(Teammate)"],
        rewards=Rewards(per_metre=1.0),
        time_limit=options.time_limit or 25.0,
        finish_line=x - min(_END_ZONE_LENGTH, length / 5),
        tactics=Tactics(chasers=2, defender_pace=0.7),
    )


_BUILDERS = {
    "keepaway": build_keepaway,
    "breakaway": build_breakaway,
    "breakaway2005": build_breakaway2005,
    "movedownfield": build_movedownfield,
}


def resolve_game(game: Game | str, options: Mapping[str, Any]) -> Game:
    """Return a `Game` unchanged, or build the named family's game with `options`."""
    if isinstance(game, Game):
        if options:
            raise CoachableError(f"{game.title} has no option '{next(iter(options))}'")
        return game
    if game not in _BUILDERS:
        raise CoachableError(format_unknown_name("game", game, _BUILDERS))
    config = validate_config(TaskOptions, options, where=game)
    attacker_count, opponent_count = config.players
    if not (2 <= attacker_count <= MAX_TEAM_SIZE and 1 <= opponent_count <= MAX_TEAM_SIZE):
        raise CoachableError(
            f"{game}: expected 2 to {MAX_TEAM_SIZE} players against 1 to {MAX_TEAM_SIZE}, "
            f"got {attacker_count} against {opponent_count}"
        )
    return _BUILDERS[game](config)


def _get_default_width(attacker_count: int) -> float:
    return min(36.0 + 4.0 * max(0, attacker_count - 3), server.PITCH_WIDTH)


def _build_start_areas(count: int, x: tuple[float, float], width: float) -> list[Area]:
    """Return `count` adjacent areas that span `width` around y = 0, the most central first."""
    edges = [width * (index / count - 0.5) for index in range(count + 1)] if count else []
    areas = [Area(x, y) for y in itertools.pairwise(edges)]
    return sorted(areas, key=lambda area: abs(sum(area.y)))
