"""`coachable evaluate` and `coachable watch`: running a policy without learning."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from coachable.cli import options
from coachable.errors import CoachableError
lazy from coachable.cli.console import print_table, results, show_progress_bar
lazy from coachable.knowledge.logs.writer import LogWriter
lazy from coachable.runs import evaluation
lazy from coachable.runs.checking import build_file_policy
lazy from coachable.runs.rendering import render_episode
lazy from coachable.storage.outputs import OutputDirectory, write_output


def evaluate(
    task: options.TaskArgument,
    run: Annotated[
        Path | None, typer.Option("--run", metavar="RUN", help="Use this run's greedy policy.")
    ] = None,
    advice: options.AdviceFiles = None,
    functions: options.Functions = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="random; in KeepAway also hold, hand-coded.")
    ] = None,
    episodes: Annotated[int, typer.Option(metavar="N", min=1, help="How many to run.")] = 100,
    seed: options.Seed = 0,
    max_steps: Annotated[
        int, typer.Option(metavar="N", min=1, help="Truncate an episode after N steps.")
    ] = 10_000,
    record: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Write the steps, for --experience.")
    ] = None,
    overwrite: options.Overwrite = False,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
    server: options.Server = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure a run, a named policy or a set of rules, without learning.

    With --advice it acts at random where no rule applies.
    """
    if sum(map(bool, (run, advice, policy))) != 1:
        raise CoachableError("give one of --run, --advice and --policy")
    if functions and not run:
        raise CoachableError("--function goes with --run")
    evaluated_policy: evaluation.Policy
    if run:
        agent = options.load_run(run, task, functions, task_options)
        loaded_task, evaluated_policy = agent.task, agent.policy
    else:
        loaded_task = options.load_task(task, schema, task_options, seed)
        if policy:
            evaluated_policy = evaluation.build_named_policy(policy.lower(), loaded_task, seed)
        else:
            evaluated_policy = build_file_policy(advice or [], loaded_task.schema, seed)
    writer = LogWriter(loaded_task.schema)
    if record:
        OutputDirectory(record.parent).claim_files({record.name: None}, overwrite=overwrite)
    with (
        loaded_task.connect_server(server) as connected_task,
        show_progress_bar(task) as report_progress,
    ):
        summary = evaluation.evaluate_policy(
            connected_task,
            evaluated_policy,
            episodes,
            seed,
            max_steps=max_steps,
            on_episode=lambda count: report_progress(count / episodes, f"{count:,} episodes"),
            on_step=writer.add if record else lambda transition: None,
        ).summarize()
    if record:
        write_output(record, writer.serialize(), overwrite=overwrite)
    if as_json:
        print(json.dumps(summary))
    else:
        rows = [(key.replace("_", " "), _format_value(value)) for key, value in summary.items()]
        print_table(("measure", "value"), rows)


def watch(
    run: options.RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.gif", help="The replay to write.")],
    task: options.RunTask = None,
    functions: options.Functions = None,
    seed: options.Seed = 0,
    first: Annotated[
        bool, typer.Option("--first", help="Render the first episode, not the first success.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Render an episode of a run's policy as a GIF."""
    if out.suffix.lower() != ".gif":
        raise CoachableError(f"--out must end in .gif, got {out}")
    agent = options.load_run(run, task, functions)
    replay = render_episode(agent.task, agent.policy, seed, prefer_win=not first)
    write_output(out, replay.gif, overwrite=overwrite)
    results.print(f"{replay.caption}. Saved in {out}")


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{outcome} {count:,}" for outcome, count in value.items())
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
