import datetime
import functools
import random
from fractions import Fraction
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import coachable
from coachable import CoachableError
from coachable.envs import slot
from coachable.experiments import jobs
from coachable.experiments.jobs import RunJob
from tests.experiments.faulty_env import write_experiment
from tests.toys import GOOD_ADVICE, WRONG_ADVICE, Signpost

pytestmark = pytest.mark.usefixtures("no_report", "inline_executor")


@pytest.fixture
def compare(tmp_path):
    def run_compare(task="Signpost-v0", *advice, **options):
        defaults = {"out": tmp_path / "out", "seeds": 2, "episodes": 10, "jobs": 1}
        return coachable.compare(task, list(advice), **defaults | options)

    return run_compare


@pytest.fixture
def executed_seeds(monkeypatch):
    seeds, execute = [], RunJob.execute

    @functools.wraps(execute)  # A method is pickled by its name.
    def record_seed(run, files):
        seeds.append(run.seed)
        return execute(run, files)

    monkeypatch.setattr(RunJob, "execute", record_seed)
    return seeds


def test_advice_is_compared_with_plain_learning_and_rules_only_policy(compare):
    results = compare("Signpost-v0", coachable.parse_advice(GOOD_ADVICE), seeds=4, measure="return")
    standings = results.comparison.standings
    assert list(standings) == ["plain learning", "advice", "advice, merely followed"]
    assert standings["advice, merely followed"].estimates["area"].value == pytest.approx(5)
    assert "did better with advice" in str(results)
    assert "advice=[coachable.parse_advice('IF obs[0] > 0" in results.command


def test_run_matches_agent_trained_with_same_seed(compare):
    results = compare(seeds=1, first_seed=3, episodes=30)
    stored = coachable.Agent.load(results.directory / results.runs["plain learning"][0].directory)
    expected = coachable.Agent("Signpost-v0", seed=3).learn(episodes=30)
    assert stored.history.returns.tolist() == expected.returns.tolist()


def test_only_missing_and_changed_runs_are_executed(compare, executed_seeds, tmp_path):
    advice = tmp_path / "a.advice"
    advice.write_text(GOOD_ADVICE)
    compare("Signpost-v0", advice, seeds=1)
    compare("Signpost-v0", advice, seeds=2, window=2)
    assert executed_seeds == [0, 0, 0, 1, 1, 1]
    advice.write_text(WRONG_ADVICE)
    results = compare("Signpost-v0", advice, seeds=1)
    assert executed_seeds[6:] == [0, 0]
    assert results.comparison.standings["a.advice, merely followed"].estimates["area"].value == 0


def test_closure_values_determine_run_reuse(compare, executed_seeds):
    def compare_closures(length, action):
        return compare(lambda: Signpost(length), lambda observation: action, seeds=1)

    for arguments, expected_count in [((3, 0), 3), ((3, 0), 3), ((3, 1), 5), ((4, 1), 8)]:
        compare_closures(*arguments)
        assert len(executed_seeds) == expected_count


def test_keyboard_interrupt_preserves_finished_runs(compare, executed_seeds):
    def interrupt(progress):
        if progress.completed == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(seeds=3, on_progress=interrupt)
    compare(seeds=3)
    assert executed_seeds == [0, 1, 2]


def test_failed_run_is_reported_and_retried_by_next_call(tmp_path, executed_seeds):
    file, flag_path = write_experiment(tmp_path, "raise_error")
    results = coachable.experiment(file, out=tmp_path / "out", jobs=1)
    (failure,) = results.failures
    assert failure[:3] == ("faulty", 99, "ZeroDivisionError: injected fault")
    assert len(results.runs["healthy"]) == 2
    assert "1 of faulty" in results.findings[""].warnings[0]
    flag_path.unlink()
    assert not coachable.experiment(file, out=tmp_path / "out", jobs=1).failures
    assert executed_seeds == [0, 1, 99, 99]


def test_continuing_task_requires_step_budget_and_uses_reward(compare, monkeypatch):
    make_continuing_env = functools.partial(Signpost, length=-1)
    results = compare(
        make_continuing_env, coachable.parse_advice(GOOD_ADVICE), episodes=None, steps=100, seeds=1
    )
    assert results.comparison.metric_config.measure == "reward"
    assert results.comparison.standings["advice, merely followed"].runs[0].final == 1
    monkeypatch.setattr(slot, "MAX_EPISODE_STEPS", 50)
    assert "give the budget in steps" in compare(make_continuing_env, seeds=1).failures[0].cause


