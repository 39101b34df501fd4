"""The kernels' data. Each class declares a NumPy record dtype, and is never instantiated.

A match is a single flat record, so a kernel takes one pointer and never allocates.
"""

import functools
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import numpy as np

MAX_TEAM_SIZE = 11
MAX_PLAYERS = 2 * MAX_TEAM_SIZE
MAX_LANDMARKS = 10
MAX_FEATURES = 128
MAX_ACTIONS = 32
GRID_SIZE = 5
GRID_POINT_COUNT = GRID_SIZE**2
NO_PLAYER = -1


class CommandType(IntEnum):
    NONE = 0
    DASH = 1
    TURN = 2
    KICK = 3
    CATCH = 4


class Skill(IntEnum):
    """The action types of the ball holder."""

    HOLD = 0
    PASS = 1
    MOVE = 2
    SHOOT = 3
    SHOOT_AT_GAP = 4


class FeatureType(IntEnum):
    DISTANCE = 0
    ANGLE = 1
    DISTANCE_TO_DEFENDER = 2
    ANGLE_TO_DEFENDER = 3
    DISTANCE_TO_FINISH = 4
    TIME_LEFT = 5


class Phase(IntEnum):
    DONE = 0
    AWAITING_ACTION = 1
    RUNNING = 2
    AWAITING_PHYSICS = 3  # The commands are set, and a real server must execute them.
    AWAITING_REFEREE = 4  # The server has executed them.


class Outcome(IntEnum):
    NONE = 0
    GOAL = 1
    CROSSED = 2
    TIMEOUT = 3
    OUT = 4
    TAKEN = 5
    CAUGHT = 6


class Contact:
    """The collisions of a body within one cycle."""

    displacement: complex
    overlap_count: int
    has_collided: bool


class Ball:
    pos: complex
    vel: complex
    contact: Contact


class Command:
    """A server command. `angle` is a turn's moment, or else a direction relative to the body."""

    type: int
    power: float
    angle: float


class PlayerEstimate:
    """A player's last observed state, extrapolated to the current cycle."""

    pos: complex
    vel: complex
    heading: complex


class Player:
    pos: complex
    vel: complex
    heading: complex  # The body direction, as a unit vector.
    stamina: float
    effort: float
    recovery: float
    catch_ban: int
    own_goal_x: float
    is_goalie: bool
    pace: float  # The maximum dash power, as a fraction of full power.
    contact: Contact
    command: Command
    estimate: PlayerEstimate
    ball_pos: complex  # This player's estimate, as is `ball_vel`.
    ball_vel: complex
    support_target: complex


class Box:
    low: complex
    high: complex


class Feature:
    """A function of up to three points, given as indices into `Match.points`."""

    type: int
    first: int
    second: int
    third: int
    high: float


class Action:
    skill: int
    point_index: int  # The target of a pass or a shot in `Match.points`.
    direction: complex  # The unit vector of a move, where 1 is ahead.


class RewardParams:
    """The fields of `game.Rewards`, in the same order."""

    per_cycle: float
    per_metre: float
    win: float
    loss: float
    failed_shot: float


class GameParams:
    """The numeric form of a `Game`, which documents the fields. All matches share it."""

    attacker_count: int
    outfield_count: int  # Attackers and defenders, without the goalie.
    has_goal: bool
    field: Box
    start_areas: Annotated[Sequence[Box], MAX_PLAYERS]
    ball_starts_loose: bool
    ball_start_area: Box
    finish_line: float
    cycle_limit: int
    take_cycles: int
    rewards: RewardParams

    chaser_count: int
    defender_pace: float
    benchmark_players: bool
    support_area: Box
    support_follows_ball: bool
    support_pull: float

    remote_physics: bool
    sensor_noise: bool
    landmark_count: int
    landmarks: Annotated[Sequence[complex], MAX_LANDMARKS]
    features: Annotated[Sequence[Feature], MAX_FEATURES]
    actions: Annotated[Sequence[Action], MAX_ACTIONS]


class ActionState:
    skill: int
    actor: int
    receiver: int  # The player who is expected to hold the ball when the action ends.
    target: complex
    start_cycle: int
    end_cycle: int  # For moves only.
    is_active: bool


class Match:
    """The state of one environment. `players` holds the attackers, the defenders, the goalie."""

    random_state: np.uint64
    noise_scale: float  # 1 for the server's movement noise, 0 for none.
    stamina_increment: float
    player_count: int
    catcher: int
    ball: Ball

    phase: int
    is_resetting: bool  # True until the episode's first observation.
    outcome: int
    cycle: int
    skipped_view_offset: int  # The value of `cycle % VIEW_PERIOD` at which no view arrives.
    take_count: int
    """Cycles with the ball in a defender's kick range, since it was last in attackers' only."""
    holder: int  # The attacker who estimates that it can kick the ball.
    possession_start_cycle: int
    action: ActionState
    supported_player: int  # The passer for whom the support targets were last chosen.
    last_reward_cycle: int
    last_reward_x: float  # The ball's x up to which progress has been rewarded.

    players: Annotated[Sequence[Player], MAX_PLAYERS]
    ranking: Annotated[list[int], MAX_PLAYERS]
    """Player indices in feature order: within each team, by distance from the holder."""
    points: Annotated[list[complex], MAX_PLAYERS + MAX_LANDMARKS]
    """The positions of `ranking` as the holder observes them, followed by the landmarks."""
    grid_x: Annotated[list[float], GRID_POINT_COUNT]
    grid_y: Annotated[list[float], GRID_POINT_COUNT]
    grid_cost: Annotated[list[float], GRID_POINT_COUNT]
    """The candidate positions for receiving a pass, and their costs."""


class StepResult:
    reward: float
    cycles: int
    outcome: int
    action_succeeded: bool


def allocate_records(record_type: type, count: int = 1) -> Any:
    """Return a zeroed array of `count` records."""
    return np.zeros(count, np.dtype((np.record, _build_dtype(record_type))))


@functools.cache
def _build_dtype(hint: Any) -> np.dtype[Any]:
    if get_origin(hint) is Annotated:
        sequence, length = get_args(hint)
        return np.dtype((_build_dtype(get_args(sequence)[0]), (length,)))
    if hint.__module__ != __name__:
        return cast(np.dtype[Any], np.dtype(hint))
    hints = get_type_hints(hint, include_extras=True)
    return np.dtype([(name, _build_dtype(field)) for name, field in hints.items()], align=True)
