import logging
import re
from pathlib import Path

import pytest

import coachable as library
from coachable.runs.registry import make_environment

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
PLAN_PATH = EXAMPLES_DIRECTORY / "breakaway-plan.advice"
SMALL_BUDGET_FLAGS = "--set steps=1500 --set clauses=20000"


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    agent, directory = (
        library.Agent("breakaway-3v2", PLAN_PATH, seed=0),
        tmp_path_factory.mktemp("runs"),
    )
    agent.learn(10)
    agent.save(directory / "source")
    return directory / "source"


def test_transferred_macro_can_be_drawn_checked_and_evaluated(coachable, source_directory):
    result = coachable(
        f"transfer {source_directory} --to breakaway-4v3 --method macro --out m.macro "
        + SMALL_BUDGET_FLAGS
    )
    assert "Transferred by the macro method." in result.out
    assert Path("m.diagram.png").read_bytes().startswith(b"\x89PNG")
    assert "in shoot: " in coachable("check m.macro --task breakaway-4v3").out
    assert coachable("evaluate breakaway-4v3 --advice m.macro --episodes 3").status == 0
    assert "m.macro:" in coachable("train keepaway-3v2 --from m.macro --out run").err


def test_draw_accepts_only_macros(coachable):
    assert coachable(f"draw {EXAMPLES_DIRECTORY / 'keepaway.macro'} --out figure.svg").status == 0
    assert "isClose(Opponent)" in Path("figure.svg").read_text()
    assert "is not a macro" in coachable(f"draw {PLAN_PATH} --out plan.png").err


def test_skill_transfer_includes_user_advice(coachable, source_directory):
    Path("user.advice").write_text("ALWAYS AVOID pass(a3)")
    command = (
        f"transfer {source_directory} --to breakaway-4v3 --advice user.advice --out skills.advice"
    )
    assert "goes with --method skill" in coachable(command).err
    assert (
        "ALWAYS AVOID pass(a3)" in coachable(f"{command} --method skill {SMALL_BUDGET_FLAGS}").out
    )
    assert coachable("train breakaway-4v3 --advice skills.advice --episodes 1 --out r").status == 0


def test_default_method_reports_the_return_of_each(coachable, source_directory):
    output = coachable(f"transfer {source_directory} --to breakaway-4v3 --out k").out
    assert re.findall(r"(?m)^  (\w[\w ]*?) +\S+ over", output) == [
        "network",
        "advice",
        "no transfer",
    ]
    assert "It took 2,000 steps of the target." in output


def test_default_method_shows_an_error_of_one_method(tmp_path, caplog):
    agent = library.Agent(make_environment("breakaway-2v1", {}), seed=0)
    agent.learn(steps=200)
    agent.save(tmp_path / "run")
    with caplog.at_level(logging.INFO, "coachable"):
        library.transfer(tmp_path / "run", "breakaway-3v2")
    assert "the skill method failed" in caplog.text


def test_default_method_keeps_only_the_advice_of_a_source_that_never_succeeded(coachable):
    Path("retreat.advice").write_text("ALWAYS PREFER move(away)")
    coachable("train breakaway-2v1 --advice retreat.advice --episodes 1 --out run")
    result = coachable("transfer run --to breakaway-3v2 --out k")
    assert "never succeeded" in result.err
    assert not Path("k").read_text().startswith("%%")
