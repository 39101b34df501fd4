import numpy as np
import pytest

from coachable import CoachableError, parse_advice
from coachable.rules.guide import Guide
from coachable.runs.task import Task
from tests.knowledge.examples import MIRROR_MAPPING
from tests.knowledge.relational.doors import MAX_DISTANCE, MIN_WIDTH, build_doors_task, run_transfer
from tests.toys import Signpost

STATES = np.random.default_rng(0).random((1000, 5)) * [3, 1, 1, 1, 1]
CAN_ENTER = (STATES[:, :1] < MAX_DISTANCE) & (STATES[:, 1:] > MIN_WIDTH)
FEATURE_MAPPING = {"features": {"distance": "distance", "width(door0)": "width(door0)"}}


def compute_votes(knowledge):
    return Guide(build_doors_task(4).schema, [parse_advice(knowledge.text)]).votes(STATES)


def test_prefer_and_avoid_rules_are_recovered_as_plain_advice():
    prefer, avoid = compute_votes(run_transfer("skill", skills="enter"))[:, :, 1:].transpose(
        1, 0, 2
    )
    assert ((prefer > 0) == CAN_ENTER).mean() > 0.98
    assert ((avoid < 0) != CAN_ENTER).mean() > 0.98


def test_rules_of_two_skills_meet_at_the_decision_boundary():
    def compute_signpost_q(states):
        return np.column_stack([-states[:, 0], states[:, 0]])

    task = Task.create(Signpost)
    knowledge = run_transfer(
        "skill", task, task, MIRROR_MAPPING, q_function=compute_signpost_q, avoid=False
    )
    states = np.column_stack([np.linspace(-1, 1, 201), np.zeros(201)])
    fired = Guide(task.schema, [knowledge.advice]).compute_fired(states)
    assert (fired[:, 0] != fired[:, 1]).mean() > 0.98


def test_without_avoid_each_skill_has_one_rule():
    assert compute_votes(run_transfer("skill", avoid=False)).shape[1] == 2


def test_unmapped_actions_are_left_to_user_advice(tmp_path):
    file = tmp_path / "user.advice"
    file.write_text("# User advice.\nIF distance < 1 THEN PREFER enter(door3)")
    mapping = FEATURE_MAPPING | {"actions": {"walk": "walk", "enter(door0)": "enter(door1)"}}
    knowledge = run_transfer("skill", mapping=mapping, skills="walk", advice=file)
    assert "PREFER walk TO enter(door1)\n" in knowledge.text
    assert knowledge.text.endswith(file.read_text() + "\n")
    np.testing.assert_array_equal(compute_votes(knowledge)[:, -1, 4] > 0, STATES[:, 0] < 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skills": ["entre"]}, r"did you mean 'enter\(Door\)'"),
        ({"advice": "missing.advice"}, "cannot read missing.advice"),
        ({"advice": parse_advice("ALWAYS PREFER wlak", "user")}, "user:1:15"),
        ({"advice": parse_advice("LET distance = 3", "user")}, "user:1:5: other rules use"),
        ({"mapping": {"features": {"width(door0)": "width(door0)"}}, "skills": "enter"}, "no rule"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(CoachableError, match=message):
        run_transfer("skill", min_precision=0.9, avoid=False, **options)
