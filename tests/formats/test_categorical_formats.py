"""Format 1 stored a table's every cell, and a row or column for every category."""

import io
import json
import zipfile

import numpy as np
import pytest

from coachable import Agent
from coachable.knowledge.reading import read_knowledge
from coachable.nn import network
from coachable.runs.task import Task
from tests.formats.test_formats import SAMPLES
from tests.lookup import Lookup

EXPECTED = json.loads((SAMPLES / "categorical.json").read_text())


@pytest.fixture(autouse=True)
def lower_embedding_limits(monkeypatch):
    """A sample above the real limits would take 25 MB. This one has 48 embeddings."""
    monkeypatch.setattr(network, "_MAX_EMBEDDINGS", 24)
    monkeypatch.setattr(network, "_MAX_DENSE_EMBEDDINGS", 16)


@pytest.mark.parametrize("name", EXPECTED)
def test_run_predicts_as_released_and_resumes(name, tmp_path):
    env = Lookup(**EXPECTED[name]["options"])
    agent, states = Agent.load(SAMPLES / name, task=env), env.list_states()
    np.testing.assert_allclose(agent.values(states), EXPECTED[name]["values"], atol=1e-3)
    agent.save(tmp_path)
    reloaded = Agent.load(tmp_path, task=Lookup(**EXPECTED[name]["options"]))
    assert agent.learn(episodes=30).returns.tolist() == reloaded.learn(episodes=30).returns.tolist()
    np.testing.assert_array_equal(agent.values(states), reloaded.values(states))


def test_table_resumes_at_the_released_level():
    expected = EXPECTED["sparse-table"]
    agent = Agent.load(SAMPLES / "sparse-table", task=Lookup(**expected["options"]))
    assert agent.learn(episodes=40).returns.mean() >= 0.9 * np.mean(expected["resumed_returns"])


def test_frozen_table_gives_the_released_values():
    env = Lookup(**EXPECTED["sparse-table"]["options"])
    knowledge = read_knowledge(SAMPLES / "table-value.knowledge").bind(Task.create(env).schema)
    values = knowledge.values(env.list_states().astype(float))
    np.testing.assert_allclose(values, EXPECTED["sparse-table"]["values"], atol=1e-4)


@pytest.mark.parametrize("name", ["table", "sparse-table"])
def test_table_keeps_every_stored_cell(name):
    task = Lookup(**EXPECTED[name]["options"]) if name in EXPECTED else None
    model = Agent.load(SAMPLES / name, task=task).snapshot()["loop"]["learner"]["model"]
    model |= model["q"]
    untried = {"values": model["untried_values"], "tries": 0, "hopes": model["upper_bound"]}
    tried = {
        "values": model["values"],
        "tries": model["visit_counts"],
        "hopes": model["optimistic_q"],
    }
    with zipfile.ZipFile(SAMPLES / name / "model.zip") as archive:
        stored = json.loads(archive.read("index.json"))["contents"]["loop"]["learner"]["model"]
        for key in tried:
            expected = np.load(io.BytesIO(archive.read(stored[key]["$array"])))
            actual = np.full(expected.shape, untried[key], expected.dtype)
            actual.flat[model["cells"]] = tried[key]
            np.testing.assert_array_equal(actual, expected)
