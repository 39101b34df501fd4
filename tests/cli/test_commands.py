import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.toys import GOOD_ADVICE


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "coachable", "--help"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in output.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "scipy", "matplotlib", "gymnasium", "pydantic"}


def test_tasks_lists_and_describes(coachable):
    assert "breakaway-MvN" in coachable("tasks").out
    listing = coachable("tasks breakaway-3v2").out
    for expected in ("angleDefinedBy(goalLeft, a0, goalie)", "obs[21]", "pass(a2)", "GoalPart"):
        assert expected in listing


def test_check_reports_firing_rates_and_unsatisfiable_rules(coachable):
    Path("a.advice").write_text("ALWAYS PREFER 1\nIF obs[0] > 2 THEN PREFER 0")
    result = coachable("check a.advice --task Signpost-v0")
    assert result.status == 0
    assert "100" in result.out
    assert "never fire" in result.out


def test_evaluate_supports_advice_and_random_policy(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    advice_summary = json.loads(coachable("evaluate Signpost-v0 --advice good.advice --json").out)
    assert (advice_summary["mean_return"], advice_summary["success_rate"]) == (5, 1)
    assert "mean_cycles" not in advice_summary
    random_summary = json.loads(coachable("evaluate Signpost-v0 --policy random --json").out)
    assert random_summary["mean_return"] == pytest.approx(2.5, abs=0.4)


def test_evaluate_counts_keepaway_cycles(coachable):
    summary = json.loads(coachable("evaluate keepaway-3v2 --policy hold --episodes 5 --json").out)
    assert summary["mean_cycles"] == summary["mean_return"] > 5


def test_evaluate_truncates_an_endless_episode(coachable):
    line = "evaluate Signpost-v0 --option length=-1 --policy random --max-steps 20 --episodes 2"
    summary = json.loads(coachable(f"{line} --json").out)
    assert (summary["mean_steps"], summary["cut_short"]) == (20, 2)


def test_watch_writes_a_gif(coachable):
    coachable("train keepaway-3v2 --episodes 2 --out run")
    assert coachable("watch run --out replay.gif").status == 0
    with Image.open("replay.gif") as replay:
        assert replay.n_frames > 10


def test_advice_function_is_required_only_to_run_the_policy(coachable):
    Path("signs.py").write_text("def follow(observation): return int(observation[0] > 0)")
    option = "--function signs:follow"
    assert coachable(f"train Signpost-v0 {option} --episodes 10 --out run").status == 0
    assert coachable(f"train Signpost-v0 {option} --episodes 12 --out run --resume").status == 0
    recorded = json.loads(coachable("explain run --json").out)
    assert ([rule["fired"] for rule in recorded["rules"]], recorded["actions"]) == ([60], [])
    assert json.loads(coachable(f"explain run --json {option}").out)["actions"]
    result = coachable("evaluate Signpost-v0 --run run")
    assert (result.status, "follow" in result.err, "--function" in result.err) == (2, True, True)
    summary = json.loads(coachable(f"evaluate Signpost-v0 --run run --json {option}").out)
    assert summary["mean_return"] > 4


def test_control_characters_are_escaped(coachable):
    Path("names.toml").write_text('features = ["\\u001b[2J", "b"]')
    Path("a.advice").write_text('ALWAYS PREFER "\x1b[2J"')
    for line in ("tasks Signpost-v0 --schema names.toml", "check a.advice --task signpost-v0"):
        output = "".join(coachable(line)[1:])
        assert ("\\x1b[2J" in output, "\x1b" in output) == (True, False)


def test_empty_advice_file_causes_a_warning(coachable):
    Path("empty.advice").touch()
    result = coachable("train Signpost-v0 --advice empty.advice --steps 1 --out run")
    assert "empty.advice holds no rules" in result.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tasks brekaway-3v2", "did you mean 'breakaway-3v2'"),
        ("tasks no_such_module:Task-v0", "no_such_module"),
        ("tasks CartPole-v1 --option colour=red", "colour"),
        ("evaluate CartPole-v1", "give one of"),
        ("evaluate CartPole-v1 --policy hold", "unknown policy 'hold'"),
        ("evaluate CartPole-v1 --run nowhere", "holds no run"),
        ("train CartPole-v1 --set gamma --out run", "KEY=VALUE"),
        ("explain run --function nowhere:f", "cannot import 'nowhere:f'"),
        ("watch run --out replay.mp4", ".gif"),
    ],
)
def test_user_error_exits_with_status_2(coachable, line, message):
    result = coachable(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
