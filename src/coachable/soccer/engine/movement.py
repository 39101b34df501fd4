"""Skills without the ball: turning, running and intercepting, and their estimated durations."""

import numpy as np

from coachable.soccer.engine import server, vectors
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.physics import compute_dash_efficiency
from coachable.soccer.engine.records import CommandType, GameParams, Player
from coachable.soccer.engine.vectors import clip, cross, dot, is_within, norm, normalize

HORIZON = 30  # The number of cycles for which a player predicts the ball's path.

# Distances by cycle count: per unit of initial speed, and for full-power dashes from rest.
BALL_TRAVEL = (1 - server.BALL_DECAY ** np.arange(HORIZON + 1)) / (1 - server.BALL_DECAY)
_PLAYER_TRAVEL = (1 - server.PLAYER_DECAY ** np.arange(HORIZON + 1)) / (1 - server.PLAYER_DECAY)
_DASH_TRAVEL = server.DASH_POWER_RATE * server.MAX_POWER * np.cumsum(_PLAYER_TRAVEL)

_MAX_HEADING_SLOPE = float(np.tan(np.radians(7)))
_INTERCEPT_RANGE = 0.9 * server.KICK_RANGE
_ARRIVAL_TOLERANCE = 0.5
_MAX_BACKWARD_DISTANCE = 2.5
_GOAL_SIDE_OFFSET = 0.6


@inline
def set_command(player: Player, command_type: int, power: float, angle: float) -> None:
    player.command.type, player.command.power, player.command.angle = command_type, power, angle


@inline
def turn_to(player: Player, point: complex) -> None:
    angle = vectors.compute_angle(player.heading, point - player.pos - player.vel)
    moment = angle * (1 + server.INERTIA * norm(player.vel))
    set_command(player, CommandType.TURN.value, 0.0, clip(moment, -180.0, 180.0))


@inline
def run_to(player: Player, point: complex) -> None:
    """Turn if the heading error exceeds 7 degrees, and otherwise dash."""
    offset = point - player.pos - player.vel * _PLAYER_TRAVEL[HORIZON]
    if abs(cross(player.heading, offset)) > _MAX_HEADING_SLOPE * dot(player.heading, offset):
        turn_to(player, point)
    else:
        _set_dash(player, _compute_dash_power(player, point), 0.0)


@inline
def sidestep_to(player: Player, point: complex) -> None:
    """Dash towards `point` without turning, which is slower unless it lies ahead."""
    offset = point - player.pos - player.vel * _PLAYER_TRAVEL[HORIZON]
    angle = vectors.compute_angle(player.heading, offset)
    power_rate = _PLAYER_TRAVEL[HORIZON] * server.DASH_POWER_RATE * compute_dash_efficiency(angle)
    _set_dash(player, norm(offset) / power_rate, angle)


@inline
def predict_ball(player: Player, cycles: int) -> complex:
    """Return the player's estimate of the ball's position after `cycles` cycles."""
    return player.ball_pos + player.ball_vel * float(BALL_TRAVEL[cycles])


@inline
def count_cycles_to_ball(player: Player, max_cycles: int) -> int:
    """Return the number of cycles that the player needs to reach the ball, up to `max_cycles`."""
    for cycles in range(1, max_cycles):
        offset = predict_ball(player, cycles) - player.pos - player.vel * _PLAYER_TRAVEL[cycles]
        if is_within(offset, player.pace * _DASH_TRAVEL[cycles] + _INTERCEPT_RANGE):
            dash_count = max(0, cycles - count_turns(player, offset))
            if is_within(offset, player.pace * _DASH_TRAVEL[dash_count] + _INTERCEPT_RANGE):
                return cycles
    return max_cycles


@inline
def count_turns(player: Player, offset: complex) -> int:
    """Return the number of turns before a straight run can end within kick range of `offset`."""
    forward, lateral = dot(player.heading, offset), abs(cross(player.heading, offset))
    if forward > 0 and lateral <= _INTERCEPT_RANGE:
        return 0
    # At speed, inertia limits the first turn to about 60 degrees.
    is_sharp = forward < 0.5 * lateral
    return 2 if is_sharp and not is_within(player.vel, 1 / server.INERTIA) else 1


@inline
def intercept_ball(params: GameParams, player: Player, cycles: int) -> None:
    """Move towards the ball's predicted position after `cycles` cycles."""
    point = predict_ball(player, cycles)
    if player.own_goal_x > 0 and not params.benchmark_players:
        # Defenders stop goal-side of the ball, because one who overruns it is beaten.
        point += normalize(player.own_goal_x - point) * _GOAL_SIDE_OFFSET
    offset = point - player.pos - player.vel * _PLAYER_TRAVEL[cycles]
    forward, lateral = dot(player.heading, offset), abs(cross(player.heading, offset))
    max_lateral = max(_INTERCEPT_RANGE, _MAX_HEADING_SLOPE * forward)
    if is_within(offset, _ARRIVAL_TOLERANCE):
        turn_to(player, complex(-player.own_goal_x, 0))
    elif lateral > max_lateral or forward < -_MAX_BACKWARD_DISTANCE:
        turn_to(player, point)
    else:
        power = _compute_dash_power(player, point)
        if power >= 0 or params.benchmark_players:
            # The benchmark's players reverse with negative power, which rcssserver 19 ignores.
            _set_dash(player, power, 0.0)
        else:
            _set_dash(player, -power / server.BACK_DASH_RATE, 180.0)


@inline
def _set_dash(player: Player, power: float, angle: float) -> None:
    max_power = player.pace * server.MAX_POWER
    set_command(player, CommandType.DASH.value, clip(power, -max_power, max_power), angle)


@inline
def _compute_dash_power(player: Player, point: complex) -> float:
    return dot(player.heading, point - player.pos - player.vel) / server.DASH_POWER_RATE
