import importlib.util

import gymnasium
import numpy as np
import pytest

from coachable import Agent, CoachableError, export, parse_advice, transfer
from coachable.knowledge.reading import parse_knowledge
from tests.exports.reference import run_onnx, sample_masks
from tests.toys import GOOD_ADVICE, RESERVE, Battery, Signpost

needs_deep = pytest.mark.skipif(
    not importlib.util.find_spec("torch"), reason="needs the extra `deep`"
)
LEARNERS = [
    "default",
    "svr-2008",
    *(pytest.param(name, marks=needs_deep) for name in ("ppo", "dqn")),
]
SETTINGS = {
    "svr-2008": {"batch_games": 5},
    "ppo": {"n_steps": 128},
    "dqn": {"learning_starts": 100},
}
PLAN = """IF distBetween(a0, Opponent) < 4 THEN FORBID shoot(goalCenter)
    ALWAYS PREFER pass(Teammate) MAXIMIZING distBetween(Teammate, goalie)"""


def assert_export_matches_predict(agent, directory):
    states = agent.rule_usage.get_recent_states()[0]
    masks = sample_masks(len(states), len(agent.schema.actions))
    export(agent, directory / "policy.onnx")
    actions = run_onnx(directory / "policy.onnx", states, masks)
    assert np.mean(actions == agent.select_actions(states, masks)) >= 0.995
    assert len(set(actions)) > 1
    assert not agent.guide.hard_constraints.compute_forbidden(states)[
        np.arange(len(states)), actions
    ].any()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("breakaway-3v2", PLAN),
        ("CartPole-v1", "IF poleAngle > 0.02 THEN PREFER 0\nIF obs[3] > 0 THEN PREFER 0"),
        ("Blackjack-v1", ""),
    ],
    ids=["objects", "beaten advice", "categories"],
)
def test_exported_agent_chooses_as_predict_does(task, text, learner, tmp_path):
    agent = Agent(task, parse_advice(text), learner=learner, seed=0, settings=SETTINGS.get(learner))
    agent.learn(steps=700)
    assert_export_matches_predict(agent, tmp_path)


@pytest.mark.parametrize("learner", LEARNERS)
def test_many_categories_are_exported(learner, tmp_path):
    space = gymnasium.spaces.MultiDiscrete([3000, 3000])
    env = gymnasium.wrappers.TransformObservation(
        Signpost(), lambda x: (10 + 9 * x).astype(int), space
    )
    agent = Agent(env, learner=learner, seed=0, settings=SETTINGS.get(learner))
    agent.learn(steps=300)
    assert_export_matches_predict(agent, tmp_path)


@pytest.mark.parametrize("method", ["model", "value"])
def test_transferred_model_is_part_of_the_graph(method, tmp_path):
    source = Agent(Battery, parse_advice(RESERVE), seed=0)
    source.learn(steps=400)
    remap = {"when": "charge > 6", "features": {"charge": "9 - charge"}, "actions": {"sell": "buy"}}
    mapping = {
        "features": {"charge": "charge"},
        "actions": {"buy": "idle", "sell": "sell"},
        "remap": [remap],
    }
    agent = Agent(Battery, start_from=transfer(source, Battery, method, mapping), seed=0)
    agent.learn(steps=200)
    assert_export_matches_predict(agent, tmp_path)


def test_cloned_demonstrator_is_part_of_the_graph(tmp_path):
    macro = parse_knowledge(f"%% coachable macro knowledge, format 1\n%% node only\n{GOOD_ADVICE}")
    agent = Agent(Signpost, start_from=macro, seed=0)
    agent.learn(steps=200)
    assert_export_matches_predict(agent, tmp_path)


def test_function_is_refused_with_a_remedy(tmp_path):
    agent = Agent(Signpost, lambda observation: 0)
    agent.save(tmp_path / "run")
    for source in (agent, tmp_path / "run"):
        with pytest.raises(CoachableError, match=r"function <lambda>.*train with it as rules"):
            export(source, tmp_path / "policy.onnx")
