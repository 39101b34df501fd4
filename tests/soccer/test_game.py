import dataclasses
import runpy
from pathlib import Path

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from coachable.errors import CoachableError
from coachable.soccer import Area, Game, Rewards, SoccerEnv, Tactics

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/corner_kick.py"
BASE_GAME = Game(
    title="Drill",
    field=Area((22.5, 52.5), (-20, 20)),
    attackers=[Area.around(40, 0), Area.around(40, 12), Area.around(35, 0)],
    defenders=[Area.around(24, 12), Area.around(24, 0)],
    goalie=Area.around(51, 0),
    landmarks={"topRight": (52.5, -20)},
    features=[
        "distBetween(a0, Teammate)",
        "distBetween(Teammate, ClosestDefender)",
        "angleDefinedBy(Teammate, a0, ClosestDefender)",
        "angleDefinedBy(topRight, goalCenter, a0)",
        "timeLeft",
    ],
    actions=["hold", "move(left)", "move(right)", "pass(Teammate)"],
    rewards=Rewards(loss=-1),
    time_limit=5,
)


def test_features_match_known_positions():
    observation, _ = SoccerEnv(BASE_GAME, sensor_noise=False).reset(seed=0)
    assert observation == pytest.approx([5, 12, 11, 16, 0, 53.13, 90, 5], abs=0.01)


def test_sensor_noise_perturbs_distances_by_five_percent():
    env = SoccerEnv(BASE_GAME)
    distances = [env.reset(seed=seed)[0][1] for seed in range(200)]
    assert 11.3 < min(distances) < 11.5
    assert 12.5 < max(distances) < 12.7


@pytest.mark.parametrize(("action", "sign"), [("move(left)", -1), ("move(right)", 1)])
def test_move_left_heads_towards_top_right_corner(action, sign):
    env = SoccerEnv(BASE_GAME, sensor_noise=False)
    env.reset(seed=0)
    observation, *_ = env.step(env.schema.actions.index(action))
    assert sign * (observation[-2] - 90) > 2


@pytest.mark.parametrize("action", ["hold", "move(left)", "pass(a1)", "pass(a2)"])
def test_unopposed_actions_succeed(action):
    env = SoccerEnv(BASE_GAME)
    success_count = 0
    for seed in range(100):
        env.reset(seed=seed)
        success_count += env.step(env.schema.actions.index(action))[-1]["action_succeeded"]
    assert success_count >= 90


def test_episode_lost_before_first_decision_terminates_on_first_step():
    env = SoccerEnv(dataclasses.replace(BASE_GAME, ball=Area.around(24.5, 0)))
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(0)
    assert (reward, terminated, info["outcome"]) == (-1, True, "taken")
    assert not info["action_succeeded"]


@pytest.mark.filterwarnings("error")
def test_example_game_passes_check_env(monkeypatch):
    monkeypatch.setattr(gymnasium.envs.registration, "registry", dict(gymnasium.registry))
    runpy.run_path(str(EXAMPLE_PATH))
    check_env(gymnasium.make("CornerKick-v0").unwrapped)
    assert gymnasium.make_vec("CornerKick-v0", 3).reset(seed=0)[0].shape[0] == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"features": ["distBetwen(a0, a1)"]}, r"did you mean 'distBetween\(_, _\)'"),
        ({"features": ["distBetween(a0, goaly)"]}, "did you mean 'goalie'"),
        ({"features": ["distToRightEdge(a0)"]}, "requires a finish_line"),
        ({"features": []}, "at least one feature"),
        ({"features": ["angleDefinedBy(Opponent, Opponent, GoalPart)"] * 5}, "128 features"),
        ({"actions": ["pass(a7)"]}, r"unknown action 'pass\(a7\)'"),
        ({"actions": ["shoot"], "goalie": None, "features": ["timeLeft"]}, "unknown action"),
        ({"attackers": []}, "each team must have 1 to 11 players"),
        ({"field": Area((52.5, 20), (-20, 20))}, "low <= high"),
        ({"field": Area((0, 50), (-20, 20))}, "must end at x = 52.5"),
        ({"ball": Area.around(0, 0)}, "outside the field"),
        ({"time_limit": 0}, "time_limit"),
        ({"rewards": Rewards(win=float("nan"))}, "must be finite"),
        ({"tactics": Tactics(defender_pace=90)}, "from 0 to 1"),
    ],
)
def test_invalid_game_is_rejected(overrides, message):
    with pytest.raises(CoachableError, match=message):
        SoccerEnv(dataclasses.replace(BASE_GAME, **overrides))
