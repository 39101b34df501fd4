"""`coachable tasks` and `coachable check`: inspecting a task and advice before training."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from coachable.cli import options
lazy from coachable.cli.console import print_table, results
lazy from coachable.knowledge.reading import read_knowledge
lazy from coachable.rules import checks
lazy from coachable.rules.guide import Guide
lazy from coachable.rules.rule import abbreviate_rule
lazy from coachable.runs.checking import sample_states
lazy from coachable.runs.registry import list_built_in_tasks


def tasks(
    task: Annotated[str | None, typer.Argument(metavar="[TASK]", help="One to describe.")] = None,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
) -> None:
    """List the tasks, or one task's features, ranges, types and actions."""
    if task is None:
        print_table(("task", "about"), list_built_in_tasks().items())
        results.print("\nMvN is the size of the teams, as in breakaway-3v2.")
        results.print("Any Gymnasium id is a task too, module:Id included.")
        return
    names = options.load_task(task, schema, task_options).schema
    features = zip(names.features, names.low, names.high, names.categorical, strict=True)
    print_table(("feature", "also", "range"), _format_ranges("obs", features))
    results.print()
    if vector := names.vector:
        dimensions = zip(names.actions, vector.low, vector.high, strict=True)
        rows = [(*x, vector.is_categorical) for x in dimensions]
        print_table(("action dimension", "also", "range"), _format_ranges("action", rows))
    else:
        actions = enumerate(names.actions, start=names.first_action)
        print_table(("action", "also"), [(name, str(number)) for number, name in actions])
    if names.types:
        results.print()
        print_table(
            ("type", "objects"),
            [(name, ", ".join(objects)) for name, objects in names.types.items()],
        )


def _format_ranges(array: str, rows: Iterable[tuple[Any, ...]]) -> list[tuple[str, ...]]:
    return [
        (
            name,
            f"{array}[{index}]",
            f"{low:.4g} to {high:.4g}" + " (categorical)" * bool(is_categorical),
        )
        for index, (name, low, high, is_categorical) in enumerate(rows)
    ]


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An advice or knowledge file.")],
    task: options.TaskOption,
    seed: options.Seed = 0,
    schema: options.SchemaFile = None,
    task_options: options.TaskOptions = None,
) -> None:
    """Check a file against a task, and show how often each rule fires."""
    knowledge = read_knowledge(file)
    loaded_task = options.load_task(task, schema, task_options, seed)
    bound_knowledge = knowledge.bind(loaded_task.schema)
    guide = Guide(loaded_task.schema, bound_knowledge.advice)
    sample = sample_states(loaded_task, guide, seed, bound_knowledge.demonstrator)
    states = sample.states
    results.print(f"{file} fits {task}. In {len(states):,} states of random and advised episodes:")
    if not guide:
        rates = knowledge.compute_firing_rates(loaded_task.schema, states)
        print_table(("fires", "part"), [(f"{rate:.1%}", text) for text, rate in rates])
        if not rates:
            results.print("It holds no rules.")
        return
    report = checks.check_advice(guide, states, sample.masks)
    print_table(
        ("fires", "line", "rule"),
        [
            (f"{rate:.1%}", rule.location.rpartition(":")[2], abbreviate_rule(rule.text))
            for rule, rate in report.firing_rates
        ],
    )
    results.print(f"Some rule fires in {report.coverage:.1%} of them.")
    for finding in report.diagnostics:
        results.print(f"warning: {finding}", style="yellow")
    if report.has_more_contradictions:
        results.print("There are more contradictions than these.", style="yellow")
