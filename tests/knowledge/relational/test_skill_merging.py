import functools

import numpy as np
import pytest
from gymnasium import spaces

from coachable import Schema
from coachable.rules.guide import Guide
from coachable.runs.task import Task
from tests.knowledge.relational.doors import (
    DoorsEnv,
    compute_expert_q,
    evaluate_knowledge,
    run_transfer,
    select_first_actions,
)

STROLL = 3
MAX_WALK_DISTANCE = 2.3


class StrollEnv(DoorsEnv):
    """`stroll` is as good as `walk`. The guard is an object of a new type, with no effect."""

    def __init__(self, has_guard=False):
        super().__init__()
        base_schema, self.has_guard = self.schema, has_guard
        features = [*base_schema.features, *["distanceTo(guard)"] * has_guard]
        types = base_schema.types | ({"Guard": ["guard"]} if has_guard else {})
        self.schema = Schema(features, [*base_schema.actions, "stroll"], types)
        self.observation_space = spaces.Box(0, 4, (len(features),), np.float64)
        self.action_space = spaces.Discrete(4)

    def step(self, action):
        return super().step(action % 3)

    def _sample_state(self, distance):
        self.state = np.append(distance, self.np_random.random(2 + self.has_guard))
        return self.state


def compute_near_tie_q(states, stroll_distance=3):
    """Return Q-values that prefer `stroll` to `walk` beyond `stroll_distance`, by a tiny gap."""
    q_values = compute_expert_q(states)
    q_values[:, 0] = 0.95
    return np.column_stack([q_values, 0.95 + 0.001 * (states[:, 0] - stroll_distance)])


def is_stroll_transferred(method, has_guard, **options):
    target_task = Task.create(lambda: StrollEnv(has_guard))
    knowledge = run_transfer(
        method, Task.create(StrollEnv), target_task, q_function=compute_near_tie_q, **options
    )
    assert evaluate_knowledge(knowledge, target_task)[0] > 0.85
    distant_state = [3.9, 0.5, 0.5, 0.5][: 3 + has_guard]
    return select_first_actions(knowledge, target_task.schema, [distant_state]) == [STROLL]


@pytest.mark.parametrize("method", ["skill", "macro", "mln"])
def test_skills_are_merged_only_if_the_target_has_new_objects(method):
    assert is_stroll_transferred(method, has_guard=False)
    assert not is_stroll_transferred(method, has_guard=True)


def test_pool_option_overrides_the_default():
    assert is_stroll_transferred("macro", has_guard=True, pool=False)
    assert not is_stroll_transferred("macro", has_guard=False, pool=True)


class BlockedWalkEnv(StrollEnv):
    """`walk` has no effect beyond MAX_WALK_DISTANCE, although its Q is only slightly lower."""

    def step(self, action):
        if action == 0 and self.state[0] > MAX_WALK_DISTANCE:
            self.state[0] += 1
        return super().step(action)


def test_merge_is_rejected_if_it_lowers_the_source_return():
    q_function = functools.partial(compute_near_tie_q, stroll_distance=MAX_WALK_DISTANCE)
    target_task = Task.create(lambda: BlockedWalkEnv(has_guard=True))
    source_task = Task.create(BlockedWalkEnv)
    knowledge = run_transfer("skill", source_task, target_task, q_function=q_function)
    assert evaluate_knowledge(knowledge, target_task)[0] > 0.85


def test_default_skill_is_conditional_if_another_skill_has_no_rule():
    target_task = Task.create(lambda: StrollEnv(has_guard=True))
    mapping = {
        "features": {"distance": "distance"},
        "actions": {name: name for name in StrollEnv().schema.actions},
    }
    knowledge = run_transfer(
        "skill", Task.create(StrollEnv), target_task, mapping, compute_near_tie_q, min_precision=0.8
    )
    assert "enter(door0) has too few examples, or no rule" in knowledge.text
    votes = Guide(target_task.schema, [knowledge.advice]).votes([[0.5, 0.9, 0.9, 0]])
    assert not votes[..., 0].any()
