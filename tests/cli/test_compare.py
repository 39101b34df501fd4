import functools
import json
import sys
import webbrowser
from pathlib import Path

import pytest

from coachable.cli import demo
from coachable.papers import reproduction
from tests.experiments.inline_executor import use_inline_executor
from tests.toys import GOOD_ADVICE


def test_compare_prints_verdict_and_records_command(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    line = "compare Signpost-v0 --out out --advice good.advice --seeds 4 --episodes 8 --jobs 1"
    status, out, _ = coachable(line)
    assert status == 0
    assert "did better with good.advice than with plain learning" in out
    assert json.loads(Path("out/results.json").read_bytes())["command"] == f"coachable {line}"


def test_compare_reports_on_continuous_actions(coachable):
    Path("damping.advice").write_text("ALWAYS SET torque = -angularVelocity")
    options = "--option max_episode_steps=10 --seeds 2 --episodes 6 --jobs 1"
    assert coachable(f"compare Pendulum-v1 --advice damping.advice {options} --out out").status == 0
    assert "raise each dimension of the action" in Path("out/report.html").read_text("utf-8")


def test_boolean_flag_is_recorded_without_value(coachable, monkeypatch):
    monkeypatch.setattr(reproduction, "reproduce", lambda *_, command, **__: sys.exit(command))
    assert (
        coachable("reproduce --out out --quick").status == "coachable reproduce --out out --quick"
    )


def test_failed_run_exits_with_status_1_and_prints_cause(coachable):
    status, _, err = coachable("compare Signpost-v0 --option nan_at=2 --seeds 1 --jobs 1 --out out")
    assert status == 1
    assert "seed 0, failed: step 2: expected a finite reward, got nan" in err
    assert "1 run failed" in Path("out/report.html").read_text("utf-8")


def test_invalid_experiment_file_prints_one_line_error(coachable):
    Path("e.toml").write_text("task = 'Signpost-v0'\nseed = 3\n[conditions.a]")
    status, _, err = coachable("experiment e.toml --out out")
    assert (status, err) == (2, "error: e.toml: unknown key 'seed'; did you mean 'seeds'?\n")


def test_demo_keeps_user_file_and_names_the_option(coachable):
    Path("curves.png").write_text("user data")
    status, _, err = coachable("demo --out .")
    assert status == 2
    assert "--overwrite" in err
    assert Path("curves.png").read_text() == "user data"


def test_demo_advice_matches_example():
    example = Path(__file__).parents[2] / "examples" / "breakaway-plan.advice"
    assert demo.EXPERIMENT_FILE.with_name(example.name).read_bytes() == example.read_bytes()


def test_demo_embeds_goal_replay_and_opens_no_browser_without_desktop(coachable, monkeypatch):
    read_small_design = functools.partial(demo.read_design, seeds=1, scale=0.03)
    monkeypatch.setattr(demo, "read_design", read_small_design)
    use_inline_executor(monkeypatch)
    monkeypatch.setattr(webbrowser, "open", pytest.fail)
    status, out, _ = coachable("demo")
    assert status == 0
    assert all(Path(line.split()[1]).exists() for line in out.splitlines()[-3:])
    report_html = Path("demo/report.html").read_text("utf-8")
    assert "data:image/gif" in report_html
    assert "(goal)" in report_html


def test_function_is_a_condition(coachable):
    Path("my_policy.py").write_text("def follow_sign(observation): return int(observation[0] > 0)")
    line = "compare Signpost-v0 --function my_policy:follow_sign --seeds 4 --episodes 8 --jobs 1"
    status, out, _ = coachable(f"{line} --out out")
    assert status == 0
    assert "did better with follow_sign than with plain learning" in out
