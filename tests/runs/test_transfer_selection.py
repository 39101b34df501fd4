import functools
import logging

import gymnasium
import numpy as np
import pytest

from benchmarks.space_transform import SpaceTransform, TransformedEnv
from coachable import Agent, CoachableError, Schema, export, parse_advice, transfer
from coachable.runs.task import Task
from coachable.runs.transfer.selection import transfer_agent
from coachable.runs.transfer.target import MappedTarget
from tests.exports.reference import run_onnx
from tests.knowledge.examples import train_agent
from tests.learning.default.test_floor import Auction
from tests.toys import Signpost

FEATURES = {"obs[0]": "obs[0]", "obs[1]": "obs[1]"}
CHEAP_LOTS = "IF value(Lot) > 0.9 AND count(value(Lot2) <= 0.9 FOR Lot2) > 0 THEN FORBID buy(Lot)"
BALANCE = "IF poleAngle + 0.3 * poleAngularVelocity > 0 THEN PREFER 1 ELSE PREFER 0"


@functools.cache
def train_bidder(text=None):
    agent = Agent(lambda: Auction([0] * 3), text and parse_advice(text), seed=0)
    agent.learn(steps=900)
    return agent


def create_cartpole_copy(seed):
    transform = SpaceTransform(4, 2, seed)
    return transform, lambda: TransformedEnv(gymnasium.make("CartPole-v1"), transform)


@pytest.mark.parametrize("lot_count", [2, 9, 120])
def test_network_serves_other_numbers_of_objects(lot_count):
    def make_env():
        return Auction([0] * lot_count)

    agent = Agent(make_env, start_from=transfer(train_bidder(), make_env), seed=0)
    values = np.random.default_rng(0).random((200, lot_count))
    regrets = values.max(axis=1) - values[np.arange(200), agent.predict(values)[0]]
    assert regrets.mean() < 0.03


def test_resized_network_keeps_constraints_obeys_masks_and_exports(tmp_path):
    knowledge = transfer(train_bidder(CHEAP_LOTS), lambda: Auction([0] * 6), "network")
    agent = Agent(lambda: Auction([0] * 6), start_from=knowledge, seed=0)
    values = np.random.default_rng(0).random((200, 6))
    chosen = values[np.arange(200), actions := agent.predict(values)[0]]
    assert chosen.max() <= 0.9
    assert np.mean(np.where(values > 0.9, 0, values).max(axis=1) - chosen) < 0.03
    export(agent, tmp_path / "policy.onnx")
    np.testing.assert_array_equal(
        run_onnx(tmp_path / "policy.onnx", values, np.ones((200, 6), bool)), actions
    )


def test_resizing_keeps_the_meaning_of_positions_and_omits_missing_objects(caplog):
    def make_env(lot_count):
        env = Auction([0] * lot_count)
        env.action_space = gymnasium.spaces.Discrete(lot_count + 1)
        env.apply_action = lambda action: (np.append(env.values, 0)[action], False)
        env.schema = Schema(["value(Lot)"], ["buy(Lot)", "wait"], {"Lot": lot_count})
        return env

    rules = parse_advice("IF obs[0] > 0.5 THEN FORBID 4\nIF obs[3] < 0.1 THEN FORBID 3")
    (source := Agent(make_env(4), rules, seed=0)).learn(10)
    for lot_count in (6, 3):
        text = transfer(source, make_env(lot_count), "network").text
        assert "IF value(l0) > 0.5 THEN FORBID wait" in text
    assert caplog.text.count("constraint not transferred") == 1


def test_network_needs_a_type_whose_objects_differ():
    with pytest.raises(CoachableError, match="share no type"):
        transfer(train_agent(), Signpost, "network")


@pytest.mark.parametrize(("actions", "method"), [({0: 0, 1: 1}, "model"), ({0: 1, 1: 0}, "none")])
def test_default_is_measured_within_the_budget(actions, method):
    env, mapping = Signpost(), {"features": FEATURES, "actions": actions}
    report = transfer_agent(train_agent(), MappedTarget(Task.create(env), mapping))
    assert (report.method, report.knowledge.is_proven) == (method, method == "model")
    assert env.steps_taken == report.step_count <= 2000
    agent = Agent(Signpost, start_from=report.knowledge, seed=0)
    assert (agent.learn(20).returns.mean() > 4.5) == (method == "model")


def test_advice_that_does_not_beat_random_play_crosses_only_under_its_own_names():
    source = Agent("MountainCar-v0", parse_advice("IF velocity > 1 THEN PREFER 0"))
    mapping = {"features": {"velocity": "position"}, "actions": {0: 0}}
    assert "PREFER" in transfer(source, "MountainCar-v0").text
    assert "PREFER" not in transfer(source, "MountainCar-v0", mapping=mapping).text


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_search_undoes_a_permuted_rescaled_and_padded_copy(seed):
    _, make_env = create_cartpole_copy(seed)
    knowledge = transfer(Agent("CartPole-v1", parse_advice(BALANCE)), make_env, mapping="auto")
    assert Agent(make_env, start_from=knowledge).evaluate(3).mean_return == 500


@pytest.mark.slow
def test_search_never_mirrors_a_constraint():
    source = Agent("CartPole-v1", parse_advice(f"{BALANCE}\nIF obs[0] > 2 THEN FORBID 1"))
    assert "FORBID push(right)" in transfer(source, "CartPole-v1", "model", "auto").text
    with pytest.raises(CoachableError, match="could be mirrored"):
        transfer(source, create_cartpole_copy(0)[1], "model", "auto")


def test_check_names_only_the_wrong_line(caplog):
    transform, make_env = create_cartpole_copy(0)
    source, mapping = Agent("CartPole-v1", parse_advice(BALANCE)), transform.build_mapping()
    caplog.set_level(logging.WARNING)
    transfer(source, make_env, "model", mapping, check_mapping=True)
    assert "contradict" not in caplog.text
    mapping["features"]["obs[2]"] = f"-({mapping['features']['obs[2]']})"
    transfer(source, make_env, "model", mapping, check_mapping=True)
    assert caplog.text.count("contradict") == caplog.text.count('contradict "poleAngle"') == 1
