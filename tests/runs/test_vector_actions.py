import copy
import functools
import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from coachable import Agent, CoachableError, Schema, explain, export, parse_advice, refine, transfer
from tests.exports.reference import run_onnx
from tests.toys import Valves

STATES = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
SPACES = {
    "box": spaces.Box(0, 4, (2,)),
    "matrix": spaces.Box(0, 4, (2, 1), np.float64),
    "integers": spaces.Box(0, 4, (2,), np.int16),
    "categories": spaces.MultiDiscrete([5, 4], start=[0, 1]),
    "bits": spaces.MultiBinary(2),
}
MISTUNED = "# Follow the demand.\nALWAYS SET valve(Tank) = 1.5 + 0.2 * demand(Tank)"
LIMIT = "IF demand(t0) > 0 THEN FORBID valve(t0) > 0.7"


class Ramp:
    """Opens the valves further at each step of an episode."""

    call_count = 0

    def reset(self):
        self.step = 0

    def __call__(self, observation):
        self.step, self.call_count = self.step + 1, self.call_count + 1
        return [self.step / 8, None]


@functools.cache
def train_agent(space="box", text=MISTUNED):
    env = Valves(SPACES[space])
    agent = Agent(lambda: env, text and parse_advice(text), seed=0, settings={"effort": 0.3})
    agent.learn(steps=2000)
    return agent, env


@pytest.mark.parametrize("space", SPACES)
def test_learns_the_best_action_in_every_kind_of_space(space):
    agent, env = train_agent(space, None)
    actions = agent.predict(STATES)[0]
    assert env.action_space.contains(agent.predict(STATES[0])[0])
    assert actions.shape == (len(STATES), *env.action_space.shape)
    best = agent.schema.vector.project(2.0 + STATES, None)
    assert np.abs(actions.reshape(-1, 2) - best).mean() < 0.2


def test_controller_is_matched_exactly_and_then_improved():
    agent = Agent(Valves, parse_advice(MISTUNED), seed=0)
    agent.learn(steps=150)
    np.testing.assert_array_equal(
        agent.predict(STATES)[0], np.float32(1.5 + 0.2 * np.float64(STATES))
    )
    trained, _ = train_agent()
    assert trained.policy_status.in_use == "agent"
    assert trained.evaluate(10).mean_return > agent.evaluate(10).mean_return / 4


@pytest.mark.parametrize("space", ["box", "categories"])
def test_constraint_holds_in_training_prediction_and_export(space, tmp_path):
    agent, env = train_agent(space, f"{LIMIT}\nALWAYS SET valve(t1) = 1")
    actions = agent.predict(STATES)[0]
    for states, taken in ((np.array(env.states), np.array(env.actions)), (STATES, actions)):
        assert taken[states[:, 0] > 0, 0].max() <= 0.7 < taken[:, 0].max()
    export(agent, tmp_path / "policy.onnx")
    exported = run_onnx(tmp_path / "policy.onnx", STATES)
    assert exported.dtype == actions.dtype
    np.testing.assert_allclose(exported, actions, atol=1e-4)
    assert exported[STATES[:, 0] > 0, 0].max() <= 0.7
    assert explain(agent, induce=False).rules[0].binding > 500


@pytest.mark.parametrize("space", ["box", "integers", "categories"])
def test_exported_rules_act_as_the_rules_do(space, tmp_path):
    advice, env = (
        parse_advice(f"{LIMIT}\nALWAYS SET valve(Tank) = 2 + 3 * demand(Tank)"),
        Valves(SPACES[space]),
    )
    expected = Agent(env, advice, seed=0).predict(STATES)[0]
    for name in ("rules.onnx", "rules.py"):
        export(advice, tmp_path / name, env)
    predict = runpy.run_path(str(tmp_path / "rules.py"))["predict"]
    np.testing.assert_allclose(list(map(predict, STATES)), expected, atol=1e-6)
    np.testing.assert_array_equal(run_onnx(tmp_path / "rules.onnx", STATES), expected)


@pytest.mark.parametrize("is_split", [False, True])
def test_masks_apply_to_each_dimension(is_split):
    class MaskedValves(Valves):
        def action_masks(self):
            masks = np.arange(5) != 2, np.arange(4) != 0
            return masks if is_split else np.concatenate(masks)

    agent = Agent(env := MaskedValves(SPACES["categories"]), seed=0, settings={"effort": 0.1})
    agent.learn(steps=300)
    assert [set(column) for column in np.array(env.actions).T] == [{0, 1, 3, 4}, {2, 3, 4}]
    mask = [0, 0, 0, 0, 1, 1, 0, 0, 0]
    assert agent.predict(STATES[0], action_masks=mask)[0].tolist() == [4, 1]


