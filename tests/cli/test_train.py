import csv
import errno
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from coachable import Agent
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Signpost

TRAIN = "train Signpost-v0 --out run"


def read_episodes(run="run"):
    with Path(run, "episodes.csv").open() as file:
        return list(csv.DictReader(file))


def test_run_directory_records_inputs_and_results(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    assert coachable(f"{TRAIN} --advice good.advice --steps 23 --seed 4").status == 0
    summary = json.loads(Path("run/run.json").read_text())
    assert (summary["task"], summary["seed"], summary["format"]) == ("Signpost-v0", 4, 4)
    assert "numpy" in summary["versions"]
    assert Path("run", summary["advice"][0]).read_text() == GOOD_ADVICE
    assert Path("run/curve.png").read_bytes().startswith(b"\x89PNG")
    assert [row["steps"] for row in read_episodes()] == ["5", "5", "5", "5", "3"]
    assert read_episodes()[-1] == {"episode": "5", "steps": "3", "return": "", "success": ""}


def test_overwrite_requires_the_flag(coachable):
    coachable(f"{TRAIN} --episodes 3")
    result = coachable(f"{TRAIN} --episodes 4")
    assert (result.status, len(read_episodes())) == (2, 3)
    assert "already holds a run" in result.err
    coachable(f"{TRAIN} --episodes 4 --overwrite")
    assert len(read_episodes()) == 4


def test_resume_continues_to_the_total_with_stored_arguments(coachable):
    Path("wrong.advice").write_text(WRONG_ADVICE)
    coachable("train Signpost-v0 --advice wrong.advice --seed 3 --episodes 40 --out uninterrupted")
    coachable(f"{TRAIN} --advice wrong.advice --seed 3 --episodes 17 --resume")
    coachable(f"{TRAIN} --episodes 40 --resume")
    coachable(f"{TRAIN} --resume")
    assert read_episodes() == read_episodes("uninterrupted")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--seed 1", "seed is 0"),
        ("--learner svr-2005", "learner is svr-2008"),
        ("--set solver=highs", "has solver="),
        ("--advice good.advice", "--change-advice"),
        ("--option length=3", "task options"),
    ],
)
def test_resume_rejects_different_arguments(coachable, change, cause):
    Path("good.advice").write_text(GOOD_ADVICE)
    coachable(f"{TRAIN} --learner svr-2008 --episodes 2")
    result = coachable(f"{TRAIN} --resume --episodes 4 {change}")
    assert (result.status, len(read_episodes())) == (2, 2)
    assert cause in result.err


def test_resume_can_change_advice(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    Path("wrong.advice").write_text(WRONG_ADVICE)
    coachable(f"{TRAIN} --advice wrong.advice --episodes 2")
    coachable(f"{TRAIN} --advice good.advice --episodes 4 --resume --change-advice")
    assert [path.read_text() for path in Path("run/advice").iterdir()] == [GOOD_ADVICE]


def test_full_disk_keeps_the_last_checkpoint(coachable, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    coachable(f"{TRAIN} --episodes 3")
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    result = coachable(f"{TRAIN} --episodes 6 --resume")
    assert (result.status, "model.zip: No space left" in result.err) == (1, True)
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == files


def test_nan_reward_keeps_earlier_episodes(coachable):
    result = coachable(f"{TRAIN} --option nan_at=42 --episodes 50")
    assert result.status == 2
    assert "step 42: expected a finite reward, got nan" in result.err
    assert len(Agent.load("run").history) == 8


def test_env_exception_keeps_earlier_episodes(coachable, monkeypatch):
    step = Signpost.step
    monkeypatch.setattr(
        Signpost, "step", lambda env, a: step(env, a) if env.steps_taken < 42 else 1 / 0
    )
    with pytest.raises(ZeroDivisionError):
        coachable(f"{TRAIN} --episodes 50")
    assert len(Agent.load("run").history) == 8


def test_option_value_keeps_its_letter_case(coachable):
    coachable(
        'train FrozenLake-v1 --option desc=["SG"] --option is_slippery=False --steps 1 --out run'
    )
    assert Agent.load("run").task.options == {"desc": ["SG"], "is_slippery": False}


def test_user_error_creates_no_directory(coachable):
    Path("typo.advice").write_text("\nIF poleAngel > 0 THEN PREFER 1")
    result = coachable("train CartPole-v1 --advice typo.advice --out run")
    assert (result.status, result.out) == (2, "")
    assert "typo.advice:2:4" in result.err
    assert "poleAngle" in result.err
    assert not Path("run").exists()


def test_killed_run_resumes_to_the_uninterrupted_result(coachable):
    command = "train CartPole-v1 --learner svr-2008 --episodes 300 --out"
    coachable(f"{command} uninterrupted")
    script = (
        "from coachable.runs import training; from coachable.cli import main; "
        "training._MIN_CHECKPOINT_INTERVAL_SECONDS = 0; "
        "training._MAX_CHECKPOINT_TIME_FRACTION = 9; main()"
    )
    arguments = [sys.executable, "-c", script, *command.split(), "run"]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            Path("run/episodes.csv").exists() and read_episodes()
        ):
            time.sleep(0.005)
        process.kill()
    assert 0 < len(Agent.load("run").history) < 300
    coachable(f"{command} run --resume")
    assert read_episodes() == read_episodes("uninterrupted")


def test_second_writer_is_locked_out(coachable):
    script = (
        "import pathlib; from coachable.storage.files import lock_directory\n"
        "with lock_directory(pathlib.Path('run')): input('\\n')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        result = coachable(f"{TRAIN} --episodes 1")
        process.communicate(b"\n")
    assert result.status == 2
    assert "another command is writing" in result.err


def test_resume_changes_settings_and_options_on_request(coachable):
    coachable(f"{TRAIN} --episodes 2")
    line = f"{TRAIN} --episodes 4 --resume --set effort=0.5 --option length=3"
    assert "--change-settings" in coachable(line).err
    assert "depends on that" in coachable(f"{line} --change-settings --set gamma=0.9").err
    assert coachable(f"{line} --change-settings").status == 0
    agent = Agent.load("run")
    assert (agent.history.steps[-1], agent.learner_spec.settings.effort) == (3, 0.5)
    assert agent.task.options["length"] == 3


def test_run_and_advice_are_exported(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    coachable(f"{TRAIN} --episodes 2 --advice good.advice")
    assert coachable("export run --out policy.onnx").status == 0
    assert "only rules" in coachable("export run --out policy.py").err
    assert "--task" in coachable("export good.advice --out policy.py").err
    assert coachable("export good.advice --task Signpost-v0 --out policy.py").status == 0
    assert "if obs_0 > 0:" in Path("policy.py").read_text()


def test_refine_writes_rules_and_reports_their_return(coachable):
    Path("wrong.advice").write_text(WRONG_ADVICE)
    coachable(f"{TRAIN} --steps 600 --advice wrong.advice")
    assert "--overwrite" in coachable("refine run --out wrong.advice").err
    result = json.loads(coachable("refine run --steps 6000 --json --out new.advice").out)
    assert result["advice_return"] == 0 < 4.5 < result["mean_return"]
    assert Path("new.advice").read_text() == result["text"]
    assert "refined rules" in coachable("refine run --steps 6000 --out new.advice").out
