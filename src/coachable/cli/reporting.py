"""Console output of the commands that run experiments."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path

import typer
lazy from rich import progress

lazy from coachable.cli import console
lazy from coachable.experiments.results import Results
lazy from coachable.experiments.runner import Progress, ProgressCallback

_EXIT_RUNS_FAILED = 1
_MAX_VISIBLE_BARS = 12


@contextlib.contextmanager
def show_progress(out: Path) -> Iterator[ProgressCallback]:
    """Show a progress bar per condition and, on Ctrl-C, how to resume."""
    label = progress.TextColumn("{task.description}", markup=False)
    counts = progress.BarColumn(), progress.MofNCompleteColumn(), "runs"
    display = progress.Progress(
        label, *counts, progress.TimeElapsedColumn(), console=console.notes, redirect_stdout=False
    )
    bars: dict[str, progress.TaskID] = {}

    def update_bar(update: Progress) -> None:
        name, completed, total = update
        if name not in bars:
            bars[name] = display.add_task(name, total=total)
        is_visible = len(bars) <= _MAX_VISIBLE_BARS or 0 < completed < total
        display.update(bars[name], completed=completed, visible=is_visible)

    try:
        with display:
            yield update_bar
    except KeyboardInterrupt:
        console.notes.print(f"Stopped. Finished runs are in {out}; repeat the command to resume.")
        raise


def print_results(results: Results) -> None:
    """Print the verdicts and the report's path. Exit with status 1 if any run failed."""
    if overview := results.overview:
        console.print_table(overview.headings, overview.rows)
        console.results.print("", *overview.notes, "", sep="\n")
    for figure in () if overview else results.findings.values():
        if figure.title:
            console.results.print(figure.title, style="bold underline")
        for verdict in figure.verdicts:
            console.results.print(verdict.headline, style="bold")
            console.results.print(verdict.details, end="\n\n")
        for warning in figure.warnings:
            console.results.print(warning, end="\n\n")
    console.results.print(f"Report: {results.report_path}")
    if results.failures:
        raise typer.Exit(_EXIT_RUNS_FAILED)


def format_command(context: typer.Context) -> str:
    """Return the current command line, quoted for a shell."""
    tokens = ["coachable", str(context.info_name)]
    for parameter in context.command.params:
        argument = context.params.get(parameter.name or "")
        if argument != parameter.default:
            flag = parameter.opts[:1] if parameter.param_type_name == "option" else []
            for value in argument if isinstance(argument, list | tuple) else [argument]:
                tokens += flag if value is True else [*flag, str(value)]
    return shlex.join(tokens)