@pytest.mark.parametrize("advice", [None, Ramp()])
def test_saved_run_resumes_exactly(advice, tmp_path):
    agent = Agent(Valves, advice, seed=0, settings={"effort": 0.1})
    agent.learn(episodes=45)
    agent.save(tmp_path / "run")
    loaded = Agent.load(tmp_path / "run", Valves, copy.deepcopy(advice))
    np.testing.assert_array_equal(*(other.learn(episodes=8).returns for other in (agent, loaded)))


def test_object_is_asked_once_for_each_step_and_reset_for_each_episode():
    agent = Agent(env := Valves(), ramp := Ramp(), seed=0, settings={"effort": 0.1})
    agent.learn(steps=300)
    explain(agent, induce=False)
    assert ramp.call_count == 300
    assert [action[0] for action in env.actions[:40]] == [step / 8 for step in range(1, 21)] * 2
    fresh = Agent(Valves, Ramp(), seed=0)
    actions = [fresh.predict(STATES[0], episode_start=x)[0][0] for x in (True, False, True)]
    assert actions == [1 / 8, 2 / 8, 1 / 8]


def test_object_advises_discrete_actions_too():
    class Alternate(Ramp):
        def __call__(self, observation):
            self.step += 1
            return self.step % 2

    agent = Agent("CartPole-v1", Alternate(), seed=0)
    agent.learn(episodes=2)
    actions = agent.snapshot()["loop"]["learner"]["replay_buffer"]["actions"]
    assert actions[:10].tolist() == [1, 0] * 5


def test_explain_says_how_far_the_agent_departs():
    result = explain(train_agent()[0])
    assert 0.1 < result.rules[0].departure < 0.4
    assert result.rules[0].instead.startswith("changing valve(t")
    assert [x.drivers[0].feature for x in result.actions] == ["demand(t0)", "demand(t1)"]
    assert result.policy_agreement > 0.8


@pytest.mark.parametrize("text", [MISTUNED, None])
def test_refine_recovers_the_gains(text):
    result = refine(train_agent("box", text)[0], rules=1, steps=8000)
    rules = Agent(Valves, parse_advice(result.text), seed=0)
    assert np.abs(rules.predict(STATES)[0] - (2 + STATES)).mean() < 0.15
    assert (result.rule_count, "# Follow" in result.text) == (1, bool(text))


def make_reversed_valves():
    """Its action is `20 - 10 * valve`."""
    space = spaces.Box(-20, 20, (2,))
    env = gymnasium.wrappers.TransformAction(Valves(), lambda action: (20 - action) / 10, space)
    env.schema = Schema(["demand(t0)", "demand(t1)"], ["first", "second"])
    return env


MAPPING = {
    "objects": {"t0": "t0", "t1": "t1"},
    "actions": {"valve(t0)": "2 - first / 10", "valve(t1)": "(20 - second) / 10"},
}


def test_transfer_rescales_the_policy_and_its_constraints(tmp_path):
    source, _ = train_agent("box", f"{LIMIT}\nALWAYS SET valve(t1) = 1")
    transfer(source, make_reversed_valves, mapping=MAPPING).save(tmp_path / "valves.knowledge")
    target = Agent(make_reversed_valves, start_from=tmp_path / "valves.knowledge", seed=0)
    expected = 20 - 10 * source.predict(STATES)[0]
    np.testing.assert_allclose(target.predict(STATES)[0], expected, atol=1e-3)
    assert "FORBID first < -10 * 0.7 + 20" in target.knowledge.text
    export(target, tmp_path / "policy.onnx")
    np.testing.assert_allclose(run_onnx(tmp_path / "policy.onnx", STATES), expected, atol=1e-3)


def test_transfer_stores_an_advising_function_as_a_model():
    source = Agent(Valves, lambda observation: 2 + observation, seed=0, settings={"effort": 0.1})
    source.learn(steps=300)
    target = Agent(Valves, start_from=transfer(source, Valves), seed=0)
    assert np.abs(target.predict(STATES)[0] - (2 + STATES)).mean() < 0.05


def test_discrete_methods_name_the_wrapper():
    source, _ = train_agent()
    for call in (
        lambda: Agent(Valves, learner="svr-2008"),
        lambda: transfer(source, Valves, "skill"),
        lambda: source.values(STATES),
    ):
        with pytest.raises(CoachableError, match="DiscretizeAction"):
            call()
    with pytest.raises(CoachableError, match="linear function"):
        transfer(source, make_reversed_valves, mapping={"actions": {"valve(t0)": "first ^ 2"}})
