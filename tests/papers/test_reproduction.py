import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from coachable import CoachableError
from coachable.experiments.design import Design, read_design
from coachable.experiments.results import Results, collect_results
from coachable.experiments.scores import Scores
from coachable.experiments.store import ResultStore
from coachable.papers import criteria, reproduction
from coachable.papers.claims import CLAIMS
from coachable.papers.evaluation import ClaimEvaluator
from coachable.papers.reproduction import (
    EXPERIMENTS_DIRECTORY,
    FULL,
    ReproductionScale,
    build_claims_table,
    build_design,
    reproduce,
)
from tests.experiments.inline_executor import use_inline_executor

LENGTH_FACTOR = 0.1
SEED_COUNT = 5


class Curve(NamedTuple):
    """A linear ramp to `final`, plus `bonus` until `bonus_end`. Times are full-scale episodes."""

    final: float
    ramp_end: float = 2000
    bonus: float = 0.0
    bonus_end: float = np.inf

    def build_scores(self, episode_count: int, offset: float) -> Scores:
        episodes = np.arange(1, episode_count + 1) / LENGTH_FACTOR
        values = self.final * np.minimum(episodes / self.ramp_end, 1) + offset
        values += self.bonus * (episodes <= self.bonus_end)
        return Scores(np.ones(episode_count, int), values, values, values, 1, episode_count)


STANDARD, SHOOTING = "standard RL", "shooting advice"
SKILLS, MACRO, MLN = "skills from BreakAway", "macro transfer", "MLN transfer"
DOWNFIELD = "skills from MoveDownfield + shooting advice"
KEEPAWAY = "skills from KeepAway + shooting advice"
UNADVISED, ADVISED = "no advice", "transfer advice"
UNADVISED_3V2, ADVISED_3V2 = "no advice, 3-on-2", "transfer advice, 3-on-2"
PRINTED_PENALTIES = "transfer advice, penalties as printed"

