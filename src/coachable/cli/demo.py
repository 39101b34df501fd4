"""`coachable demo`."""

import os
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
from coachable.cli.reporting import format_command, print_results, show_progress
lazy from coachable.cli import console
lazy from coachable.experiments.design import read_design
lazy from coachable.experiments.results import Results
lazy from coachable.experiments.runner import run_experiment
lazy from coachable.experiments.store import ResultStore
lazy from coachable.rules.syntax import Advice

EXPERIMENT_FILE = Path(__file__).parents[1] / "experiments" / "demo" / "demo.toml"
_PLAN_CONDITION = "the plan"
_OutOption = Annotated[Path, typer.Option(metavar="DIR", help="Directory for runs and report.")]


def demo(
    context: typer.Context, out: _OutOption = Path("demo"), overwrite: options.Overwrite = False
) -> None:
    """Learn BreakAway with and without advice, then show the curves and the refined plan."""
    design = read_design(EXPERIMENT_FILE)
    console.notes.print(design.title, style="bold")
    console.notes.print(design.about, end="\n\n")
    with show_progress(out) as on_progress:
        results = run_experiment(
            design,
            out,
            overwrite=overwrite,
            command=format_command(context),
            on_progress=on_progress,
        )
    console.notes.print()
    print_results(results)
    for label, name in (("Curves", "curves.png"), ("Replay", "replay.gif")):
        if (out / name).exists():
            console.results.print(f"{label}: {out / name}")
    _print_refined_plan(results)
    if _has_desktop():
        webbrowser.open(results.report_path.resolve().as_uri())


def _print_refined_plan(results: Results) -> None:
    run = results.find_median_run(_PLAN_CONDITION)
    if refinement := ResultStore(results.directory).load_refinement(run):
        (plan,) = (advice.text for advice in run.spec.advice if isinstance(advice, Advice))
        # A game's return is 1 for a goal, and 0 otherwise.
        for title, text, rate in (
            ("The plan", plan, refinement.advice_return),
            ("The refined plan", refinement.text, refinement.mean_return),
        ):
            console.results.print(f"\n{title} scores in {rate:.0%} of games:", style="bold")
            console.results.print(text.rstrip())


def _has_desktop() -> bool:
    # Without a desktop, `webbrowser` would start a text browser that takes over the terminal.
    if not sys.stdout.isatty():
        return False
    if sys.platform in ("darwin", "win32"):
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
