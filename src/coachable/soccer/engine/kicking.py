"""Skills with the ball: holding, passing, shooting and dribbling."""

import cmath
import math

from coachable.soccer.engine import server, vectors
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.movement import BALL_TRAVEL, set_command, turn_to
from coachable.soccer.engine.perception import observe_point
from coachable.soccer.engine.physics import compute_kick_loss
from coachable.soccer.engine.records import CommandType, GameParams, Match, Player
from coachable.soccer.engine.vectors import clip_norm, cross, dot, is_within, norm, normalize

# Distances between the player and the ball, as fractions of `server.KICK_MARGIN`.
ATTACKER_HOLD_MARGIN = 0.7
DEFENDER_HOLD_MARGIN = 0.3
_SETUP_MARGIN = 0.16  # For a ball that is placed in front for a stronger kick.

_SHIELDING_DISTANCE = 5.0
_SHIELDING_ROTATION = cmath.rect(1, math.radians(45))
_HOLD_TOLERANCE = 0.3
_MAX_HOLD_DISTANCE = 0.85 * server.KICK_RANGE
_MAX_TRAP_DISTANCE = 0.8 * server.KICK_RANGE
_MIN_TRAP_SPEED = 0.1

_PASS_END_SPEED = 1.2
_MAX_PASS_SPEED = 2.5
SHOT_SPEED = 2.3
_PRESSURE_DISTANCE = 2.0
# A kick is set up first if it needs more than this multiple of full power.
_MAX_POWER_RATIO, _MAX_PRESSED_POWER_RATIO = 1.05, 1.3


@inline
def hold_ball(match: Match, params: GameParams, player: Player, margin: float) -> None:
    """Keep the ball on the far side from the nearest opponent."""
    opponent = _find_nearest_opponent(match, player)
    opponent_pos = observe_point(match, params, player, opponent.estimate.pos)
    direction = player.heading
    if is_within(opponent_pos - player.ball_pos, _SHIELDING_DISTANCE):
        direction = normalize(player.pos - opponent_pos)
        is_angle_positive = cross(direction, opponent.estimate.heading) > 0
        direction *= _SHIELDING_ROTATION.conjugate() if is_angle_positive else _SHIELDING_ROTATION

    # The benchmark's players use this body-relative angle as if it were a global angle.
    expected = direction * player.heading.conjugate() if params.benchmark_players else direction
    to_ball = player.ball_pos - player.pos
    is_in_position = is_within(to_ball - expected * margin, _HOLD_TOLERANCE)
    if is_in_position and is_within(to_ball + player.ball_vel - player.vel, _MAX_HOLD_DISTANCE):
        turn_to(player, complex(-player.own_goal_x, 0))
    else:
        _tap_ball(player, direction, margin)


@inline
def compute_pass_speed(distance: float) -> float:
    speed = distance * (1 - server.BALL_DECAY) + _PASS_END_SPEED * server.BALL_DECAY
    return min(speed, _MAX_PASS_SPEED)


@inline
def kick_to(match: Match, player: Player, target: complex, speed: float) -> None:
    """Kick the ball towards `target` at `speed`, or set it up if the kick would be too weak."""
    direction = normalize(target - player.ball_pos)
    speed = _adjust_speed_for_body(player, direction, speed)
    opponent = _find_nearest_opponent(match, player)
    is_pressed = is_within(opponent.estimate.pos - player.ball_pos, _PRESSURE_DISTANCE)
    max_ratio = _MAX_PRESSED_POWER_RATIO if is_pressed else _MAX_POWER_RATIO
    max_acceleration = _compute_max_acceleration(player)
    if is_within(direction * speed - player.ball_vel, max_acceleration * max_ratio):
        _kick_along(player, direction, speed, max_acceleration)
    else:
        _tap_ball(player, player.heading, _SETUP_MARGIN)


@inline
def start_dribble(player: Player, target: complex, cycles: int) -> None:
    """Kick the ball so that it reaches `target` after `cycles` cycles."""
    offset = target - player.ball_pos
    direction = normalize(offset)
    speed = _adjust_speed_for_body(player, direction, norm(offset) / BALL_TRAVEL[cycles])
    _kick_along(player, direction, speed, _compute_max_acceleration(player))


@inline
def _find_nearest_opponent(match: Match, player: Player) -> Player:
    nearest_index, min_squared_distance = 0, math.inf
    for index in range(match.player_count):
        other = match.players[index]
        offset = other.estimate.pos - player.ball_pos
        if other.own_goal_x != player.own_goal_x and dot(offset, offset) < min_squared_distance:
            nearest_index, min_squared_distance = index, dot(offset, offset)
    return match.players[nearest_index]


@inline
def _tap_ball(player: Player, direction: complex, margin: float) -> None:
    """Move the ball beside the player's next position, or only trap it if it is too fast."""
    to_ball = player.ball_pos - player.pos - player.vel
    target = direction * (server.CONTACT_DISTANCE + margin * server.KICK_MARGIN)
    max_acceleration = _compute_max_acceleration(player)
    is_reachable = is_within(target - to_ball - player.ball_vel, max_acceleration)
    if not is_reachable and not is_within(player.ball_vel, _MIN_TRAP_SPEED):
        target = clip_norm(to_ball, _MAX_TRAP_DISTANCE)
    _accelerate_ball(player, target - to_ball - player.ball_vel, max_acceleration)


@inline
def _adjust_speed_for_body(player: Player, direction: complex, speed: float) -> float:
    """Return `speed`, increased if the ball would end the cycle overlapping the kicker."""
    to_body = player.pos + player.vel - player.ball_pos
    if not is_within(to_body - direction * speed, server.CONTACT_DISTANCE):
        return speed
    return dot(to_body, direction) + server.CONTACT_DISTANCE


@inline
def _kick_along(player: Player, direction: complex, speed: float, max_acceleration: float) -> None:
    """Kick in `direction`, at less than `speed` if the power does not suffice for both."""
    forward, lateral = dot(direction, player.ball_vel), cross(direction, player.ball_vel)
    max_forward = math.sqrt(max(0.0, max_acceleration * max_acceleration - lateral * lateral))
    acceleration = direction * complex(min(speed - forward, max_forward), -lateral)
    _accelerate_ball(player, acceleration, max_acceleration)


@inline
def _compute_max_acceleration(player: Player) -> float:
    loss = compute_kick_loss(player.heading, player.ball_pos - player.pos)
    return server.KICK_POWER_RATE * server.MAX_POWER * (1 - loss)


@inline
def _accelerate_ball(player: Player, acceleration: complex, max_acceleration: float) -> None:
    power_fraction = norm(acceleration) / max_acceleration
    if power_fraction > 1:
        acceleration, power_fraction = acceleration * (1 / power_fraction), 1.0
    angle = vectors.compute_angle(player.heading, acceleration)
    set_command(player, CommandType.KICK.value, power_fraction * server.MAX_POWER, angle)
    player.ball_vel += acceleration