# For each condition: a curve that confirms the papers' claims, and one that refutes them.
# Smoothing extends a lead by up to 500 episodes past `bonus_end`.
DEFAULT_CURVES = Curve(0.5), Curve(0.9, 300)
CURVES = {
    "random play": (Curve(0.01, 1), Curve(0.2, 1)),
    SHOOTING: (Curve(0.5, bonus=0.05, bonus_end=1300), Curve(0.8, 300)),
    SKILLS: (Curve(0.5, bonus=0.1, bonus_end=1100), Curve(0.8, 300)),
    DOWNFIELD: (Curve(0.5, bonus=0.2, bonus_end=1300), Curve(0.7, 300)),
    KEEPAWAY: (Curve(0.5, bonus=0.2, bonus_end=2300), Curve(0.7, 300)),
    MACRO: (Curve(0.5, bonus=0.2, bonus_end=500), Curve(0.7, 300)),
    MLN: (Curve(0.5, bonus=0.2, bonus_end=500), Curve(0.5, 300)),
    UNADVISED: (Curve(0.5), Curve(0.5)),
    UNADVISED_3V2: (Curve(0.5), Curve(0.5)),
    ADVISED: (Curve(0.6, 3000), Curve(0.3, 1)),
    ADVISED_3V2: (Curve(0.6, 3000), Curve(0.3, 1)),
    PRINTED_PENALTIES: (Curve(0.6, 3000), Curve(0.3, 1)),
    "copied Q-values": (Curve(0.3), Curve(0.6)),
    "no tiles": (Curve(0.3), Curve(0.95, 300)),
    "KeepAway": (Curve(0.5, 500), Curve(0.5, 3000)),
    "KeepAway, no tiles": (Curve(0.3, 500), Curve(0.6, 3000)),
    "wrong advice": (Curve(0.48), Curve(0.7, 300)),
    "skills from MoveDownfield alone": (Curve(0.6), Curve(0.7, 300)),
}
SHOOTING_RULES = [
    "IF distBetween(a0, goalCenter) <= {} THEN PREFER shoot",
    "IF distBetween(a0, goalCenter) > {} THEN PREFER shoot",
]
# The start of each claim's statement, and the conditions that it reads, in order.
EXPECTED_CONDITIONS = {
    "Random play": ["random play"],
    "Standard RL levels off": [STANDARD],
    "It takes about 2,000": [STANDARD],
    "Shooting advice is ahead": [SHOOTING, STANDARD],
    "Skill transfer from 2-on-1": [SKILLS, STANDARD],
    "From MoveDownfield": [DOWNFIELD, STANDARD],
    "From KeepAway": [KEEPAWAY, STANDARD],
    "Implied: MoveDownfield": [DOWNFIELD, SHOOTING],
    "Implied: KeepAway": [KEEPAWAY, SHOOTING],
    "Macro transfer is ahead": [MACRO, STANDARD],
    "It starts higher": [MACRO, SKILLS, STANDARD],
    "MLN transfer is ahead": [MLN, STANDARD],
    "It is comparable": [MLN, MACRO],
    "Transfer advice earns": [ADVISED, UNADVISED],
    "It scores slightly less": [UNADVISED, ADVISED],
    "It scores more": [ADVISED, UNADVISED],
    "It levels off higher": [ADVISED, UNADVISED],
    "It does so with the penalties": [PRINTED_PENALTIES, UNADVISED],
    "In 3-on-2": [ADVISED_3V2, UNADVISED_3V2],
    "Transferred passing": [ADVISED],
    "The same in 3-on-2": [ADVISED_3V2],
    "Copied Q-values": [UNADVISED, "copied Q-values"],
    "Tiles help in BreakAway": [STANDARD, "no tiles"],
    "Tiles help in KeepAway": ["KeepAway", "KeepAway, no tiles"],
    "BreakAway is harder": [STANDARD, "KeepAway"],
    "Wrong advice": ["wrong advice", STANDARD],
    "Bin gaps": ["MLN, gap 0.05", MLN, "MLN, gap 0.2"],
    "The most similar example": [MLN, "MLN, bin mean"],
    "Skill transfer stands": ["skills from MoveDownfield alone", "macro from MoveDownfield"],
}


class RecordingDict(dict):
    """Records the distinct keys that are read, in order."""

    def __init__(self, items):
        super().__init__(items)
        self.accessed_keys = []

    def __getitem__(self, key):
        if key not in self.accessed_keys:
            self.accessed_keys.append(key)
        return super().__getitem__(key)


@pytest.fixture(autouse=True)
def _reduce_resampling(monkeypatch):
    monkeypatch.setattr(criteria, "_LEAD_RESAMPLE_COUNT", 10)


@pytest.fixture(scope="module")
def design() -> Design:
    return build_design(ReproductionScale(SEED_COUNT, LENGTH_FACTOR))


@pytest.fixture(scope="module")
def confirming_results(design, tmp_path_factory) -> Results:
    return build_synthetic_results(design, tmp_path_factory.mktemp("confirming"), curve_index=0)


def build_synthetic_results(design: Design, directory: Path, curve_index: int) -> Results:
    store = ResultStore(directory)
    for name, runs in design.conditions.items():
        curve = CURVES.get(name, DEFAULT_CURVES)[curve_index]
        for run, offset in zip(runs, np.linspace(-0.004, 0.004, SEED_COUNT), strict=True):
            if name == "KeepAway":  # Equal rise times would give no interval.
                curve = curve._replace(ramp_end=curve.ramp_end * 1.05)
            curve.build_scores(run.spec.budget.episodes, offset).save(store.get_artifact_path(run))
            if run.source and name in (ADVISED, ADVISED_3V2):
                path = store.get_artifact_path(run.source)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(SHOOTING_RULES[curve_index].format(round(20 + 250 * offset, 1)))
    return collect_results(design, store, {}, "")


def compute_verdicts(results: Results) -> dict[str, str]:
    table = build_claims_table(results, ReproductionScale(SEED_COUNT, LENGTH_FACTOR))
    return {statement: verdict for _, statement, _, _, verdict in table.rows}