def test_source_runs_are_shared_between_transfers(tmp_path, executed_seeds):
    (tmp_path / "same.toml").write_text(
        '[features]\n"obs[0]" = "obs[0]"\n"obs[1]" = "obs[1]"\n[actions]\n0 = "0"\n1 = "1"'
    )
    (tmp_path / "e.toml").write_text("""
        task = "Signpost-v0"
        episodes = 6
        seeds = 4
        measure = "return"
        sources.old = { episodes = 60, seeds = 2, first_seed = 50 }
        conditions.plain = {}
        conditions.model.transfer = { source = "old", method = "model", mapping = "same.toml" }
        conditions.value.transfer = { source = "old", method = "value", mapping = "same.toml" }
    """)
    results = coachable.experiment(tmp_path / "e.toml", out=tmp_path / "out", jobs=1)
    assert not results.failures
    assert executed_seeds[:2] == [50, 51]
    assert len(executed_seeds) == 2 + 3 * 4
    for name in ("model", "value"):
        assert results.comparison.standings[name].sample_size == 2
        assert results.comparison.contrasts[name].gains["area"].value > 1


def test_source_failure_propagates_to_dependent_runs(tmp_path):
    (tmp_path / "same.toml").write_text(
        '[features]\n"obs[0]" = "obs[0]"\n[actions]\n0 = "0"\n1 = "1"'
    )
    (tmp_path / "e.toml").write_text("""
        task = "Signpost-v0"
        episodes = 4
        seeds = 1
        sources.old = { episodes = 300, task_options.nan_at = 1100 }
        conditions.plain = {}
        conditions.new.transfer = { source = "old", mapping = "same.toml" }
    """)
    (failure,) = coachable.experiment(tmp_path / "e.toml", out=tmp_path / "out", jobs=1).failures
    assert failure.cause == "its source failed: step 1100: expected a finite reward, got nan"


def test_worker_with_other_library_version_fails_the_job():
    failure = jobs.execute_call(b"", jobs.LIBRARY_VERSIONS | {"numpy": "0.1"})
    assert failure.cause == f"a worker has numpy {np.__version__}, expected 0.1"


def test_corrupt_run_error_names_its_directory(compare):
    results = compare(seeds=1)
    (scores_path,) = results.directory.glob("runs/*/scores.zip")
    scores_path.write_bytes(scores_path.read_bytes()[:100])
    with pytest.raises(CoachableError, match=f"{scores_path.parent.name} is corrupt"):
        compare(seeds=1)


@pytest.mark.parametrize(
    "name", ["report.html", "summary.csv", "results.json", "curves.svg", "replay.gif"]
)
def test_user_file_is_refused_before_any_run(compare, executed_seeds, tmp_path, name):
    (tmp_path / name).write_text("user data")
    with pytest.raises(CoachableError, match=f"{name} is not a known output.*--overwrite"):
        compare(out=tmp_path)
    assert (tmp_path / name).read_text() == "user data"
    assert not executed_seeds


def test_repeated_run_keeps_user_files_and_edits_need_overwrite(compare, executed_seeds):
    (directory,) = compare(seeds=1).directory.glob("runs/*")
    (directory / "scores.zip").unlink()
    for name in ("notes.txt", "episodes.csv"):
        (directory / name).write_text("user data")
    with pytest.raises(CoachableError, match=r"episodes\.csv was edited"):
        compare(seeds=2)
    assert executed_seeds == [0]
    compare(seeds=1, overwrite=True)
    assert (directory / "episodes.csv").read_text().startswith("episode,")
    assert (directory / "notes.txt").read_text() == "user data"


class UnusualEnv(Signpost):
    """Draws from the global generator, consumes an option, masks an action, and counts closes."""

    open_count = 0

    def __init__(self, weights, path, date, queue):
        super().__init__()
        assert (path.name, date.year, queue.pop()) == ("data.csv", 2020, 1)
        self.reward = weights * random.random()
        UnusualEnv.open_count += 1

    def action_masks(self):
        return [True, False]

    def step(self, action):
        assert action == 0
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest

    def close(self):
        UnusualEnv.open_count -= 1


def test_unusual_env_matches_training_and_is_closed(compare):
    name = f"{__name__}:UnusualEnv"
    options = {"weights": np.ones(1), "path": Path("data.csv"), "date": datetime.date(2020, 1, 2)}
    results = compare(
        name, lambda _: 1, seeds=1, first_seed=3, task_options=options | {"queue": [1]}
    )
    assert not results.failures
    assert UnusualEnv.open_count == 0
    stored = coachable.Agent.load(results.directory / results.runs["plain learning"][0].directory)
    assert stored.history.returns == pytest.approx([5 * random.Random(3).random()] * 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": gymnasium.make("Signpost-v0")}, "a function that makes an Env"),
        ({"steps": 5}, "not both"),
        ({"task_options": {"length": Fraction(5)}}, "task option 'length'.*cannot be stored"),
        ({"seeds": 0}, "seeds"),
        ({"measure": "goals"}, "'success', 'return' or 'reward'"),
        ({"jobs": 0}, "at least 1, got 0"),
    ],
)
def test_invalid_arguments_create_no_directory(compare, tmp_path, options, message):
    with pytest.raises(CoachableError, match=message):
        compare(**options)
    assert not (tmp_path / "out").exists()
