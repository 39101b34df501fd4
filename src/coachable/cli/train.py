"""`coachable train`."""

import math
import statistics
from pathlib import Path
from typing import Annotated

import typer

from coachable.cli import options
from coachable.errors import CoachableError
lazy from coachable.cli.console import notes, results, show_progress_bar
lazy from coachable.envs.episode_log import EpisodeLog
lazy from coachable.runs import training
lazy from coachable.runs.directory import RunDirectory
lazy from coachable.runs.resume import TrainingRequest

_DEFAULT_EPISODES = 1000
_RECENT_EPISODES = 100


def train(
    task: options.TaskArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run directory to write.")],
    advice: options.AdviceFiles = None,
    functions: options.Functions = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Knowledge from `transfer`.")
    ] = None,
    experience: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Logged steps to learn from first.")
    ] = None,
    learner: options.LearnerName = None,
    episodes: options.Episodes = None,
    steps: options.Steps = None,
    seed: Annotated[
        int | None, typer.Option(metavar="S", min=0, help="The same seed gives the same run.")
    ] = None,
    settings: options.Settings = None,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
    server: options.Server = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue from RUN's last checkpoint, up to N in all.")
    ] = False,
    change_advice: Annotated[
        bool,
        typer.Option("--change-advice", help="With --resume: continue with only this --advice."),
    ] = False,
    change_settings: Annotated[
        bool,
        typer.Option("--change-settings", help="With --resume: apply this --set and --option."),
    ] = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Log returns, losses and each rule's trust.")
    ] = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace the run or, with --resume, its edited files."),
    ] = False,
) -> None:
    """Learn a task, with or without advice.

    Without --episodes or --steps it runs 1,000 episodes, and without --seed its seed is 0.
    """
    if episodes and steps:
        raise CoachableError("give --episodes or --steps, not both")
    options.allow_local_modules(task)
    request = TrainingRequest(
        task,
        options.parse_key_values(task_options),
        schema,
        advice or [],
        options.import_functions(functions),
        start_from,
        learner,
        options.parse_key_values(settings),
        seed,
        experience,
    )
    budget = training.Budget(episodes, steps)
    directory = RunDirectory(out)
    # Bad arguments fail here, before the directory is created.
    agent = None
    if not (resume and directory.has_run):
        agent = request.create_agent()
        options.resources.enter_context(agent.task)
    with directory.lock():
        if agent is None:
            if experience:
                notes.print(f"warning: {experience} is not read, since the run has started.")
            with directory.open_snapshot() as snapshot:
                agent = request.resume_agent(
                    snapshot, change_advice=change_advice, change_settings=change_settings
                )
                options.resources.enter_context(agent.task)
                budget = budget if any(budget) else training.Budget.from_snapshot(snapshot)
        else:
            if not overwrite:
                remedy = (
                    "continue with --resume, or" if directory.has_run else "it has no model, so"
                )
                directory.require_no_run(f"{remedy} replace it with --overwrite")
            if resume:
                notes.print(f"warning: {out} holds no run to resume, so a new one starts.")
        directory.claim_files(agent.snapshot(), overwrite=overwrite)
        budget = budget if any(budget) else training.Budget(_DEFAULT_EPISODES)
        with agent.task.connect_server(server) as connected_task:
            agent.task = connected_task
            try:
                with show_progress_bar(task) as report_progress:
                    training.train_with_checkpoints(
                        agent,
                        budget,
                        directory,
                        lambda: report_progress(
                            budget.get_fraction_used(agent), _format_status(agent.episode_log)
                        ),
                        tensorboard,
                    )
            except KeyboardInterrupt, ConnectionError:
                notes.print(f"Stopped. Add --resume to continue from the checkpoint in {out}.")
                raise
    results.print(f"{_format_status(agent.episode_log)}. Saved in {out}")
    if policy_status := str(agent.policy_status):
        results.print(policy_status)


def _format_status(log: EpisodeLog) -> str:
    status = f"{log.finished_count:,} episodes, {log.total_steps:,} steps"
    returns, successes = (
        [value for value in column[-_RECENT_EPISODES:] if not math.isnan(value)]
        for column in (log.returns, log.successes)
    )
    if successes:
        return f"{status}; won {sum(successes) / len(returns):.0%} of the last {len(returns)}"
    if returns:
        return f"{status}; mean return {statistics.fmean(returns):.4g} in the last {len(returns)}"
    return status
