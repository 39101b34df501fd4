"""One cycle of rcssserver 19: commands, movement, collisions and stamina."""

from coachable.soccer.engine import server, vectors
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.records import NO_PLAYER, Ball, CommandType, Match, Player
from coachable.soccer.engine.rng import sample_noise, sample_symmetric
from coachable.soccer.engine.vectors import build_rotation, clip, clip_norm, is_within, norm


@inline
def simulate_cycle(match: Match) -> None:
    """Execute every player's command, and advance all bodies by one cycle."""
    ball = match.ball
    ball_acceleration = 0j
    for index in range(match.player_count):
        player = match.players[index]
        if player.command.type == CommandType.DASH:
            _apply_dash(player)
        elif player.command.type == CommandType.TURN:
            _apply_turn(match, player)
        elif player.command.type == CommandType.KICK:
            ball_acceleration += _sample_kick_acceleration(match, player)
            if match.catcher == index:
                match.catcher = NO_PLAYER
        elif player.command.type == CommandType.CATCH and _try_catch(ball, player):
            match.catcher = index

    if ball_acceleration != 0:
        ball_acceleration = clip_norm(ball_acceleration, server.BALL_MAX_ACCELERATION)
        ball.vel = clip_norm(ball.vel + ball_acceleration, server.BALL_MAX_SPEED)
    _move_body(match, ball, server.BALL_NOISE, server.BALL_DECAY)
    for index in range(match.player_count):
        _move_body(match, match.players[index], server.PLAYER_NOISE, server.PLAYER_DECAY)
        _recover_player(match.players[index], match.stamina_increment)

    _resolve_collisions(match)
    if match.catcher != NO_PLAYER:
        goalie = match.players[match.catcher]
        ball.pos = goalie.pos + goalie.heading * server.CONTACT_DISTANCE
        ball.vel = 0j


@inline
def compute_dash_efficiency(angle: float) -> float:
    """Return the effective fraction of the power of a dash at `angle` to the body."""
    quarter_turns, side_rate = abs(angle) / 90, server.SIDE_DASH_RATE
    if quarter_turns <= 1:
        return 1 - (1 - side_rate) * quarter_turns
    return side_rate + (server.BACK_DASH_RATE - side_rate) * (quarter_turns - 1)


@inline
def compute_kick_loss(heading: complex, to_ball: complex) -> float:
    """Return the fraction of kick power that is lost to the ball's distance and angle."""
    distance_loss = (norm(to_ball) - server.CONTACT_DISTANCE) / server.KICK_MARGIN
    angle_loss = abs(vectors.compute_angle(heading, to_ball)) / 180
    return 0.25 * (distance_loss + angle_loss)


@inline
def is_in_penalty_area(player: Player, point: complex) -> bool:
    depth = abs(point.real - player.own_goal_x)
    return depth <= server.PENALTY_AREA_LENGTH and abs(point.imag) <= server.PENALTY_AREA_WIDTH / 2


@inline
def _move_body(match: Match, body: Ball | Player, noise: float, decay: float) -> None:
    body.vel += sample_noise(match, match.noise_scale * noise * norm(body.vel))
    body.pos += body.vel
    body.vel *= decay


@inline
def _apply_dash(player: Player) -> None:
    power = clip(player.command.power, 0.0, server.MAX_POWER)
    power = min(power, player.stamina + server.EXTRA_STAMINA)
    if power == 0:
        return
    player.stamina = max(0.0, player.stamina - power)
    acceleration = player.heading * (server.DASH_POWER_RATE * player.effort * power)
    if player.command.angle != 0:
        angle = float(round(clip(player.command.angle, -180.0, 180.0)))
        acceleration *= build_rotation(angle) * compute_dash_efficiency(angle)
    acceleration = clip_norm(acceleration, server.PLAYER_MAX_ACCELERATION)
    player.vel = clip_norm(player.vel + acceleration, server.PLAYER_MAX_SPEED)


@inline
def _apply_turn(match: Match, player: Player) -> None:
    moment = clip(player.command.angle, -180.0, 180.0)
    moment *= 1 + sample_symmetric(match, match.noise_scale * server.PLAYER_NOISE)
    player.heading *= build_rotation(moment / (1 + server.INERTIA * norm(player.vel)))


