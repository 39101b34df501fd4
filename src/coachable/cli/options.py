"""The arguments that several commands share."""

import ast
import contextlib
import json
import pkgutil
import sys
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from coachable.errors import CoachableError
lazy from coachable.runs.advice_inputs import AdviceFunction
lazy from coachable.runs.agent import Agent
lazy from coachable.runs.task import Task

_TASK_HELP = "Such as breakaway-3v2, CartPole-v1, module:Id or module:Class. See `coachable tasks`."

TaskArgument = Annotated[str, typer.Argument(metavar="TASK", help=_TASK_HELP)]
TaskOption = Annotated[str, typer.Option("--task", metavar="TASK", help=_TASK_HELP)]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]
RunTask = Annotated[
    str | None,
    typer.Option("--task", metavar="TASK", help="The run's task, if it was a module:Id or an Env."),
]
SchemaFile = Annotated[
    Path | None,
    typer.Option("--schema", metavar="FILE", help="Names for the task's features and actions."),
]
TaskOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An argument of the task's environment."),
]
Server = Annotated[
    str | None,
    typer.Option("--server", metavar="HOST:PORT", help="Play on an rcssserver that you started."),
]
AdviceFiles = Annotated[
    list[Path] | None, typer.Option("--advice", metavar="FILE", help="An advice file; repeatable.")
]
Functions = Annotated[
    list[str] | None,
    typer.Option(
        "--function", metavar="MODULE:NAME", help="A Python function as advice; repeatable."
    ),
]
LearnerName = Annotated[
    str | None,
    typer.Option("--learner", metavar="NAME", help="default, svr-2005, svr-2008, ppo or dqn."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting of the learner; repeatable."),
]
Episodes = Annotated[
    int | None, typer.Option("--episodes", metavar="N", min=1, help="Learn for N episodes.")
]
Steps = Annotated[
    int | None, typer.Option("--steps", metavar="N", min=1, help="Learn for N steps.")
]
Seed = Annotated[int, typer.Option("--seed", metavar="S", min=0, help="Seeds the episodes.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output file that you wrote or edited.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


resources = contextlib.ExitStack()
"""Closed when the command ends."""


def parse_key_values(pairs: list[str] | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise CoachableError(f"expected KEY=VALUE, got '{pair}'")
        values[key] = _parse_value(key, text)
    return values


def _parse_value(key: str, text: str) -> Any:
    """Read a TOML value, JSON or a Python literal. Any other single word is text."""
    literal = text.lower() if text.lower() in ("true", "false") else text
    with contextlib.suppress(ValueError, RecursionError):
        return tomllib.loads(f"value = {literal}")["value"]
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    if text != "None" and not text.startswith(("[", "{", "(")):
        return text
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        raise CoachableError(
            f"{key}: expected JSON, TOML or a Python literal, got {text}. "
            "If the shell removed its quotes, put the whole argument in single quotes"
        ) from None


def allow_local_modules(task: str | None) -> None:
    """Search the current directory for a `module:Id` that the user typed, like `python -m`."""
    if task and ":" in task:
        sys.path.append(str(Path.cwd()))


def load_task(
    name: str, schema: Path | None = None, options: list[str] | None = None, seed: int = 0
) -> Task:
    allow_local_modules(name)
    return resources.enter_context(Task.create(name, schema, parse_key_values(options), seed))


def import_functions(names: list[str] | None) -> list[AdviceFunction]:
    functions = []
    for name in names or ():
        allow_local_modules(name)
        try:
            functions.append(pkgutil.resolve_name(name))
        except (AttributeError, ImportError, ValueError) as error:
            raise CoachableError(f"cannot import '{name}' as MODULE:NAME: {error}") from error
        if not callable(functions[-1]):
            raise CoachableError(f"'{name}' is not a function")
    return functions


def load_run(
    run: Path, task: str | None, functions: list[str] | None, options: list[str] | None = None
) -> Agent:
    allow_local_modules(task)
    agent = Agent.load(
        run, task, import_functions(functions), task_options=parse_key_values(options)
    )
    return resources.enter_context(agent)
