"""The sensor model: a view in two cycles of three, with noise like the server's quantization."""

import math

from coachable.soccer.engine import server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.records import NO_PLAYER, GameParams, Match, Player
from coachable.soccer.engine.rng import sample_noise, sample_symmetric
from coachable.soccer.engine.vectors import dot, is_within

VIEW_PERIOD = 3  # Views arrive every 150 ms, so one cycle in three has none.

# Half of the server's quantization steps, as fractions of the distance.
_DISTANCE_NOISE = 0.05
_BEARING_NOISE = math.radians(0.5)
_RADIAL_SPEED_NOISE = 0.01
_LATERAL_SPEED_NOISE = math.radians(0.05)

POSITION_ERROR = 0.05
"""Fitted: the maximum self-localization error, in metres, added to an observed position."""
STAND_OFF_CYCLES = 90
"""Fitted: on the real server, episodes of holding with the exact state often end near 10 s."""


@inline
def update_estimates(match: Match, params: GameParams) -> None:
    """Update every player's state estimates, and `match.holder`."""
    skips_view = params.sensor_noise and match.cycle % VIEW_PERIOD == match.skipped_view_offset
    for index in range(match.player_count):
        player = match.players[index]
        # A player senses a collision with the ball, which reveals the ball's position.
        touches_ball = player.contact.has_collided and match.ball.contact.has_collided
        if skips_view and match.cycle > 0 and not touches_ball:
            _extrapolate_estimates(player)
        else:
            _receive_view(match, params, player)

    holder, min_squared_distance = NO_PLAYER, server.KICK_RANGE**2
    for index in range(params.attacker_count):
        to_ball = match.players[index].ball_pos - match.players[index].pos
        if dot(to_ball, to_ball) <= min_squared_distance:
            holder, min_squared_distance = index, dot(to_ball, to_ball)
    if holder != match.holder or match.cycle == 0:
        match.holder, match.possession_start_cycle = holder, match.cycle

    # The benchmark's takers assume that a held ball is stationary. With the exact state they
    # chase every tap instead, and may turn in place until `STAND_OFF_CYCLES` have passed.
    possession_cycles = match.cycle - match.possession_start_cycle
    assumes_stationary = params.sensor_noise or possession_cycles >= STAND_OFF_CYCLES
    if params.benchmark_players and holder != NO_PLAYER and assumes_stationary:
        for index in range(params.attacker_count, match.player_count):
            if not has_ball(match.players[index]):
                match.players[index].ball_vel = 0j


@inline
def observe_point(match: Match, params: GameParams, viewer: Player, point: complex) -> complex:
    """Return `point` with the sensor noise of `viewer`."""
    if not params.sensor_noise:
        return point
    error = _sample_error(match, point - viewer.pos, _DISTANCE_NOISE, _BEARING_NOISE)
    return point + error + sample_noise(match, POSITION_ERROR)


@inline
def has_ball(player: Player) -> bool:
    """Return whether the player estimates that the ball is within kick range."""
    return is_within(player.ball_pos - player.pos, server.KICK_RANGE)


@inline
def _sample_error(match: Match, offset: complex, radial: float, lateral: float) -> complex:
    return offset * complex(sample_symmetric(match, radial), sample_symmetric(match, lateral))


@inline
def _receive_view(match: Match, params: GameParams, player: Player) -> None:
    estimate = player.estimate
    estimate.pos, estimate.vel, estimate.heading = player.pos, player.vel, player.heading
    player.ball_pos = observe_point(match, params, player, match.ball.pos)
    player.ball_vel = match.ball.vel
    if params.sensor_noise:
        offset = match.ball.pos - player.pos
        player.ball_vel += _sample_error(match, offset, _RADIAL_SPEED_NOISE, _LATERAL_SPEED_NOISE)


@inline
def _extrapolate_estimates(player: Player) -> None:
    player.estimate.pos += player.estimate.vel
    player.estimate.vel *= server.PLAYER_DECAY
    player.ball_pos += player.ball_vel
    player.ball_vel *= server.BALL_DECAY
