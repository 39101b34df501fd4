"""Validation of a `Game`, and its compilation to a `Schema` and the kernels' parameters."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from coachable.errors import CoachableError, format_unknown_name
from coachable.rules.names import Term
from coachable.rules.schema import Schema
from coachable.soccer.engine import records, server
from coachable.soccer.engine.records import MAX_TEAM_SIZE, FeatureType, Skill
from coachable.soccer.game import GOAL_PARTS, Area, Game

_CLOSEST = "ClosestDefender"
# Keyed by signature, where `_` is any object.
_FEATURE_TYPES = {
    "distBetween(_, _)": FeatureType.DISTANCE,
    f"distBetween(_, {_CLOSEST})": FeatureType.DISTANCE_TO_DEFENDER,
    "angleDefinedBy(_, _, _)": FeatureType.ANGLE,
    f"angleDefinedBy(_, _, {_CLOSEST})": FeatureType.ANGLE_TO_DEFENDER,
    "distToRightEdge(_)": FeatureType.DISTANCE_TO_FINISH,
    "timeLeft": FeatureType.TIME_LEFT,
}
_DIRECTIONS = {"ahead": 1 + 0j, "away": -1 + 0j, "left": -1j, "right": 1j}


class CompiledGame:
    """A game's `schema`, and its `params`: an array of one `GameParams` record."""

    def __init__(self, game: Game, *, sensor_noise: bool) -> None:
        _validate_areas(game)
        _validate_numbers(game)
        self._game = game
        self._landmarks = {**(GOAL_PARTS if game.goalie else {}), **game.landmarks}
        self._point_names = [*game.players, *self._landmarks]
        self.params = records.allocate_records(records.GameParams)
        params = self.params[0]
        params.sensor_noise = sensor_noise
        _write_params(params, game)

        landmarks = [complex(*point) for point in self._landmarks.values()]
        params.landmark_count = len(landmarks)
        _write_rows(params.landmarks, landmarks, "landmarks")
        feature_names = _ground_names(game.features, game.types)
        features = [name for name in feature_names if game.defenders or _CLOSEST not in name]
        _write_rows(params.features, [self._compile_feature(name) for name in features], "features")
        actions = list(_ground_names(game.actions, game.types))
        if not (features and actions):
            raise CoachableError(f"{game.title} requires at least one feature and one action")
        table = self._build_action_table()
        action_rows = [_get_entry("action", name, table) for name in actions]
        _write_rows(params.actions, action_rows, "actions")

        high = params.features["high"][: len(features)]
        self.schema = Schema(features, actions, game.types, low=0.0, high=high)

    def _compile_feature(self, name: str) -> tuple[FeatureType, int, int, int, float]:
        """Return the fields of a `records.Feature`."""
        predicate, arguments = Term.parse(name)
        signature = Term(predicate, tuple(arg if arg == _CLOSEST else "_" for arg in arguments))
        feature_type = _get_entry("feature", str(signature), _FEATURE_TYPES)
        objects = [arg for arg in arguments if arg != _CLOSEST]
        indices = {point: index for index, point in enumerate(self._point_names)}
        first, second, third, *_ = [_get_entry("object", arg, indices) for arg in objects] + [0] * 3
        high = math.ceil(self._compute_upper_bound(feature_type, objects))
        return feature_type, first, second, third, high

    def _compute_upper_bound(self, feature_type: FeatureType, objects: Sequence[str]) -> float:
        """Return the feature's maximum while all players are on the field."""
        game = self._game
        if feature_type == FeatureType.TIME_LEFT:
            return game.time_limit
        if feature_type in (FeatureType.ANGLE, FeatureType.ANGLE_TO_DEFENDER):
            return 180
        if feature_type == FeatureType.DISTANCE_TO_FINISH:
            if game.finish_line is None:
                raise CoachableError("distToRightEdge requires a finish_line, got None")
            return game.finish_line - game.field.x[0]
        corners = list(itertools.product(*game.field))
        first, second, *_ = [
            [self._landmarks[name]] if name in self._landmarks else corners
            for name in [*objects, _CLOSEST]
        ]
        return max(itertools.starmap(math.dist, itertools.product(first, second)))

    def _build_action_table(self) -> dict[str, tuple[Skill, int, complex]]:
        """Return the fields of a `records.Action` for every action that the game supports."""
        actions = {"hold": (Skill.HOLD, 0, 0j)}
        for name, direction in _DIRECTIONS.items():
            actions[f"move({name})"] = (Skill.MOVE, 0, direction)
        for name in self._game.types["Teammate"]:
            actions[f"pass({name})"] = (Skill.PASS, self._point_names.index(name), 0j)
        if self._game.goalie:
            actions["shoot"] = (Skill.SHOOT_AT_GAP, self._point_names.index("goalLeft"), 0j)
            for name in self._landmarks:
                actions[f"shoot({name})"] = (Skill.SHOOT, self._point_names.index(name), 0j)
        return actions


