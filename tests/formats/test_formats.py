"""What a release has stored opens in every later one. Never regenerate a sample: add more."""

import io
import json
import zipfile
from collections import Counter
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from coachable import Agent, explain
from coachable.experiments.scores import Scores
from coachable.knowledge.reading import read_knowledge
from coachable.runs.task import Task
from coachable.storage.archive import write_archive
from coachable.storage.migrations import migrate_snapshot
from tests.toys import Signpost

SAMPLES = Path(__file__).with_name("version-1")
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
# The state of the advice arbitration that format 3 replaced with measured returns.
REPLACED_KEYS = {"counsel", "freedom", "firmnesses", "weaning", "waited", "survived", "gamma"}


def skip_without_extra(sample_name):
    if sample_name.startswith(("ppo", "dqn")):
        pytest.importorskip("stable_baselines3")


def count_values(archive_file):
    """Count an archive's scalars and arrays, whatever their keys, without the product's reader.

    An array counts by its nonzero values, since a network has gained weights that are 0.
    """

    def iterate_leaves(value):
        if isinstance(value, dict) and "$array" in value:
            array = np.load(io.BytesIO(archive.read(value["$array"])))
            yield (
                (array.dtype.str, array[array != 0].tobytes()) if array.size != 1 else array.item()
            )
        elif isinstance(value, dict):
            for key in value.keys() - REPLACED_KEYS:
                yield from iterate_leaves(value[key])
        elif isinstance(value, list):
            for child in value:
                yield from iterate_leaves(child)
        else:
            yield value

    with zipfile.ZipFile(archive_file) as archive:
        return Counter(iterate_leaves(json.loads(archive.read("index.json"))["contents"]))


def assert_same_policy(values, expected):
    """An advised best action keeps its value. Others include the advice, whose weight changed."""
    values, expected = np.array(values), np.array(expected)
    assert np.mean(values.argmax(axis=-1) == expected.argmax(axis=-1)) >= 0.85
    assert np.mean(np.abs(values.max(axis=-1) - expected.max(axis=-1)) < 1e-3) >= 0.5


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_run_loads_with_every_stored_value(name):
    skip_without_extra(name)
    saved_again = io.BytesIO()
    write_archive(saved_again, "run", Agent.load(SAMPLES / name).snapshot())
    missing = count_values(SAMPLES / name / "model.zip") - count_values(saved_again)
    # A table's three dense arrays became sparse. test_table_keeps_every_stored_cell compares them.
    assert missing.total() <= (3 if name == "table" else 0)


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_run_predicts_as_released_and_resumes(name):
    skip_without_extra(name)
    agent, expected = Agent.load(SAMPLES / name), EXPECTED["runs"][name]
    assert agent.history.returns.tolist() == expected["returns"]
    values = agent.values(expected["observation"])
    assert_same_policy(values, expected["values"])
    if agent.learner_spec.name != "default":
        assert values == pytest.approx(expected["values"], abs=1e-3)
    assert [rule.fired for rule in explain(agent, induce=False).rules] == expected["fired"]
    assert len(agent.learn(episodes=25)) == 25


@pytest.mark.parametrize("method", ["model", "value", "skill", "macro", "mln"])
def test_knowledge_file_improves_the_first_episodes(method):
    agent = Agent(Signpost, start_from=SAMPLES / f"{method}.knowledge", learner="svr-2008", seed=0)
    assert agent.learn(episodes=20).returns.mean() > 4


@pytest.mark.parametrize("name", EXPECTED["knowledge"])
def test_frozen_model_gives_the_released_values(name):
    skip_without_extra(name)
    knowledge = read_knowledge(SAMPLES / f"{name}.knowledge").bind(Task.create(Signpost).schema)
    values = knowledge.values(np.array([[0.5, 0.1]]))[0]
    assert_same_policy(values, EXPECTED["knowledge"][name])


@pytest.mark.parametrize("name", EXPECTED["drop_in"])
def test_drop_in_model_predicts_as_released_and_resumes(name):
    skip_without_extra(name)
    from coachable import deep

    model = getattr(deep, name.upper()).load(
        SAMPLES / f"drop-in-{name}.zip", gymnasium.make("CartPole-v1")
    )
    expected = EXPECTED["drop_in"][name]
    observations = np.random.default_rng(0).uniform(-0.2, 0.2, (20, 4)).astype(np.float32)
    assert model.trust() == expected["trust"]
    assert model.predict(observations, deterministic=True)[0].tolist() == expected["actions"]
    assert getattr(model, "td_error", None) == expected["td_error"]
    assert model.learn(64).num_timesteps == 64


def test_experiment_scores_load():
    assert Scores.load(SAMPLES / "scores.zip").returns.tolist() == EXPECTED["scores"]


def test_migration_keeps_user_defined_keys():
    options = {"task": {"layout": "grid"}}
    migrated = migrate_snapshot({"task": {"layout": [], "options": options}}, version=1)
    assert migrated == {"task": {"codec": [], "options": options, "env_names": {}}}
