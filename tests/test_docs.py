"""Each page of the manual runs from top to bottom, with reduced training budgets."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

import coachable
from coachable.cli import main
from coachable.experiments import api, design
from tests.experiments.inline_executor import use_inline_executor

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
MAX_EPISODES, MAX_STEPS, MAX_SEEDS = 60, 1000, 1


@pytest.fixture
def _empty_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    registered = dict(gymnasium.registry)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(registered)


@pytest.fixture
def _short_training(monkeypatch):
    learn = coachable.Agent.learn

    def learn_briefly(agent, episodes=None, steps=None, **options):
        episodes = episodes and min(episodes, MAX_EPISODES)
        return learn(agent, episodes, min(steps or MAX_STEPS, MAX_STEPS), **options)

    monkeypatch.setattr(coachable.Agent, "learn", learn_briefly)
    monkeypatch.setattr(
        api, "build_runs", lambda spec, seeds: design.build_runs(spec, seeds[:MAX_SEEDS])
    )
    use_inline_executor(monkeypatch)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("coachable "):
            with pytest.raises(SystemExit) as exit_info:
                main(shlex.split(line, comments=True)[1:])
            assert exit_info.value.code == 0, line


@for_each_page
@pytest.mark.usefixtures("_empty_directory", "_short_training")
def test_examples_run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": page.stem}
    if "stable_baselines3" in text:
        pytest.importorskip("stable_baselines3", reason="this page needs the extra `deep`")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "advice":
            coachable.parse_advice(block)
        if file := re.match(r"# (\S+\.\w+)\n", block):
            Path(file[1]).write_text(block, encoding="utf-8")
            sys.modules.pop(Path(file[1]).stem, None)
        elif language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "sh":
            run_commands(block)


@for_each_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
