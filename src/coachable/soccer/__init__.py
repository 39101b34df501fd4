"""RoboCup soccer tasks on the real server's physics. Importing this registers them with Gymnasium.

The simulator is imported, and compiled, only when an environment is created.
"""

import re
from typing import Any

import gymnasium

from coachable.errors import CoachableError, format_unknown_name
from coachable.soccer.game import Area, Game, Rewards, Tactics
lazy from coachable.soccer.env import SoccerEnv
lazy from coachable.soccer.vector import SoccerVectorEnv
lazy from coachable.soccer.world import World

__all__ = [
    "FAMILIES",
    "Area",
    "Game",
    "Rewards",
    "SoccerEnv",
    "SoccerVectorEnv",
    "Tactics",
    "World",
    "make",
    "register",
]

FAMILIES = {
    "keepaway": "M keepers hold and pass to keep the ball from N takers; +1 a cycle",
    "breakaway": "M attackers have 10 s to score against N, the goalie included; +1 for a goal",
    "breakaway2005": "BreakAway with one shoot action; +2 for a goal, 0 for a failed shot, else -1",
    "movedownfield": "M attackers take the ball past N defenders to a line; +1 a metre gained",
}
_ENV_IDS = {
    "keepaway": "coachable/KeepAway-v0",
    "breakaway": "coachable/BreakAway-v0",
    "breakaway2005": "coachable/BreakAway2005-v0",
    "movedownfield": "coachable/MoveDownfield-v0",
}


def make(name: str, **options: Any) -> gymnasium.Env[Any, Any]:
    """Return the `SoccerEnv` for a name such as `breakaway-3v2`, with `options`.

    It is unwrapped, unless an option such as `max_episode_steps` needs a wrapper.
    """
    family, _, size = name.partition("-")
    if family not in FAMILIES:
        valid_names = [f"{valid_family}-3v2" for valid_family in FAMILIES]
        raise CoachableError(format_unknown_name("task", name, valid_names))
    match = re.fullmatch(r"(\d{1,9})v(\d{1,9})", size)
    if match is None:
        raise CoachableError(f"task '{name}': expected player counts, as in '{family}-3v2'")
    team_sizes = (int(match[1]), int(match[2]))
    env = gymnasium.make(_ENV_IDS[family], players=team_sizes, **options)
    needs_wrapper = options.get("max_episode_steps") or env.render_mode != env.unwrapped.render_mode
    return env if needs_wrapper else env.unwrapped


def register(env_id: str, game: Game | str) -> None:
    """Register `game` as `env_id` for `gymnasium.make` and `gymnasium.make_vec`."""
    gymnasium.register(
        env_id,
        entry_point="coachable.soccer.env:SoccerEnv",
        vector_entry_point="coachable.soccer.vector:SoccerVectorEnv",
        kwargs={"game": game},
    )


for _family, _env_id in _ENV_IDS.items():
    register(_env_id, _family)
