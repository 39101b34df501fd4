"""Team play: every player's command for a cycle, given the ball holder's action."""

import math

from coachable.soccer.engine import goalkeeping, kicking, movement, positioning, server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.movement import HORIZON, count_cycles_to_ball, intercept_ball
from coachable.soccer.engine.perception import has_ball, observe_point
from coachable.soccer.engine.records import Action, GameParams, Match, Player, Skill
from coachable.soccer.engine.vectors import dot, is_within, norm, normalize

_GOAL_PART_COUNT = 3
_REPLAN_INTERVAL = 4
_MOVE_DISTANCE = 2.2
_MOVE_CYCLES = 3  # For a move without turns: one kick and two dashes.


@inline
def start_action(match: Match, params: GameParams, action: Action) -> None:
    state, holder = match.action, match.players[match.ranking[0]]
    state.skill = action.skill
    state.actor = state.receiver = match.ranking[0]
    state.start_cycle = match.cycle
    state.is_active = True
    state.target = match.points[action.point_index]
    if action.skill == Skill.PASS:
        state.receiver = match.ranking[action.point_index]
    elif action.skill == Skill.MOVE:
        ahead = normalize(server.GOAL_LINE - holder.pos) if params.has_goal else 1 + 0j
        state.target = holder.pos + ahead * action.direction * _MOVE_DISTANCE
        turn_count = movement.count_turns(holder, state.target - holder.pos)
        state.end_cycle = match.cycle + _MOVE_CYCLES + turn_count
    elif action.skill == Skill.SHOOT_AT_GAP:
        state.skill = Skill.SHOOT
        state.target = _find_shot_target(match, params, holder, action.point_index)


@inline
def update_action(match: Match) -> None:
    """Deactivate the current action if it has finished."""
    if match.action.skill == Skill.HOLD:
        match.action.is_active = False
    elif match.action.skill == Skill.MOVE:
        match.action.is_active &= match.cycle < match.action.end_cycle
    else:
        match.action.is_active &= match.holder == match.action.actor


@inline
def select_commands(match: Match, params: GameParams) -> None:
    if match.action.is_active:
        passer, cycles = match.action.actor, 0
        origin = match.players[passer].ball_pos
        _continue_action(match, params, match.players[passer])
    else:
        passer, cycles = _find_fastest_attacker(match, params)
        origin = movement.predict_ball(match.players[passer], cycles)
        intercept_ball(params, match.players[passer], cycles)

    _control_teammates(match, params, passer, origin)
    _control_defenders(match, params, passer)
    if params.has_goal:
        goalkeeping.control_goalie(match, params, match.players[match.player_count - 1], cycles)


@inline
def _continue_action(match: Match, params: GameParams, player: Player) -> None:
    action = match.action
    if action.skill == Skill.HOLD:
        kicking.hold_ball(match, params, player, kicking.ATTACKER_HOLD_MARGIN)
    elif action.skill == Skill.MOVE and match.cycle == action.start_cycle:
        kicking.start_dribble(player, action.target, action.end_cycle - match.cycle)
    elif action.skill == Skill.MOVE:
        intercept_ball(params, player, action.end_cycle - match.cycle)
    else:
        target, speed = action.target, kicking.SHOT_SPEED
        if action.skill == Skill.PASS:
            receiver = match.players[action.receiver]
            target = observe_point(match, params, player, receiver.estimate.pos)
            speed = kicking.compute_pass_speed(norm(target - player.ball_pos))
        kicking.kick_to(match, player, target, speed)


@inline
def _find_fastest_attacker(match: Match, params: GameParams) -> tuple[int, int]:
    """Return the index of the attacker who expects to reach the ball first, and its cycle count."""
    fastest_index = match.action.receiver
    min_cycles = count_cycles_to_ball(match.players[fastest_index], HORIZON)
    for index in range(params.attacker_count):
        if index != match.action.receiver:
            cycles = count_cycles_to_ball(match.players[index], min_cycles)
            if cycles < min_cycles:
                fastest_index, min_cycles = index, cycles
    return fastest_index, min_cycles


@inline
def _control_teammates(match: Match, params: GameParams, passer: int, origin: complex) -> None:
    """Move the attackers other than `passer` to open positions for a pass from `origin`."""
    needs_replan = passer != match.supported_player or match.cycle % _REPLAN_INTERVAL == 0
    if needs_replan:
        match.supported_player = passer
        positioning.update_support_grid(match, params, origin)
    for index in range(params.attacker_count):
        player = match.players[index]
        if index != passer:
            if needs_replan:
                player.support_target = positioning.find_support_target(match, player)
            positioning.take_position(player, player.support_target)


@inline
def _control_defenders(match: Match, params: GameParams, passer: int) -> None:
    """Chase the ball with the `chaser_count` nearest defenders, and mark with the others."""
    mark_mask = 0
    for index in range(params.attacker_count, params.outfield_count):
        player = match.players[index]
        ball_distance = norm(player.ball_pos - player.pos)
        closer_count, teammate_has_ball = 0, False
        for other_index in range(params.attacker_count, params.outfield_count):
            offset = player.ball_pos - match.players[other_index].estimate.pos
            if other_index != index and is_within(offset, ball_distance):
                closer_count += 1
                teammate_has_ball |= is_within(offset, server.KICK_RANGE)
        if closer_count >= params.chaser_count:
            mark_mask |= 1 << positioning.mark_attacker(match, params, player, passer, mark_mask)
        elif teammate_has_ball:
            movement.turn_to(player, player.ball_pos)
        elif has_ball(player):
            kicking.hold_ball(match, params, player, kicking.DEFENDER_HOLD_MARGIN)
        else:
            intercept_ball(params, player, count_cycles_to_ball(player, HORIZON))


@inline
def _find_shot_target(match: Match, params: GameParams, shooter: Player, start: int) -> complex:
    """Return the goal part, from `points[start]` on, at the widest angle from all opponents."""
    best_target, min_cosine = 0j, math.inf
    for index in range(start, start + _GOAL_PART_COUNT):
        direction = normalize(match.points[index] - shooter.pos)
        cosine = -1.0
        for rank in range(params.attacker_count, match.player_count):
            cosine = max(cosine, dot(direction, normalize(match.points[rank] - shooter.pos)))
        if cosine < min_cosine:
            best_target, min_cosine = match.points[index], cosine
    return best_target
