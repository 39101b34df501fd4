"""A seed determines each learner's actions. Record them again only when a learner is redesigned."""

import json
from pathlib import Path

import gymnasium
import pytest

from coachable import Agent, parse_advice

RECORDED_ACTIONS = Path(__file__).with_name("trajectories.json")
RULES = {
    "CartPole-v1": "IF obs[2] > 0.02 THEN PREFER 1 ELSE IF obs[2] < -0.02 THEN PREFER 0",
    "Blackjack-v1": "IF obs[0] < 17 THEN PREFER 1",
}
# The task, the learner, and settings under which it updates several times in 300 steps.
CASES = {
    "network": ("CartPole-v1", "default", {}),
    "table": ("Blackjack-v1", "default", {}),
    "svr-2005": ("CartPole-v1", "svr-2005", {"batch_games": 2}),
    "svr-2008": ("CartPole-v1", "svr-2008", {"batch_games": 2}),
    "ppo": ("CartPole-v1", "ppo", {"n_steps": 64, "batch_size": 32}),
    "dqn": ("CartPole-v1", "dqn", {"learning_starts": 64, "exploration_steps": 100}),
}


def record_actions(task, learner, settings, *, advised):
    actions = []

    def record_action(action):
        actions.append(str(action))
        return action

    env = gymnasium.make(task)
    env = gymnasium.wrappers.TransformAction(env, record_action, env.action_space)
    advice = parse_advice(RULES[task]) if advised else None
    Agent(env, advice, learner=learner, seed=7, settings=settings).learn(steps=300)
    return "".join(actions)


@pytest.mark.parametrize("condition", ["plain", "advised"])
@pytest.mark.parametrize("case", CASES)
def test_seeded_actions_match_the_recording(case, condition):
    if case in ("ppo", "dqn"):
        pytest.importorskip("stable_baselines3")
    expected = json.loads(RECORDED_ACTIONS.read_text())[case][condition]
    assert record_actions(*CASES[case], advised=condition == "advised") == expected