def _validate_areas(game: Game) -> None:
    team_sizes = len(game.attackers), len(game.defenders) + bool(game.goalie)
    if not all(1 <= size <= MAX_TEAM_SIZE for size in team_sizes):
        raise CoachableError(f"each team must have 1 to {MAX_TEAM_SIZE} players, got {team_sizes}")
    start_areas = [*game.attackers, *game.defenders, *filter(None, [game.goalie, game.ball])]
    for area in [game.field, game.tactics.support_area, *start_areas]:
        if not all(-math.inf < low <= high < math.inf for low, high in area):
            raise CoachableError(f"an area's ranges must be finite with low <= high, got {area}")
    ball_area = game.ball or game.attackers[0]
    for (low, high), (start, end) in zip(game.field, ball_area, strict=True):
        if start < low or end > high:
            raise CoachableError(f"the ball starts in {ball_area}, outside the field {game.field}")
    if game.goalie and (end := game.field.x[1]) != server.GOAL_LINE:
        raise CoachableError(f"a field with a goal must end at x = {server.GOAL_LINE}, got {end}")


def _validate_numbers(game: Game) -> None:
    tactics = game.tactics
    values = [*dataclasses.astuple(game.rewards), tactics.support_pull, game.finish_line or 0]
    for value in itertools.chain(values, *game.landmarks.values()):
        if not math.isfinite(value):
            names = "rewards, landmarks, support_pull and finish_line"
            raise CoachableError(f"{names} must be finite, got {value}")
    if not 0 <= tactics.defender_pace <= 1:
        raise CoachableError(f"defender_pace must be from 0 to 1, got {tactics.defender_pace}")
    if not 1 / server.CYCLES_PER_SECOND <= game.time_limit < 1e9:
        raise CoachableError(f"time_limit must be from 0.1 to 1e9 seconds, got {game.time_limit}")
    if game.take_cycles < 1:
        raise CoachableError(f"take_cycles must be at least 1, got {game.take_cycles}")


def _write_params(params: Any, game: Game) -> None:
    params.attacker_count = len(game.attackers)
    params.outfield_count = len(game.attackers) + len(game.defenders)
    params.has_goal = game.goalie is not None
    params.field = _to_box(game.field)
    start_areas = [*game.attackers, *game.defenders, *filter(None, [game.goalie])]
    _write_rows(params.start_areas, [_to_box(area) for area in start_areas], "players")
    if game.ball is not None:
        params.ball_starts_loose = True
        params.ball_start_area = _to_box(game.ball)
    params.finish_line = math.inf if game.finish_line is None else game.finish_line
    params.cycle_limit = round(game.time_limit * server.CYCLES_PER_SECOND)
    params.take_cycles = game.take_cycles
    params.rewards = dataclasses.astuple(game.rewards)

    params.chaser_count = game.tactics.chasers
    params.defender_pace = game.tactics.defender_pace
    params.benchmark_players = game.tactics.benchmark_players
    params.support_area = _to_box(game.tactics.support_area)
    params.support_follows_ball = game.tactics.support_follows_ball
    params.support_pull = game.tactics.support_pull


def _to_box(area: Area) -> tuple[complex, complex]:
    return complex(area.x[0], area.y[0]), complex(area.x[1], area.y[1])


def _write_rows(array: Any, rows: list[Any], kind: str) -> None:
    if len(rows) > len(array):
        raise CoachableError(f"a game can have at most {len(array)} {kind}, got {len(rows)}")
    array[: len(rows)] = rows


def _get_entry(kind: str, name: str, table: Mapping[str, Any]) -> Any:
    if name not in table:
        raise CoachableError(format_unknown_name(kind, name, table))
    return table[name]


def _ground_names(names: Iterable[str], types: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield `names` with every type argument expanded to each of the type's objects."""
    for name in names:
        predicate, arguments = Term.parse(name)
        for objects in itertools.product(*(types.get(arg, [arg]) for arg in arguments)):
            yield str(Term(predicate, objects))
