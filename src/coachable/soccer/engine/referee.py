"""Episode resets, termination and rewards."""

from coachable.soccer.engine import rng, server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.perception import VIEW_PERIOD
from coachable.soccer.engine.records import NO_PLAYER, GameParams, Match, Outcome, Skill, StepResult
from coachable.soccer.engine.vectors import is_strictly_inside, is_within, normalize

BENCHMARK_STAMINA_INCREMENT = 3500.0
"""The KeepAway benchmark's `stamina_inc_max`, with which stamina never runs out."""
_INITIAL_BALL_DISTANCE = 0.6


@inline
def reset_match(match: Match, params: GameParams) -> None:
    """Start an episode, which depends on the previous one only through `random_state`."""
    match.noise_scale = 1.0
    match.stamina_increment = BENCHMARK_STAMINA_INCREMENT
    match.player_count = params.outfield_count + params.has_goal
    for index in range(match.player_count):
        player, is_attacker = match.players[index], index < params.attacker_count
        player.pos = rng.sample_point(match, params.start_areas[index])
        player.vel = 0j
        player.heading = normalize(rng.sample_noise(match, 1.0))
        player.stamina = server.MAX_STAMINA
        player.effort = player.recovery = 1.0
        player.catch_ban = 0
        player.own_goal_x = -server.GOAL_LINE if is_attacker else server.GOAL_LINE
        player.is_goalie = index == params.outfield_count
        player.pace = 1.0 if is_attacker or player.is_goalie else params.defender_pace

    if params.ball_starts_loose:
        match.ball.pos = rng.sample_point(match, params.ball_start_area)
    else:
        match.players[0].heading = 1 + 0j
        match.ball.pos = match.players[0].pos + _INITIAL_BALL_DISTANCE
    match.ball.vel = 0j
    match.catcher = NO_PLAYER
    match.outcome = Outcome.NONE
    match.cycle = match.last_reward_cycle = match.take_count = 0
    match.last_reward_x = match.ball.pos.real
    match.skipped_view_offset = int(rng.sample_uniform(match) * VIEW_PERIOD)
    match.action.actor = match.action.receiver = 0
    match.action.is_active = False


@inline
def update_outcome(match: Match, params: GameParams) -> None:
    """Increment `cycle`, and set `outcome` if the new state ends the episode."""
    match.cycle += 1
    if match.catcher != NO_PLAYER:
        match.outcome = Outcome.CAUGHT
    elif not is_strictly_inside(params.field, match.ball.pos):
        match.outcome = Outcome.GOAL if params.has_goal and _is_goal(match) else Outcome.OUT
    elif match.take_count >= params.take_cycles:
        match.outcome = Outcome.TAKEN
    elif _can_any_kick(match, params.attacker_count, match.player_count):
        match.take_count += 1
    elif _can_any_kick(match, 0, params.attacker_count):
        match.take_count = 0
        if match.ball.pos.real >= params.finish_line:
            match.outcome = Outcome.CROSSED
    if match.outcome == Outcome.NONE and match.cycle >= params.cycle_limit:
        match.outcome = Outcome.TIMEOUT


@inline
def write_step_result(match: Match, params: GameParams, result: StepResult) -> None:
    """Write the reward and the outcome of the cycles since the previous step."""
    outcome, rewards, is_shot = match.outcome, params.rewards, match.action.skill == Skill.SHOOT
    is_won = outcome == Outcome.GOAL or outcome == Outcome.CROSSED
    is_in_play = outcome == Outcome.NONE or outcome == Outcome.TIMEOUT
    result.outcome = outcome
    result.cycles = match.cycle - match.last_reward_cycle
    result.reward = rewards.per_cycle * result.cycles
    match.last_reward_cycle = match.cycle

    # Progress is rewarded only once an attacker holds the ball at the new position.
    if is_won or (is_in_play and match.holder != NO_PLAYER):
        ball_x = min(match.ball.pos.real, params.finish_line)
        result.reward += rewards.per_metre * (ball_x - match.last_reward_x)
        match.last_reward_x = ball_x
    if is_won:
        result.reward += rewards.win
    elif outcome != Outcome.NONE:
        result.reward += rewards.failed_shot if is_shot else rewards.loss

    is_received = is_in_play and not is_shot and match.holder == match.action.receiver
    result.action_succeeded = is_won or is_received


@inline
def _can_any_kick(match: Match, start: int, stop: int) -> bool:
    can_kick = False
    for index in range(start, stop):
        can_kick |= is_within(match.ball.pos - match.players[index].pos, server.KICK_RANGE)
    return can_kick


@inline
def _is_goal(match: Match) -> bool:
    """Return whether the ball, which is outside the field, left it between the goal posts."""
    ball = match.ball
    overshoot = ball.pos.real - server.GOAL_LINE
    slope = ball.vel.imag / ball.vel.real if ball.vel.real > 0 else 0.0
    return overshoot >= 0 and abs(ball.pos.imag - slope * overshoot) < server.GOAL_WIDTH / 2
