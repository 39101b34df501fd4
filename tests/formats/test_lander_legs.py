"""Format 1 named LunarLander's legs the wrong way round. `obs[6]` is the right leg."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

from coachable import Agent, Schema, explain, parse_advice
from coachable.cli import main
from coachable.knowledge.lander_legs import swap_target_legs
from coachable.knowledge.reading import read_knowledge
from coachable.runs.lander_migration import migrate_lander_run
from coachable.runs.task import Task
from coachable.storage.archive import load_archive
from tests.formats.test_formats import assert_same_policy

TASK = "LunarLander-v3"
SAMPLES = Path(__file__).with_name("version-1") / "lander"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())
OBSERVATIONS = np.array(EXPECTED["observations"])
LEG_NAMES = ("touching(rightLeg)", "touching(leftLeg)")


class FakeLander(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-10, 10, (8,), np.float32)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        return OBSERVATIONS[1].astype(np.float32), {}

    def step(self, action):
        return OBSERVATIONS[2].astype(np.float32), float(action == 0), True, False, {}


@pytest.fixture
def fake_lander(monkeypatch):
    """Replace the module behind the registered name, so that Box2D is not needed."""
    module = SimpleNamespace(LunarLander=FakeLander)
    monkeypatch.setitem(sys.modules, "gymnasium.envs.box2d.lunar_lander", module)


def test_left_leg_has_the_smaller_x():
    pytest.importorskip("Box2D")
    with Task.create(TASK) as task, task.pool.borrow() as env:
        env.reset(seed=0)
        positions = [leg.position.x for leg in env.unwrapped.legs]
    x_by_name = dict(zip(task.schema.features[6:], positions, strict=True))
    assert x_by_name["touching(leftLeg)"] < x_by_name["touching(rightLeg)"]


@pytest.mark.usefixtures("fake_lander")
def test_run_acts_as_before_under_the_right_names(tmp_path):
    agent = Agent.load(SAMPLES / "run", TASK)
    agent.save(tmp_path)
    for loaded in (agent, Agent.load(tmp_path)):
        assert loaded.schema.features[6:] == LEG_NAMES
        assert_same_policy(loaded.values(OBSERVATIONS), EXPECTED["values"])
        rules = explain(loaded, induce=False).rules
        assert [rule.fired for rule in rules] == [row[1] for row in EXPECTED["rules"]]
        assert [rule.text for rule in rules[-2:]] == [
            "IF touching(rightLeg) THEN AVOID fire(right)",
            "IF touching(leftLeg) THEN AVOID fire(right)",  # Withdrawn.
        ]
    agent.advise(parse_advice("IF touching(leftLeg) THEN PREFER fire(main)"))
    assert (agent.guide.compute_fired(OBSERVATIONS)[:, -1] == OBSERVATIONS[:, 7]).all()


@pytest.mark.usefixtures("fake_lander")
def test_resume_updates_the_unedited_advice_copy(tmp_path):
    run = shutil.copytree(SAMPLES / "run", tmp_path / "run")
    options = ["--out", str(run), "--from", str(SAMPLES / "model.knowledge"), "--episodes", "12"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["train", TASK, "--resume", *options])
    assert (run / "advice/1-legs.advice").read_text().startswith("LET down = touching(rightLeg)")
    assert len(Agent.load(run).history.returns) == 12


@pytest.mark.usefixtures("fake_lander")
@pytest.mark.parametrize("leg_names", [LEG_NAMES, LEG_NAMES[::-1]])
def test_run_with_its_own_schema_keeps_its_names(leg_names):
    names = Schema([*"abcdef", *leg_names], ["none", "left", "main", "right"])
    snapshot = Agent(TASK, learner="svr-2008", schema=names).snapshot()
    snapshot["task"]["env_names"] = {}
    assert Agent.restore(snapshot, TASK).schema.features == names.features


def test_format_2_run_with_the_old_names_is_not_renamed():
    snapshot = load_archive(SAMPLES / "run/model.zip", "run")
    snapshot["task"]["env_names"] = {"features": ["any"], "actions": ["any"]}
    assert migrate_lander_run(snapshot) is snapshot


@pytest.mark.usefixtures("fake_lander")
def test_knowledge_file_is_migrated_once(tmp_path):
    read_knowledge(SAMPLES / "value.knowledge").save(copy := tmp_path / "copy.knowledge")
    for path in (SAMPLES / "value.knowledge", copy):
        values = read_knowledge(path).bind(Task.create(TASK).schema).values(OBSERVATIONS)
        assert values == pytest.approx(np.array(EXPECTED["value"]))


@pytest.mark.parametrize(("target", "expected"), [(TASK, "rightLeg"), ("Walker-v0", "leftLeg")])
def test_mln_is_renamed_only_if_it_was_made_for_the_lander(tmp_path, target, expected):
    text = (SAMPLES.parent / "mln.knowledge").read_text().replace("obs[1]", "touching(leftLeg)")
    (path := tmp_path / "mln.knowledge").write_text(
        text.replace("for Signpost-v0", f"for {target}")
    )
    assert f"touching({expected}) < -0.875" in read_knowledge(path).text


def test_source_names_in_knowledge_are_kept():
    template = (
        "%% coachable model knowledge, format 1\n%% rules\n"
        "IF source(lift(leftLeg)) > 0 AND touching({0}) THEN PREFER coast\n"
        '%% mapping\nwhen = "touching({0}) == 1"\n'
        'features = {{ "d(leftLeg)" = "touching({0})", "v(leftLeg)" = "1 - touching({0})" }}\n'
    )
    assert swap_target_legs(template.format("leftLeg")) == template.format("rightLeg")


def test_drop_in_model_acts_as_before_under_the_right_names():
    pytest.importorskip("stable_baselines3")
    from coachable import deep

    model = deep.PPO.load(SAMPLES / "drop-in-ppo.zip")
    assert list(model.trust().values()) == EXPECTED["drop_in"]["trust"]
    assert list(model.trust())[-1] == "IF touching(rightLeg) THEN AVOID fire(right)"
    actions = model.predict(OBSERVATIONS.astype(np.float32), deterministic=True)[0]
    assert actions.tolist() == EXPECTED["drop_in"]["actions"]
