"""Positioning skills: getting open for a pass, and marking."""

import math

from coachable.soccer.engine import server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.movement import run_to, turn_to
from coachable.soccer.engine.records import GRID_POINT_COUNT, GRID_SIZE, GameParams, Match, Player
from coachable.soccer.engine.vectors import clip, cross, dot, is_within, norm, normalize

_PASS_CONE_SLOPE = 0.3  # The half-width of a passing lane per metre of its length.
_BLOCKED_COST = 1000.0
_CROWDING_EPSILON = 0.1  # Keeps the inverse distance finite.
_ARRIVAL_TOLERANCE = 1.5
_TOUCHLINE_MARGIN = 3.0
_GOAL_LINE_MARGIN = 8.0  # Attackers do not wait for a pass in the goalmouth.
_MARKING_DISTANCE = 4.0


@inline
def update_support_grid(match: Match, params: GameParams, origin: complex) -> None:
    """Score the grid for a pass from `origin`: crowding adds cost, and blocking is prohibitive."""
    low, high = params.support_area.low, params.support_area.high
    if params.support_follows_ball:
        low, high = _clip_to_field(params, low + origin), _clip_to_field(params, high + origin)
    spacing = (high - low) * (1 / (GRID_SIZE - 1))
    for column in range(GRID_SIZE):
        for row in range(GRID_SIZE):
            match.grid_x[column * GRID_SIZE + row] = low.real + column * spacing.real
            match.grid_y[column * GRID_SIZE + row] = low.imag + row * spacing.imag
    for index in range(GRID_POINT_COUNT):
        goal_distance = server.GOAL_LINE - match.grid_x[index]
        if params.has_goal:
            goal_distance = norm(complex(goal_distance, match.grid_y[index]))
        match.grid_cost[index] = params.support_pull * goal_distance
    for player_index in range(match.player_count):
        pos = match.players[player_index].estimate.pos
        penalty = _BLOCKED_COST if player_index >= params.attacker_count else 0.0
        for index in range(GRID_POINT_COUNT):
            point = complex(match.grid_x[index], match.grid_y[index])
            is_blocked = _is_in_pass_cone(point - origin, pos - origin)
            match.grid_cost[index] += _compute_crowding(point - pos) + penalty * is_blocked


@inline
def find_support_target(match: Match, player: Player) -> complex:
    """Return the grid point of lowest cost for `player`, or the center if all are blocked."""
    best_index, min_cost = GRID_POINT_COUNT // 2, _BLOCKED_COST / 2
    for index in range(GRID_POINT_COUNT):
        point = complex(match.grid_x[index], match.grid_y[index])
        cost = match.grid_cost[index] - _compute_crowding(point - player.estimate.pos)
        if cost < min_cost:
            best_index, min_cost = index, cost
    return complex(match.grid_x[best_index], match.grid_y[best_index])


@inline
def mark_attacker(match: Match, params: GameParams, player: Player, passer: int, mask: int) -> int:
    """Mark the attacker whose passing lane the fewest other defenders block; return its index.

    `mask` has a bit set for every attacker who is already marked.
    """
    best_index, min_count, ball_pos = passer, match.player_count, player.ball_pos
    for attacker in range(params.attacker_count):
        if attacker == passer or mask >> attacker & 1:
            continue
        axis = match.players[attacker].estimate.pos - ball_pos
        blocker_count = -int(_is_in_pass_cone(axis, player.estimate.pos - ball_pos))
        for defender in range(params.attacker_count, match.player_count):
            blocker_count += _is_in_pass_cone(axis, match.players[defender].estimate.pos - ball_pos)
        if blocker_count < min_count:
            best_index, min_count = attacker, blocker_count
    attacker_pos = match.players[best_index].estimate.pos
    take_position(player, attacker_pos + normalize(ball_pos - attacker_pos) * _MARKING_DISTANCE)
    return best_index


@inline
def take_position(player: Player, target: complex) -> None:
    if is_within(target - player.pos, _ARRIVAL_TOLERANCE):
        turn_to(player, player.ball_pos)
    else:
        run_to(player, target)


@inline
def _clip_to_field(params: GameParams, point: complex) -> complex:
    low, high = params.field.low, params.field.high
    far_margin = _GOAL_LINE_MARGIN if params.has_goal else _TOUCHLINE_MARGIN
    x = clip(point.real, low.real + _TOUCHLINE_MARGIN, high.real - far_margin)
    return complex(x, clip(point.imag, low.imag + _TOUCHLINE_MARGIN, high.imag - _TOUCHLINE_MARGIN))


@inline
def _compute_crowding(offset: complex) -> float:
    return 1 / math.sqrt(dot(offset, offset) + _CROWDING_EPSILON**2)


@inline
def _is_in_pass_cone(axis: complex, offset: complex) -> bool:
    forward = dot(axis, offset)
    return (forward < dot(axis, axis)) & (abs(cross(axis, offset)) < _PASS_CONE_SLOPE * forward)
