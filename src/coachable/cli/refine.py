"""`coachable refine`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
lazy from coachable.cli.console import print_table, results
lazy from coachable.refinement import api
lazy from coachable.storage.outputs import OutputDirectory, write_output


def refine(
    run: options.RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.advice", help="The rules to write.")],
    task: options.RunTask = None,
    functions: options.Functions = None,
    rules: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="At most N rules; by default 8.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Spend about N steps at most.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a run's policy as a few rules, starting from its advice."""
    # A file that must not be replaced fails before the search, not after it.
    OutputDirectory(out.parent).claim_files({out.name: None}, overwrite=overwrite)
    result = api.refine(options.load_run(run, task, functions), rules, steps=steps, seed=seed)
    write_output(out, result.text.encode(), overwrite=overwrite)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    results.print(f"{result.diff or 'No change earned more than the advice.'}\n")
    rows = [
        ("your advice", result.advice_return, result.advice_return_interval),
        ("refined rules", result.mean_return, result.mean_return_interval),
        ("agent", result.agent_return, result.agent_return_interval),
    ]
    print_table(
        ("policy", "return", "95% interval"),
        [
            (name, f"{mean:.4g}", "{:.4g} to {:.4g}".format(*ends))
            for name, mean, ends in rows
            if ends
        ],
    )
    results.print(
        f"{result.episodes:,} new episodes each, {result.steps:,} steps in all. Saved in {out}"
    )
