"""`coachable export`."""

from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
lazy from coachable.cli.console import results
lazy from coachable.exports import api


def export(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A run, or an advice file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="An .onnx file or, for advice, a .py.")],
    task: Annotated[
        str | None, typer.Option("--task", metavar="TASK", help="That of the advice.")
    ] = None,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a policy that runs without coachable."""
    options.allow_local_modules(task)
    values = options.parse_key_values(task_options)
    api.export(source, out, task, schema=schema, task_options=values, overwrite=overwrite)
    results.print(f"Saved in {out}")
