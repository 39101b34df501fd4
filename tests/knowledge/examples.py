"""Small schemas and source agents for the transfer tests."""

import numpy as np

from coachable import Agent, Schema
from coachable.knowledge.inputs import Target
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile
from tests.toys import Signpost

KEEPAWAY_SCHEMA = Schema(
    ["dist(k0, k1)", "dist(k0, k2)", "dist(k0, t0)", "wind"],
    ["hold", "pass(k1)", "pass(k2)"],
    {"Teammate": ["k1", "k2"], "Opponent": ["t0"]},
    low=[0, 0, 0, -np.inf],
    high=[30, 30, 30, np.inf],
)
BREAKAWAY_SCHEMA = Schema(
    ["timeLeft", "dist(a0, a1)", "dist(a0, a2)", "dist(a0, a3)", "dist(a0, d0)", "dist(a0, goal)"],
    ["dribble", "pass(a1)", "pass(a2)", "pass(a3)", "shoot(goal)"],
    {"Teammate": ["a1", "a2", "a3"], "Opponent": ["d0"], "Goal": ["goal"]},
)
OBJECTS_TOML = '[objects]\nk0 = "a0"\nk1 = "a1"\nk2 = "a2"\nt0 = "d0"\n'
MIRROR_MAPPING = {"features": {"obs[0]": "-obs[0]", "obs[1]": "obs[1]"}, "actions": {0: 1, 1: 0}}
"""Maps Signpost to its mirror image, which by symmetry is as good as the identity."""


def build_sample(schema, states=None, label="a task"):
    """Return a `Target` whose features take the values 2, 4 and 12, unless `states` is set."""
    if states is None:
        states = np.outer([2, 4, 12], np.ones(len(schema.features)))
    states = np.array(states, float)
    return Target(label, schema, states, np.ones((len(states), len(schema.actions)), bool))


def build_mapping(text, source=KEEPAWAY_SCHEMA, target=BREAKAWAY_SCHEMA, states=None):
    file = MappingFile.parse(text, "map.toml") if isinstance(text, str) else MappingFile.load(text)
    return bind_mapping(file, source, build_sample(source, states).statistics, target)


def train_agent(task=Signpost, steps=500, learner="svr-2008", **kwargs):
    settings = {"effort": 0.25} if learner == "default" else None
    agent = Agent(task, learner=learner, seed=0, settings=settings, **kwargs)
    agent.learn(steps=steps)
    return agent


def sample_states(count=500):
    return np.random.default_rng(0).uniform(-1, 1, (count, 2))
