import functools

import numpy as np
import pytest
from gymnasium import spaces

from coachable import Schema
from coachable.runs.task import Task
from tests.knowledge.relational.doors import (
    DoorsEnv,
    compute_expert_q,
    evaluate_knowledge,
    run_transfer,
    select_first_actions,
)

WALK, ENTER, DODGE = 0, 1, 3
MIN_DOG_DISTANCE = 0.5


class DogsEnv(DoorsEnv):
    """Every action but `dodge` brings the dogs closer. The source task's dog stays distant."""

    def __init__(self, stray_distance_range=None):
        super().__init__()
        self.start_ranges = [(8, 12), *([stray_distance_range] if stray_distance_range else [])]
        base_schema, dogs = self.schema, ["rex", "stray"][: len(self.start_ranges)]
        features = [*base_schema.features, *(f"distanceTo({dog})" for dog in dogs)]
        self.schema = Schema(
            features, [*base_schema.actions, "dodge"], base_schema.types | {"Dog": dogs}
        )
        self.observation_space = spaces.Box(0, 100, (len(features),), np.float64)
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.dog_distances = None
        return super().reset(seed=seed)

    def step(self, action):
        self.dog_distances = np.maximum(self.dog_distances + (3 if action == DODGE else -0.5), 0)
        if self.dog_distances.min() < MIN_DOG_DISTANCE:
            return self.state, 0.0, True, False, {"action_succeeded": False, "is_success": False}
        if action == DODGE:
            self.step_count += 1
            state = self._sample_state(self.state[0])
            return state, 0.0, False, self.step_count >= 20, {"action_succeeded": True}
        return super().step(action)

    def _sample_state(self, distance):
        if self.dog_distances is None:
            self.dog_distances = self.np_random.uniform(*np.transpose(self.start_ranges))
        self.state = np.concatenate([[distance], self.np_random.random(2), self.dog_distances])
        return self.state


def compute_q_without_dodging(states):
    return np.column_stack([compute_expert_q(states[:, :3]), np.full(len(states), 0.1)])


def transfer_to_stray_task(method, stray_distance_range=(1, 2), **options):
    target_task = Task.create(functools.partial(DogsEnv, stray_distance_range))
    knowledge = run_transfer(
        method, Task.create(DogsEnv), target_task, q_function=compute_q_without_dodging, **options
    )
    return knowledge, target_task


@pytest.mark.parametrize("method", ["skill", "macro", "mln"])
def test_recovery_uses_an_action_that_the_source_never_selected(method):
    knowledge, target_task = transfer_to_stray_task(method)
    assert evaluate_knowledge(knowledge, target_task)[0] > 0.8
    states = [[3, 0, 0, 10, 10], [3, 0, 0, 10, 1], [0.5, 0.9, 0, 10, 1]]
    assert select_first_actions(knowledge, target_task.schema, states) == [WALK, DODGE, ENTER]


def test_transfer_fails_without_recovery_rules():
    assert evaluate_knowledge(*transfer_to_stray_task("skill", escapes=False))[0] < 0.2


def test_distant_new_object_gets_no_recovery_rule():
    assert "stray" not in transfer_to_stray_task("skill", stray_distance_range=(50, 60))[0].text


@pytest.mark.parametrize(
    ("method", "options"),
    [("skill", {"skills": "walk"}), ("macro", {"structure": "sequence"}), ("mln", {"levels": "q"})],
)
def test_paper_variants_have_no_recovery_rules(method, options):
    assert "stray" not in transfer_to_stray_task(method, **options)[0].text


def test_recovery_pass_is_guarded_by_distance_to_the_new_defender():
    source_task, target_task = Task.create("breakaway-2v1"), Task.create("breakaway-3v2")
    goal_parts = source_task.schema.types["GoalPart"]
    distance_columns, angle_columns = (
        [source_task.schema.get_feature_index(name.format(part)) for part in goal_parts]
        for name in ("distBetween(a0, {})", "angleDefinedBy({}, a0, goalie)")
    )

    def compute_dribbling_q(states):
        can_shoot = (states[:, distance_columns] < 12) & (states[:, angle_columns] > 20)
        return np.column_stack(
            [np.tile([0.9, 0.89, 0.89, 0.89, 0.89], (len(states), 1)), can_shoot]
        )

    knowledge = run_transfer(
        "skill", source_task, target_task, q_function=compute_dribbling_q, steps=6000
    )
    assert "distBetween(Teammate, ClosestDefender) >" in knowledge.text
    assert evaluate_knowledge(knowledge, target_task, 200)[0] > 0.25
