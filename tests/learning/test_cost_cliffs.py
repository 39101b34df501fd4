"""A model's size follows what was visited, whatever the task declares, and it still learns."""

import tracemalloc

import numpy as np
import pytest

from coachable import Agent
from coachable.storage.validation import CorruptStateError
from tests.lookup import Lookup


def measure_checkpoint_size(agent, directory):
    agent.save(directory)
    return (directory / "model.zip").stat().st_size


@pytest.mark.parametrize(
    ("learner", "features", "categories"),
    [("default", 1, 10_000), ("default", 2, 32), ("svr-2008", 1, 10**9), ("svr-2008", 3, 10**5)],
)
def test_cost_follows_the_visited_states_with_1000_actions(learner, features, categories, tmp_path):
    Agent(Lookup(), learner=learner, seed=0).learn(steps=130)  # Compiling allocates too.
    tracemalloc.start()
    try:
        settings = {"memory": 1000} if learner == "default" else {}
        env = Lookup(features, categories, actions=1000)
        agent = Agent(env, learner=learner, seed=0, settings=settings)
        agent.learn(steps=130)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 25e6
    assert measure_checkpoint_size(agent, tmp_path) < 1e6


@pytest.mark.parametrize(("features", "categories"), [(1280, 256), (64, 10**9)])
def test_embeddings_have_a_total_budget(features, categories, tmp_path):
    agent = Agent(Lookup(features, categories), seed=0)
    assert measure_checkpoint_size(agent, tmp_path) < 30e6


@pytest.mark.parametrize(
    ("learner", "features", "categories"),
    [("default", 3, 1000), ("svr-2008", 1, 10**9), ("svr-2008", 2, 5000)],
)
def test_many_categories_are_learned_and_restored(learner, features, categories):
    env = Lookup(features, categories)
    agent = Agent(env, learner=learner, seed=0, settings={"gamma": 0})
    agent.learn(steps=800)
    states = env.list_states()[:-1]
    assert agent.predict(states)[0].tolist() == [0, 1] * 4
    restored = Agent.restore(agent.snapshot(), Lookup(features, categories))
    for copy in (agent, restored):
        copy.learn(steps=130)
    np.testing.assert_array_equal(restored.values(states), agent.values(states))


@pytest.mark.parametrize(
    ("features", "key", "change"),
    [
        (1, "cells", lambda cells: cells[::-1]),
        (1, "cells", lambda cells: cells + 2000),
        (3, "weights", lambda weights: weights[:1]),
        (3, "average_weights", lambda weights: weights[:-96]),
        (3, "row_steps", lambda steps: steps[:-1]),
    ],
)
def test_inconsistent_indices_and_sizes_are_rejected(features, key, change):
    agent = Agent(Lookup(features, 1000), seed=0)
    agent.learn(steps=40)
    snapshot = agent.snapshot()
    model = snapshot["loop"]["learner"]["model"]["q"]
    arrays = model.get("network", model)
    arrays[key] = change(arrays[key])
    with pytest.raises(CorruptStateError, match=key):
        Agent.restore(snapshot, Lookup(features, 1000))
