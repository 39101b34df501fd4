from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from benchmarks.space_transform import SpaceTransform, TransformedEnv
from coachable import Agent, CoachableError, parse_advice, transfer
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile
from coachable.knowledge.reading import parse_knowledge
from coachable.runs.task import Task
from coachable.runs.transfer.methods import MethodSpec
from coachable.runs.transfer.samples import build_source, build_target
from coachable.runs.transfer.target import MappedTarget, suggest_mapping
from tests.knowledge.examples import MIRROR_MAPPING, sample_states, train_agent
from tests.knowledge.relational.doors import (
    SMALL_BUDGET_OPTIONS,
    build_doors_task,
    build_scripted_source,
)
from tests.toys import GOOD_ADVICE, Countdown, Signpost

LEARNERS = ["default", "svr-2008"]
SAME = {"features": {"obs[0]": "obs[0]", "obs[1]": "obs[1]"}, "actions": {0: 0, 1: 1}}


def compute_transferred_values(source):
    text = transfer(source, Signpost, "value", SAME).text
    return parse_knowledge(text).bind(source.schema).values(sample_states())


@pytest.mark.parametrize("learner", [*LEARNERS, "svr-2005"])
@pytest.mark.parametrize("method", ["model", "value"])
def test_transformed_copy_gets_the_source_actions(learner, method):
    source, transform = train_agent(learner=learner), SpaceTransform(2, 2, seed=0)

    def make_env():
        return TransformedEnv(Signpost(), transform)

    knowledge = transfer(source, make_env, method, transform.build_mapping())
    agent = Agent(make_env, start_from=knowledge, learner="default", seed=0)
    observations = transform.transform_states(sample_states(), np.random.default_rng(0))
    fires = agent.guide.compute_fired(observations).any(axis=1) | (method == "value")
    assert fires.mean() > 0.5
    expected = transform.action_numbers[source.predict(sample_states())[0]]
    np.testing.assert_array_equal(agent.predict(observations)[0][fires], expected[fires])


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("method", ["model", "value"])
def test_first_episodes_have_high_return(learner, method):
    knowledge = transfer(train_agent(), Signpost, method, MIRROR_MAPPING)
    first = Agent(Signpost, start_from=knowledge, learner=learner, seed=0).learn(10)
    assert first.returns.mean() > 4


@pytest.mark.parametrize("method", ["model", "value"])
def test_learner_recovers_from_a_wrong_mapping(method):
    knowledge = transfer(
        train_agent(), Signpost, method, SAME | {"actions": MIRROR_MAPPING["actions"]}
    )
    returns = train_agent(learner="default", steps=1000, start_from=knowledge).history.returns
    assert returns[:5].mean() < 2
    assert returns[-20:].mean() > 4


@pytest.mark.parametrize("learner", LEARNERS)
def test_frozen_model_includes_source_advice_and_knowledge(learner):
    knowledge = None
    for method in ("model", "value", "model"):
        source = train_agent(
            steps=150, learner=learner, advice=parse_advice(GOOD_ADVICE), start_from=knowledge
        )
        knowledge = transfer(source, Signpost, method, MIRROR_MAPPING)
    np.testing.assert_allclose(
        compute_transferred_values(source), source.values(sample_states()), rtol=1e-6
    )


def test_chained_transfers_grow_linearly():
    knowledge, sizes = None, []
    for _ in range(8):
        source = train_agent(steps=125, start_from=knowledge)
        knowledge = transfer(source, Signpost, "value", SAME)
        sizes.append(len(knowledge.text))
    assert max(np.diff(sizes)) < 2 * sizes[0]


def test_chained_remaps_are_limited():
    remapped = SAME | {"remap": [{"actions": {0: 0}}] * 10}
    source = train_agent(steps=125, start_from=transfer(train_agent(), Signpost, "value", remapped))
    with pytest.raises(CoachableError, match="132 models for each state"):
        transfer(source, Signpost, "value", remapped)


def test_advice_function_is_replaced_by_a_surrogate(caplog):
    source = train_agent(learner="default", steps=300, advice=lambda sign: int(sign[0] > sign[1]))
    same = np.isclose(compute_transferred_values(source), source.values(sample_states())).all(
        axis=1
    )
    assert same.mean() > 0.97
    assert "cannot be stored" in caplog.text