@inline
def _sample_kick_acceleration(match: Match, player: Player) -> complex:
    to_ball = match.ball.pos - player.pos
    if not is_within(to_ball, server.KICK_RANGE):
        return 0j
    power = clip(player.command.power, -server.MAX_POWER, server.MAX_POWER)
    direction = player.heading * build_rotation(clip(player.command.angle, -180.0, 180.0))
    loss = compute_kick_loss(player.heading, to_ball)
    speed_fraction = norm(match.ball.vel) / (server.BALL_MAX_SPEED * server.BALL_DECAY)
    max_error = server.KICK_NOISE * power / server.MAX_POWER * (1 + loss + 0.5 * speed_fraction)
    noise = sample_noise(match, match.noise_scale * max_error)
    return direction * (server.KICK_POWER_RATE * power * (1 - loss)) + noise


@inline
def _try_catch(ball: Ball, player: Player) -> bool:
    if not player.is_goalie or player.catch_ban > 0:
        return False
    player.catch_ban = server.CATCH_BAN_CYCLES
    angle = clip(player.command.angle, -server.CATCH_MAX_ANGLE, server.CATCH_MAX_ANGLE)
    to_ball = ball.pos - player.pos
    offset = to_ball * (player.heading * build_rotation(angle)).conjugate()
    forward, lateral = offset.real, abs(offset.imag)
    is_catchable = 0 <= forward <= server.CATCH_LENGTH and lateral <= server.CATCH_WIDTH / 2
    if not (is_catchable and is_in_penalty_area(player, ball.pos)):
        return False
    player.heading = vectors.normalize(to_ball)
    player.pos = ball.pos - player.heading * server.CONTACT_DISTANCE
    player.vel = ball.vel = 0j
    return True


@inline
def _recover_player(player: Player, stamina_increment: float) -> None:
    if player.stamina <= server.LOW_STAMINA_THRESHOLD:
        player.recovery = max(server.MIN_RECOVERY, player.recovery - server.RECOVERY_DECREMENT)
        player.effort = max(server.MIN_EFFORT, player.effort - server.EFFORT_DECREMENT)
    elif player.stamina >= server.HIGH_STAMINA_THRESHOLD:
        player.effort = min(1.0, player.effort + server.EFFORT_INCREMENT)
    player.stamina = min(server.MAX_STAMINA, player.stamina + stamina_increment * player.recovery)
    if player.catch_ban > 0:
        player.catch_ban -= 1


@inline
def _resolve_collisions(match: Match) -> None:
    match.ball.contact.has_collided = False
    for index in range(match.player_count):
        match.players[index].contact.has_collided = False
    for _ in range(server.MAX_COLLISION_ITERATIONS):
        if not _detect_overlaps(match):
            break
        _resolve_contact(match.ball)
        for index in range(match.player_count):
            _resolve_contact(match.players[index])


@inline
def _detect_overlaps(match: Match) -> bool:
    has_overlap = False
    for index in range(match.player_count):
        player, ball = match.players[index], match.ball
        if index != match.catcher and is_within(player.pos - ball.pos, server.CONTACT_DISTANCE):
            _record_overlap(match, ball, player, server.CONTACT_DISTANCE)
            has_overlap = True
        for other_index in range(index):
            other = match.players[other_index]
            if is_within(player.pos - other.pos, 2 * server.PLAYER_RADIUS):
                _record_overlap(match, other, player, 2 * server.PLAYER_RADIUS)
                has_overlap = True
    return has_overlap


@inline
def _record_overlap(match: Match, first: Ball | Player, second: Player, distance: float) -> None:
    """Accumulate the displacements that separate the two bodies' centers by `distance`."""
    offset = second.pos - first.pos
    direction = vectors.normalize(offset if offset != 0 else sample_noise(match, 1.0))
    displacement = direction * ((distance - norm(offset)) / 2 + server.COLLISION_CLEARANCE)
    first.contact.displacement -= displacement
    first.contact.overlap_count += 1
    second.contact.displacement += displacement
    second.contact.overlap_count += 1


@inline
def _resolve_contact(body: Ball | Player) -> None:
    """Apply the mean displacement. The velocity rebounds only once in a cycle."""
    contact = body.contact
    if contact.overlap_count > 0:
        body.pos += contact.displacement * (1 / contact.overlap_count)
        if not contact.has_collided:
            body.vel *= server.COLLISION_VELOCITY_FACTOR
        contact.displacement, contact.overlap_count, contact.has_collided = 0j, 0, True
