"""`reproduce`: every experiment of both papers, as one report with a verdict on each claim."""

import os
from pathlib import Path
from typing import NamedTuple

from coachable.experiments.design import Design, read_design
from coachable.experiments.results import Overview, Results
from coachable.experiments.runner import ProgressCallback, run_experiment
from coachable.papers.claims import CLAIMS
from coachable.papers.criteria import CRITERION_DESCRIPTIONS, ClaimStatus
from coachable.papers.evaluation import ClaimEvaluator, NoRunsError

EXPERIMENTS_DIRECTORY = Path(__file__).with_name("experiments")
_FILE_NAMES = ("2008.toml", "2005.toml", "side-claims.toml")
_TITLE = "Advice taking and transfer: both papers, claim by claim"


class ReproductionScale(NamedTuple):
    max_seeds: int | None = None
    length_factor: float = 1.0
    """Scales target runs. Source runs keep their length, since a weak source is of no use."""


FULL, QUICK = ReproductionScale(), ReproductionScale(max_seeds=3, length_factor=0.25)


def reproduce(
    out: str | os.PathLike[str],
    scale: ReproductionScale = FULL,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    command: str = "",
    on_progress: ProgressCallback | None = None,
) -> Results:
    """Execute the runs that are missing from `out`, and write `out/report.html`."""
    return run_experiment(
        build_design(scale),
        out,
        jobs=jobs,
        cluster=cluster,
        overwrite=overwrite,
        command=command,
        on_progress=on_progress,
        build_overview=lambda results: build_claims_table(results, scale),
        overview_files=["claims.csv"],
    )


def build_design(scale: ReproductionScale) -> Design:
    """Merge the experiment files. A condition that occurs in two of them is identical in both."""
    designs = [
        read_design(
            path, seeds=scale.max_seeds, scale=scale.length_factor, keep_source_budgets=True
        )
        for path in map(EXPERIMENTS_DIRECTORY.joinpath, _FILE_NAMES)
    ]
    conditions = {name: runs for design in designs for name, runs in design.conditions.items()}
    figures = {title: figure for design in designs for title, figure in design.figures.items()}
    return Design(_TITLE, conditions, figures, text="\n".join(design.text for design in designs))


def build_claims_table(results: Results, scale: ReproductionScale) -> Overview:
    notes = [f"{name}: {description}" for name, description in CRITERION_DESCRIPTIONS.items()]
    notes.append("Brackets hold 95% intervals. A difference between goal rates is in points.")
    rows, suffix = [], "" if scale == FULL else " (rough)"
    if scale != FULL:
        notes.insert(0, "These verdicts are rough: runs are fewer and shorter than the papers'.")
    for figure, statement, check in CLAIMS:
        try:
            text, criterion, status = check(ClaimEvaluator(results, figure, scale.length_factor))
        except NoRunsError as error:
            text, criterion, status = f"every run of {error} failed", "", ClaimStatus.NOT_MEASURED
        rows.append((figure, statement, text, criterion, status.value + suffix))
    headings = ("Figure", "The paper's claim", "Ours", "Test", "Verdict")
    return Overview("Claims", headings, rows, notes)