def test_values_are_nan_for_unmapped_actions_and_outside_the_condition():
    source = train_agent()
    mapping = SAME | {"when": "obs[1] > 0", "actions": {0: 1, 1: 1}}
    values = (
        transfer(source, Signpost, "value", mapping).bind(source.schema).values(sample_states())
    )
    best = np.where(sample_states()[:, 1] > 0, source.values(sample_states()).max(axis=1), np.nan)
    np.testing.assert_allclose(values, np.column_stack([np.full(len(best), np.nan), best]))


class MaskedBestAction(Signpost):
    """A third action earns the most, but is allowed only at the first step."""

    def __init__(self):
        super().__init__()
        self.action_space = gymnasium.spaces.Discrete(3)

    def step(self, action):
        sign, reward, *ends, info = super().step(action)
        return sign, reward + 5 * (action == 2), *ends, info | {"action_mask": [1, 1, 0]}


def test_second_best_action_is_advised_where_the_best_is_masked():
    source = train_agent(MaskedBestAction)
    knowledge = transfer(source, MaskedBestAction, "model", SAME | {"actions": {0: 0, 1: 1, 2: 2}})
    agent = Agent(MaskedBestAction, start_from=knowledge, seed=0)
    assert (source.predict(sample_states())[0] == 2).mean() > 0.9
    for mask in ([1, 1, 1], [1, 1, 0]):
        actions, source_actions = (
            instance.predict(sample_states(), action_mask=mask)[0] for instance in (agent, source)
        )
        assert (actions == source_actions).mean() > 0.9
        assert len(set(source_actions)) == 2 - mask[2]


def test_transfer_is_deterministic_and_does_not_modify_the_source():
    source, twin = (
        train_agent(steps=203, learner="default"),
        train_agent(steps=203, learner="default"),
    )
    assert len({transfer(source, Signpost, "model", SAME).text for _ in range(2)}) == 1
    build_source(source).collect_episodes(50, epsilon=0.5)
    np.testing.assert_array_equal(source.learn(20).returns, twin.learn(20).returns)


def test_stored_source_needs_no_env_and_target_stores_its_knowledge(tmp_path):
    train_agent().save(tmp_path / "source")
    knowledge = transfer(tmp_path / "source", Signpost, "model", MIRROR_MAPPING)
    agent = train_agent(steps=200, start_from=knowledge, advice=parse_advice(GOOD_ADVICE))
    agent.save(tmp_path / "target")
    loaded = Agent.load(tmp_path / "target")
    assert len(loaded.guide.rules) == 4
    np.testing.assert_array_equal(loaded.values(sample_states()), agent.values(sample_states()))


def test_dominant_rule_alone_causes_no_warning():
    source, target = build_scripted_source(build_doors_task()), build_target(build_doors_task())
    distant_target = replace(target, states=target.states[target.states[:, 0] > 1])
    file = MappingFile.parse(suggest_mapping(source, target).text, "proposal")
    mapping = bind_mapping(file, source.schema, source.statistics, target.schema)
    report = MethodSpec.from_name("skill", SMALL_BUDGET_OPTIONS | {"avoid": False}).apply(
        source, distant_target, mapping
    )
    assert [firing.rate > 0.9 for firing in report.firing_rates] == [True, False]
    assert not report.warnings


def test_constant_or_silent_knowledge_causes_a_warning(caplog):
    caplog.set_level("WARNING", logger="coachable")
    transfer(train_agent(), Signpost, "model", SAME)
    assert not caplog.text
    transfer(train_agent(), Signpost, "model", SAME | {"features": {"obs[0]": 0.8}})
    assert "same advice in nearly every state: check the mapping of obs[0]" in caplog.text
    transfer(train_agent(), Signpost, "model", SAME, delta=100)
    assert "almost never fires" in caplog.text


@pytest.mark.parametrize(
    ("method", "mapping", "options", "message"),
    [
        ("modle", SAME, {}, "did you mean 'model'"),
        ("model", SAME, {"detla": 1}, "did you mean 'delta'"),
        ("model", SAME, {}, r"unknown feature 'obs\[1\]'"),
        ("model", "missing.toml", {}, "cannot read missing.toml"),
        ("model", None, {}, r"(?s)only positional names.*\[features\]"),
    ],
)
def test_arguments_are_validated_before_training(method, mapping, options, message):
    def validate_arguments():
        MethodSpec.from_name(method, options)
        MappedTarget(Task.create(Countdown), mapping).validate_mapping(Task.create(Signpost), ())

    with pytest.raises(CoachableError, match=message):
        validate_arguments()
