"""The goalie's policy."""

from coachable.soccer.engine import movement, server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.physics import is_in_penalty_area
from coachable.soccer.engine.records import NO_PLAYER, CommandType, GameParams, Match, Player
from coachable.soccer.engine.vectors import compute_angle, dot, is_within, normalize

_DISTANCE_FROM_GOAL = 2.0
_MAX_SIDESTEP_DISTANCE = 2.5  # Up to this distance, the goalie moves while facing the ball.
_POSITION_TOLERANCE = 0.3
_MIN_SHOT_SPEED = 1.0


@inline
def control_goalie(match: Match, params: GameParams, goalie: Player, attacker_cycles: int) -> None:
    """Catch, intercept a shot or a loose ball, or else stand between the ball and the goal.

    `attacker_cycles` is the fastest attacker's estimated time to reach a loose ball.
    """
    to_ball = goalie.ball_pos - goalie.pos
    if goalie.catch_ban == 0 and is_within(to_ball, server.CATCH_LENGTH):
        angle = compute_angle(goalie.heading, to_ball)
        movement.set_command(goalie, CommandType.CATCH.value, 0.0, angle)
        return
    if match.holder == NO_PLAYER:
        cycles = movement.count_cycles_to_ball(goalie, movement.HORIZON)
        if _is_shot(goalie):
            # Intercept before the ball crosses the goal line.
            while cycles > 1 and movement.predict_ball(goalie, cycles).real > goalie.own_goal_x:
                cycles -= 1
            movement.intercept_ball(params, goalie, cycles)
            return
        intercept_point = movement.predict_ball(goalie, cycles)
        if cycles < attacker_cycles and is_in_penalty_area(goalie, intercept_point):
            movement.intercept_ball(params, goalie, cycles)
            return

    goal = complex(goalie.own_goal_x, 0)
    target = goal + normalize(goalie.ball_pos - goal) * _DISTANCE_FROM_GOAL
    if not is_within(target - goalie.pos, _MAX_SIDESTEP_DISTANCE):
        movement.run_to(goalie, target)
    elif is_within(target - goalie.pos, _POSITION_TOLERANCE) or dot(goalie.heading, to_ball) < 0:
        movement.turn_to(goalie, goalie.ball_pos)
    else:
        movement.sidestep_to(goalie, target)


@inline
def _is_shot(goalie: Player) -> bool:
    """Return whether the ball moves fast towards the goal, or within kick range of a post."""
    if goalie.ball_vel.real <= 0 or is_within(goalie.ball_vel, _MIN_SHOT_SPEED):
        return False
    slope = goalie.ball_vel.imag / goalie.ball_vel.real
    crossing_y = goalie.ball_pos.imag + slope * (goalie.own_goal_x - goalie.ball_pos.real)
    return abs(crossing_y) < server.GOAL_WIDTH / 2 + server.KICK_RANGE
