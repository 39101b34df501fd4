"""`coachable compare`, `coachable experiment` and `coachable reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
from coachable.cli.reporting import format_command, print_results, show_progress
lazy from coachable.experiments import api
lazy from coachable.experiments.design import read_design
lazy from coachable.experiments.executors import prestart_workers
lazy from coachable.experiments.runner import run_experiment
lazy from coachable.papers import reproduction

_OutOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Directory for runs and report; reused.")
]
_JobsOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Worker processes; by default one per core.")
]
_ClusterOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]


def compare(
    context: typer.Context,
    task: options.TaskArgument,
    out: _OutOption,
    advice: options.AdviceFiles = None,
    functions: options.Functions = None,
    start_from: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="FILE", help="Knowledge from `transfer`; repeatable."),
    ] = None,
    learner: options.LearnerName = None,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="Runs of each condition.")] = 10,
    first_seed: Annotated[int, typer.Option(metavar="S", min=0, help="The first run's seed.")] = 0,
    episodes: options.Episodes = None,
    steps: options.Steps = None,
    settings: options.Settings = None,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
    measure: Annotated[
        str | None, typer.Option(metavar="NAME", help="success, return, or reward (per step).")
    ] = None,
    window: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Smooth over N episodes, or steps.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="X", help="The score for time-to-threshold.")
    ] = None,
    jobs: _JobsOption = None,
    cluster: _ClusterOption = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Compare each advice file, function or knowledge file with plain learning, over several seeds.

    Writes DIR/report.html. Without --episodes or --steps each run lasts 1,000 episodes.
    """
    options.allow_local_modules(task)
    conditions = [*(advice or ()), *options.import_functions(functions)]
    with prestart_workers(jobs, cluster, min_run_count=seeds), show_progress(out) as on_progress:
        results = api.compare(
            task,
            conditions,
            start_from,
            learner,
            out=out,
            seeds=seeds,
            first_seed=first_seed,
            episodes=episodes,
            steps=steps,
            settings=options.parse_key_values(settings),
            schema=schema,
            task_options=options.parse_key_values(task_options),
            measure=measure,
            window=window,
            threshold=threshold,
            jobs=jobs,
            cluster=cluster,
            overwrite=overwrite,
            command=format_command(context),
            on_progress=on_progress,
        )
    print_results(results)


def experiment(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="An experiment file.")],
    out: _OutOption,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="At most N runs of each condition.")
    ] = None,
    scale: Annotated[
        float, typer.Option(metavar="X", help="Multiply budgets and windows, for a quick trial.")
    ] = 1.0,
    jobs: _JobsOption = None,
    cluster: _ClusterOption = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a file's conditions, source runs and transfers, and write DIR/report.html."""
    command = format_command(context)
    design = read_design(file, seeds=seeds, scale=scale, on_task=options.allow_local_modules)
    with show_progress(out) as on_progress:
        results = run_experiment(
            design,
            out,
            jobs=jobs,
            cluster=cluster,
            overwrite=overwrite,
            command=command,
            on_progress=on_progress,
        )
    print_results(results)


def reproduce(
    context: typer.Context,
    out: _OutOption,
    quick: Annotated[
        bool, typer.Option("--quick", help="Fewer and shorter runs, for rough verdicts.")
    ] = False,
    jobs: _JobsOption = None,
    cluster: _ClusterOption = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Run both papers' experiments, test each claim, and write DIR/report.html."""
    command = format_command(context)
    scale = reproduction.QUICK if quick else reproduction.FULL
    with show_progress(out) as on_progress:
        results = reproduction.reproduce(
            out,
            scale,
            jobs=jobs,
            cluster=cluster,
            overwrite=overwrite,
            command=command,
            on_progress=on_progress,
        )
    print_results(results)