def test_confirming_curves_reproduce_every_claim(confirming_results):
    expected = {claim.statement: "reproduced (rough)" for claim in CLAIMS}
    assert compute_verdicts(confirming_results) == expected


def test_refuting_curves_reproduce_no_claim(design, tmp_path):
    expected = {claim.statement: "not reproduced (rough)" for claim in CLAIMS}
    assert compute_verdicts(build_synthetic_results(design, tmp_path, curve_index=1)) == expected


def test_each_claim_reads_the_conditions_that_it_names(confirming_results: Results):
    for claim, (prefix, expected) in zip(CLAIMS, EXPECTED_CONDITIONS.items(), strict=True):
        runs = RecordingDict(confirming_results.runs)
        results = replace(confirming_results, runs=runs)
        claim.check(ClaimEvaluator(results, claim.figure, LENGTH_FACTOR))
        assert claim.statement.startswith(prefix)
        assert runs.accessed_keys == expected, claim.statement


def test_failed_condition_leaves_only_its_claims_unmeasured(confirming_results: Results):
    results = replace(confirming_results, runs={**confirming_results.runs, MACRO: []})
    expected = [
        "not measured (rough)" if MACRO in names else "reproduced (rough)"
        for names in EXPECTED_CONDITIONS.values()
    ]
    assert list(compute_verdicts(results).values()) == expected


def test_shared_conditions_are_identical_in_every_file(monkeypatch):
    file_designs: list[Design] = []

    def record_design(path, **options):
        file_designs.append(read_design(path, **options))
        return file_designs[-1]

    monkeypatch.setattr(reproduction, "read_design", record_design)
    merged = build_design(FULL).conditions
    assert len(file_designs) == len(list(EXPERIMENTS_DIRECTORY.glob("*.toml")))
    for file_design in file_designs:
        for name, runs in file_design.conditions.items():
            assert [run.directory for run in runs] == [run.directory for run in merged[name]], name


def test_shooting_advice_equals_the_example_file():
    example = Path(__file__).parents[2] / "examples/breakaway-shoot.advice"
    assert (EXPERIMENTS_DIRECTORY / "shoot.advice").read_text() == example.read_text()


def test_user_claims_table_is_refused_before_any_run(design, tmp_path, monkeypatch):
    monkeypatch.setattr(reproduction, "build_design", lambda scale: design)
    use_inline_executor(monkeypatch)
    (tmp_path / "claims.csv").write_text("user data")
    with pytest.raises(CoachableError, match=r"claims\.csv"):
        reproduce(tmp_path)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_small_reproduction_runs_every_experiment_and_reports_every_claim(tmp_path, monkeypatch):
    # ReproductionScale does not scale rule induction, which would take half of this test's time.
    experiments_directory = shutil.copytree(EXPERIMENTS_DIRECTORY, tmp_path / "experiments")
    for path in experiments_directory.glob("*.toml"):
        pattern = r'method = "(skill|macro|mln)", options = \{'
        text = re.sub(pattern, r"\g<0> steps = 6000, clauses = 60_000,", path.read_text("utf-8"))
        path.write_text(text, "utf-8")
    monkeypatch.setattr(reproduction, "EXPERIMENTS_DIRECTORY", experiments_directory)
    results = reproduce(tmp_path, ReproductionScale(max_seeds=1, length_factor=0.02), jobs=1)
    assert not results.failures
    with (tmp_path / "claims.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["The paper's claim"] for row in rows] == [claim.statement for claim in CLAIMS]
    for row in rows:
        # One seed gives no interval, so only a `near` criterion can be fully met.
        expected = ["partly (rough)", "not reproduced (rough)"]
        if row["Test"].startswith("near"):
            expected.append("reproduced (rough)")
        assert row["Verdict"] in expected, row
    assert "These verdicts are rough" in results.report_path.read_text(encoding="utf-8")
