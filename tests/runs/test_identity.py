"""A stored run is matched to live environments, options and functions by name."""

import datetime
import json
import zoneinfo
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from coachable import Agent, CoachableError, Schema, explain
from coachable.storage.values import decode_value, encode_value
from tests.toys import Signpost


class NamedSignpost(Signpost):
    def __init__(self, features=("sign", "noise"), actions=("left", "right"), value=None):
        super().__init__()
        self.schema, self.value = Schema(features, actions), value


gymnasium.register("NamedSignpost-v0", NamedSignpost)


@pytest.mark.parametrize("schema", [None, Schema(["a", "b"], ["c", "d"])])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"features": ("noise", "sign")}, r"features\[0\] is 'noise', but was 'sign'"),
        ({"actions": ("right", "left")}, r"actions\[0\] is 'right', but was 'left'"),
        ({"features": ("sign", "speed")}, r"features\[1\] is 'speed', but was 'noise'"),
    ],
)
def test_changed_names_are_rejected(names, message, schema, tmp_path):
    Agent(NamedSignpost, schema=schema).save(tmp_path)
    assert len(Agent.load(tmp_path, NamedSignpost).learn(episodes=1)) == 1
    with pytest.raises(CoachableError, match=message):
        Agent.load(tmp_path, lambda: NamedSignpost(**names))


@pytest.mark.parametrize("is_nested", [False, True])
def test_reordered_dict_keys_are_rejected(is_nested, tmp_path):
    def make_env(*keys):
        space = spaces.Dict([(key, spaces.Box(-1, 1, (2,))) for key in keys])
        space = spaces.Tuple([space]) if is_nested else space
        return gymnasium.wrappers.TransformObservation(Signpost(), dict, space)

    Agent(make_env("goal", "obs")).save(tmp_path)
    with pytest.raises(CoachableError, match=r"\['obs', 'goal'\], but had \['goal', 'obs'\]"):
        Agent.load(tmp_path, make_env("obs", "goal"))


def test_names_may_be_added_to_an_unnamed_task(tmp_path):
    Agent(Signpost).save(tmp_path)
    assert len(Agent.load(tmp_path, NamedSignpost).learn(episodes=1)) == 1


@pytest.mark.parametrize("task", [None, "Signpost-v0", "Signpost", "tests.toys:Signpost-v0"])
def test_options_are_merged_with_the_stored_ones(task, tmp_path):
    Agent("Signpost-v0", task_options={"length": 8}).save(tmp_path)
    for limit, expected in [(100, 8), (3, 3)]:
        agent = Agent.load(tmp_path, task, task_options={"max_episode_steps": limit})
        assert agent.learn(episodes=1).steps.tolist() == [expected]


def test_options_never_make_a_stored_run_import_a_module(tmp_path):
    Agent("tests.toys:Signpost-v0").save(tmp_path)
    with pytest.raises(CoachableError, match="--task"):
        Agent.load(tmp_path, task_options={"length": 3})


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype=np.float32).reshape(2, 3) / 7,
        np.int16(3),
        np.datetime64("2020-01-02"),
        Path("data", "prices.csv"),
        {(1, 2): [datetime.date(2020, 1, 2)], "$array": {3}},
        datetime.datetime(2020, 1, 2, 3, 4, tzinfo=datetime.UTC),
        (range(3), datetime.timedelta(hours=1), float("inf")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_option_reaches_the_environment_unchanged_after_a_load(value, tmp_path):
    Agent("NamedSignpost-v0", task_options={"value": value}).save(tmp_path)
    assert repr(Agent.load(tmp_path).task.make_env().unwrapped.value) == repr(value)


hashables = st.none() | st.booleans() | st.integers() | st.text() | st.dates() | st.times()
values = st.recursive(
    hashables | st.floats(allow_nan=False) | st.datetimes() | st.frozensets(hashables),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashables, inner),
    max_leaves=8,
)


@given(values)
def test_values_round_trip_through_json(value):
    assert decode_value(json.loads(json.dumps(encode_value(value)))) == value


@pytest.mark.parametrize(
    "value",
    [
        len,
        np.array([None]),
        [datetime.datetime(2020, 1, 2, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))],
    ],
)
def test_option_that_cannot_be_stored_is_rejected_before_training(value):
    with pytest.raises(CoachableError, match=r"task option 'value'.*cannot be stored"):
        Agent("NamedSignpost-v0", task_options={"value": value})


def test_option_is_stored_as_it_was_given(tmp_path):
    stock = [5, 5]
    agent = Agent("NamedSignpost-v0", task_options={"value": stock})
    stock.pop()
    agent.save(tmp_path)
    assert Agent.load(tmp_path).task.options == {"value": [5, 5]}


def test_each_environment_gets_its_own_copy_of_an_option():
    task = Agent("NamedSignpost-v0", task_options={"value": {"reward": 10}}).task
    assert [task.make_env().unwrapped.value.pop("reward") for _ in range(3)] == [10] * 3
    assert task.options == {"value": {"reward": 10}}


def test_format_1_run_may_permute_the_names_of_a_gymnasium_task():
    features = Agent("CartPole-v1").schema.features[::-1]
    snapshot = Agent("CartPole-v1", schema=Schema(features, ["a", "b"])).snapshot()
    snapshot["task"]["env_names"] = {}
    assert len(Agent.restore(snapshot).learn(episodes=1)) == 1


def count_followed(agent):
    return {rule.text: (rule.followed, rule.verdict) for rule in explain(agent, induce=False).rules}


def test_functions_with_one_name_keep_separate_records(tmp_path):
    wrong, right = (lambda sign: int(sign[0] < 0)), (lambda sign: int(sign[0] > 0))
    agent = Agent(Signpost, [wrong, right], seed=0)
    agent.learn(steps=400)
    wrong_count, right_count = (count for count, _ in count_followed(agent).values())
    assert right_count > wrong_count
    agent.withdraw(wrong)
    agent.save(tmp_path)
    with pytest.raises(CoachableError, match="2 functions named <lambda>, and the run has 1"):
        Agent.load(tmp_path, advice=[wrong, right])
    for instance in (agent, Agent.load(tmp_path, advice=right)):
        instance.advise(lambda sign: None)
        records = count_followed(instance)
        assert records.pop("function <lambda> #2") in (
            (right_count, "kept"),
            (right_count, "refined"),
        )
        assert records == {
            "function <lambda>": (wrong_count, "withdrawn"),
            "function <lambda> #3": (0, "never fired"),
        }


def test_functions_are_matched_by_name_on_load(tmp_path):
    def go_left(observation):
        return 0

    def follow_sign(observation):
        return int(observation[0] > 0)

    agent = Agent(Signpost, [go_left, follow_sign], seed=0)
    agent.learn(steps=200)
    agent.save(tmp_path)
    assert Agent.load(tmp_path, advice=[follow_sign, go_left]).advice == agent.advice
