"""No command replaces or deletes a file that the user wrote or edited, without --overwrite."""

import shutil
from pathlib import Path

import pytest

from coachable import Agent, CoachableError, transfer
from coachable.storage import outputs
from tests.toys import GOOD_ADVICE, WRONG_ADVICE

TRAIN = "train Signpost-v0 --out run"
COPY = Path("run/advice/1-good.advice")


@pytest.fixture
def _advised_run(coachable):
    Path("good.advice").write_text(GOOD_ADVICE)
    assert coachable(f"{TRAIN} --advice good.advice --episodes 2").status == 0


@pytest.mark.usefixtures("_advised_run")
@pytest.mark.parametrize("name", ["advice/1-good.advice", "episodes.csv", "run.json", "curve.png"])
def test_edited_run_file_is_replaced_only_with_overwrite(coachable, name):
    path = Path("run", name)
    path.write_bytes(edited := path.read_bytes() + b"\n# my note\n")
    result = coachable(f"{TRAIN} --resume --episodes 4")
    assert (result.status, f"{path} was edited" in result.err) == (2, True)
    with pytest.raises(CoachableError, match="overwrite=True"):
        Agent.load("run").save("run")
    assert path.read_bytes() == edited
    assert coachable(f"{TRAIN} --resume --episodes 4 --overwrite").status == 0
    assert (path.read_bytes() == edited, len(Agent.load("run").history)) == (False, 4)


@pytest.mark.usefixtures("_advised_run")
def test_edited_copy_can_become_the_advice_and_is_not_deleted(coachable):
    COPY.write_text(WRONG_ADVICE)
    assert coachable(f"{TRAIN} --resume --episodes 4 --change-advice --advice {COPY}").status == 0
    assert COPY.read_text() == Agent.load("run").advice[0].text == WRONG_ADVICE


@pytest.mark.usefixtures("_advised_run")
def test_file_edited_during_training_is_kept(coachable, monkeypatch):
    learn = Agent.learn

    def edit_and_learn(*arguments, **options):
        COPY.write_text(WRONG_ADVICE)
        return learn(*arguments, **options)

    monkeypatch.setattr(Agent, "learn", edit_and_learn)
    result = coachable(f"{TRAIN} --resume --episodes 4")
    assert (result.status, "was edited" in result.err) == (0, True)
    assert (COPY.read_text(), len(Agent.load("run").history)) == (WRONG_ADVICE, 4)


@pytest.mark.usefixtures("_advised_run")
@pytest.mark.parametrize("name", ["advice/1-good.advice", "episodes.csv", "run.json", "curve.png"])
def test_run_without_a_manifest_resumes_unless_it_was_edited(coachable, name):
    Path("run", outputs.MANIFEST_NAME).unlink()
    shutil.copytree("run", "unedited")
    assert coachable("train Signpost-v0 --out unedited --resume --episodes 4").status == 0
    Path("run", name).write_text('{"note": 1}')
    assert coachable(f"{TRAIN} --resume --episodes 4").status == 2
    assert Path("run", name).read_text() == '{"note": 1}'


@pytest.mark.usefixtures("_advised_run")
def test_crash_between_manifest_and_file_is_not_taken_for_an_edit(coachable, monkeypatch):
    agent = Agent.load("run")
    agent.learn(episodes=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(outputs, "write_bytes", lambda *_: 1 / 0)
        agent.save("run")
    assert coachable(f"{TRAIN} --resume --episodes 4").status == 0


def test_training_into_the_current_directory_keeps_other_files(coachable):
    files = {"good.advice": GOOD_ADVICE, "advice/mine.advice": "#", ".lock": "1", ".partial-a": "2"}
    Path("advice").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    assert coachable("train Signpost-v0 --advice good.advice --episodes 2 --out .").status == 0
    assert {name: Path(name).read_text() for name in files} == files


def test_watch_replaces_only_its_own_output(coachable):
    coachable("train keepaway-3v2 --episodes 1 --out run")
    Path("mine.gif").write_text("a drawing")
    assert coachable("watch run --out mine.gif").status == 2
    assert Path("mine.gif").read_text() == "a drawing"
    assert coachable("watch run --out mine.gif --overwrite").status == 0
    assert coachable("watch run --out mine.gif --seed 1").status == 0


def test_save_and_transfer_replace_each_others_output_unless_it_was_edited(coachable):
    coachable("train CartPole-v1 --learner svr-2008 --episodes 50 --out run")
    knowledge, line = transfer("run", "CartPole-v1"), "transfer run --to CartPole-v1 --out k"
    for _ in range(2):
        knowledge.save("k")
        assert coachable(line).status == 0
    Path("k").write_text("# my own")
    with pytest.raises(CoachableError, match="overwrite=True"):
        knowledge.save("k")
    assert (coachable(line).status, Path("k").read_text()) == (2, "# my own")


def test_resume_without_a_run_says_so(coachable):
    assert "holds no run to resume" in coachable(f"{TRAIN} --resume --episodes 1").err
    assert "holds no run to resume" not in coachable(f"{TRAIN} --resume --episodes 2").err
