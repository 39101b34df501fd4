"""Cached runs are repeated when, and only when, something that they depend on has changed."""

import contextlib
import importlib
import os
import shutil
import sys

import pytest

import coachable
from coachable.experiments import dependencies, tracing
from coachable.experiments.probes import PROBE_STEPS
from tests.experiments.inline_executor import InlineExecutor, use_inline_executor

pytestmark = pytest.mark.usefixtures("no_report")

# The goal is later than the end of a probe, so only the dependencies can show its reward.
GOAL_STEP = PROBE_STEPS + 10
FILES = {
    "goal_env.py": f"""
import os, random, gymnasium, goal_helper
from pathlib import Path
DIRECTORY = Path(__file__).parent
AT_IMPORT = float((DIRECTORY / "at_import.txt").read_text())
OFFSET = random.SystemRandom().random() * (os.environ.get("GOAL_NOISE") == "process")

class Goal(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 2, ()), gymnasium.spaces.Discrete(2)
    def __init__(self):
        self.bonus = sum(float(path.read_text()) for path in DIRECTORY.glob("*.bonus"))
    def reset(self, *, seed=None, options=None):
        self.time = 0
        with (DIRECTORY / "resets.log").open("a") as log:
            log.write("reset")
        return 0.0, {{}}
    def step(self, action):
        self.time += 1
        noise = random.SystemRandom().random() * (os.environ.get("GOAL_NOISE") == "step")
        reward = float(os.environ.get("GOAL_STEP_REWARD", 0))
        if self.time == {GOAL_STEP}:
            import goal_lazy
            reward += goal_helper.REWARD + goal_lazy.REWARD + AT_IMPORT + self.bonus + action / 10
            with (DIRECTORY / "late.txt").open() as file:
                reward += float(file.read())
        return OFFSET + noise, reward, self.time == {GOAL_STEP}, False, {{}}
""",
    "goal_helper.py": "REWARD = 1",
    "goal_lazy.py": "REWARD = 1",
    "goal_advice.py": "import goal_action\ndef advise(obs): return goal_action.ACTION",
    "goal_action.py": "ACTION = 0",
    "at_import.txt": "1",
    "late.txt": "1",
    "goal_helper-1.dist-info/METADATA": "Name: goal_helper\nVersion: 1",
}


def reset_process_state():
    """Make this process resemble a new worker."""
    for name in [name for name in sys.modules if name.startswith("goal_")]:
        del sys.modules[name]
    importlib.invalidate_caches()
    tracing.get_tracer()._files.clear()


def start_inline_worker(worker_count):
    reset_process_state()
    return contextlib.nullcontext(InlineExecutor())


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    for name, text in FILES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    monkeypatch.syspath_prepend(directory)
    yield directory
    reset_process_state()


@pytest.fixture
def fake_workers(monkeypatch):
    use_inline_executor(monkeypatch)
    monkeypatch.setattr(dependencies, "ProcessExecutor", start_inline_worker)
    monkeypatch.setattr(importlib.metadata, "packages_distributions", dict)


def run_compare(project, advice=None):
    """Return the final return of plain learning, and the conditions that were executed."""
    executed = set()

    def record_progress(progress):
        if not progress.completed:
            executed.add(progress.name)

    def make_env():
        return importlib.import_module("goal_env").Goal()

    reset_process_state()
    results = coachable.compare(
        make_env, advice, out=project / "out", seeds=1, episodes=1, on_progress=record_progress
    )
    assert not results.failures
    return round(results.comparison.standings["plain learning"].runs[0].final), executed


PLAIN = {"plain learning"}


def test_file_read_at_import_is_a_dependency_in_real_workers(project):
    assert run_compare(project) == (4, PLAIN)
    (project / "at_import.txt").write_text("2")
    assert run_compare(project) == (5, PLAIN)


@pytest.mark.usefixtures("fake_workers")
class TestWithInlineWorkers:
    @pytest.mark.parametrize(
        ("name", "text", "expected"),
        [
            ("goal_helper.py", "REWARD = 11", 14),
            ("goal_lazy.py", "REWARD = 11", 14),
            ("late.txt", "2", 5),
            ("new.bonus", "2", 6),
            ("goal_helper-1.dist-info/METADATA", "Name: goal_helper\nVersion: 2", 4),
        ],
    )
    def test_change_that_probe_cannot_reach_repeats_the_run(self, project, name, text, expected):
        assert run_compare(project) == (4, PLAIN)
        (project / name).write_text(text)
        assert run_compare(project) == (expected, PLAIN)
        assert run_compare(project) == (expected, set())

    @pytest.mark.parametrize("noise", ["none", "step", "process"])
    def test_probe_detects_change_but_not_noise(self, project, monkeypatch, noise):
        monkeypatch.setenv("GOAL_NOISE", noise)
        run_compare(project)
        (project / "unrelated.txt").write_text("notes")
        assert run_compare(project) == (4, set())
        monkeypatch.setenv("GOAL_STEP_REWARD", "1")
        assert run_compare(project) == (4 + GOAL_STEP, PLAIN)

    def test_advice_helper_repeats_only_advised_runs(self, project):
        advice = {"a": lambda obs: importlib.import_module("goal_advice").advise(obs)}
        run_compare(project, advice)
        (project / "goal_action.py").write_text("ACTION = None")
        assert run_compare(project, advice)[1] == {"a", "a, merely followed"}

    def test_copied_project_is_checked_against_its_own_files(self, project, monkeypatch):
        run_compare(project)
        copy = shutil.copytree(project, project.with_name("copy"))
        monkeypatch.setattr(sys, "path", [os.fspath(copy), *sys.path[1:]])
        assert run_compare(copy) == (4, set())
        (copy / "late.txt").write_text("2")
        assert run_compare(copy) == (5, PLAIN)

    def test_changed_source_repeats_transfer_and_its_runs(self, project):
        (project / "same.toml").write_text(
            '[features]\n"obs[0]" = "obs[0]"\n[actions]\n0 = "0"\n1 = "1"'
        )
        (project / "e.toml").write_text("""
            task = "goal_env:Goal"
            episodes = 1
            seeds = 1
            sources.old.episodes = 20
            conditions.new.transfer = { source = "old", method = "value", mapping = "same.toml" }
        """)
        progress = []
        out = coachable.experiment(project / "e.toml", out=project / "out").directory
        min(out.glob(".dependencies/knowledge/*")).unlink()
        coachable.experiment(project / "e.toml", out=out, on_progress=progress.append)
        assert progress == [("source runs", 1, 1), ("new", 0, 1), ("new", 1, 1)]
