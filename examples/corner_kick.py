"""A custom game: a corner kick, with four attackers against two defenders and a goalie.

python examples/corner_kick.py
"""

import numpy as np

import coachable
from coachable.soccer import Area, Game, Rewards, Tactics, register

CORNER_KICK = Game(
    title="Corner kick",
    field=Area(x=(22.5, 52.5), y=(-22, 22)),
    # The first attacker starts with the ball.
    attackers=[
        Area.around(50, -20),
        Area.around(40, -16, radius=2),
        Area.around(32, -2, radius=2),
        Area.around(40, 10, radius=2),
    ],
    defenders=[Area.around(47, -6, radius=1), Area.around(44, 4, radius=1)],
    goalie=Area.around(51, -2),
    landmarks={"penaltySpot": (41.5, 0)},
    features=[
        "distBetween(a0, Teammate)",
        "distBetween(a0, Opponent)",
        "distBetween(a0, GoalPart)",
        "distBetween(Teammate, penaltySpot)",
        "distBetween(Teammate, ClosestDefender)",
        "angleDefinedBy(Teammate, a0, ClosestDefender)",
        "angleDefinedBy(GoalPart, a0, goalie)",
        "timeLeft",
    ],
    actions=["hold", "move(ahead)", "pass(Teammate)", "shoot(GoalPart)"],
    rewards=Rewards(win=1),
    time_limit=8,
    # Teammates take positions around the penalty spot, wherever the ball is.
    tactics=Tactics(support_area=Area(x=(34, 46), y=(-14, 14)), support_follows_ball=False),
)

register("CornerKick-v0", CORNER_KICK)

if __name__ == "__main__":
    history = coachable.Agent("CornerKick-v0", seed=0).learn(episodes=2000)
    early_rate, late_rate = np.mean(history.returns[:100]), np.mean(history.returns[-100:])
    print(f"Goal rate: {early_rate:.0%} in the first 100 episodes, {late_rate:.0%} in the last 100")
