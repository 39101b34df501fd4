"""The public entry points: `compare` and `experiment`."""

import inspect
import itertools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coachable.envs.contract import Env
from coachable.experiments.config import MetricOptions, RunConfig
from coachable.experiments.design import DEFAULT_BUDGET, Design, FigureSpec, build_runs, read_design
from coachable.experiments.jobs import RunJob
from coachable.experiments.results import Results
from coachable.experiments.runner import ProgressCallback, run_experiment
from coachable.experiments.specs import RULES_POLICY, RunSpec, TaskSpec
from coachable.knowledge.base import Knowledge
from coachable.knowledge.reading import read_knowledge
from coachable.learning.registry import LearnerSpec
from coachable.rules.syntax import Advice
from coachable.runs.advice_inputs import AdviceLike, parse_advice_inputs
from coachable.runs.agent import PathLike
from coachable.runs.naming import SchemaLike
from coachable.runs.training import Budget
from coachable.storage.config import validate_config

_BASELINE = "plain learning"

type _StartFrom = Knowledge | PathLike


def compare(
    task: str | Callable[[], Env],
    advice: AdviceLike | Mapping[str, AdviceLike] = None,
    start_from: _StartFrom | Sequence[_StartFrom] | Mapping[str, _StartFrom] | None = None,
    learner: str | None = None,
    *,
    out: PathLike,
    seeds: int = 10,
    first_seed: int = 0,
    episodes: int | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    schema: SchemaLike | None = None,
    task_options: Mapping[str, Any] | None = None,
    measure: str | None = None,
    window: int | None = None,
    threshold: float | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    command: str | None = None,
    on_progress: ProgressCallback | None = None,
) -> Results:
    """Compare each advice or knowledge input with plain learning, and write `out/report.html`.

    It judges each run's final policy, and its training. Advice is also evaluated as a fixed
    policy. Runs that `out` already contains are reused.

    Args:
        task: A TASK name, or a function that makes an `Env`.
        advice: As for `Agent`, but each entry of a list is a condition. A dict names them.
        start_from: Knowledge objects or files, likewise.
        seeds: The number of runs per condition, with seeds from `first_seed`.
        episodes: The budget of a run, or else `steps`. The default is 1,000 episodes.
        measure: `"success"`, `"return"`, or `"reward"` per step; by default the first that applies.
        window: The width of the trailing mean, in the unit of the budget.
        threshold: The score for time-to-threshold; by default, plain learning's final level.
        jobs: The number of local worker processes; by default, one per core.
        cluster: The address of a Dask scheduler, whose workers execute the runs instead.
        overwrite: Needed to replace a file in `out` that the user wrote or edited.
        command: Shown in the report instead of this call.
    """
    command = command or _format_call(compare, locals())
    run_keys = {"seeds": seeds, "first_seed": first_seed, "episodes": episodes, "steps": steps}
    metric_keys = {"measure": measure, "window": window, "threshold": threshold}
    config = validate_config(RunConfig, run_keys, where="")
    options = validate_config(MetricOptions, metric_keys, where="")
    budget = Budget(config.episodes, config.steps) if episodes or steps else DEFAULT_BUDGET
    task_spec = TaskSpec.from_task(task, schema, task_options)
    baseline = RunSpec(
        task_spec, budget, LearnerSpec.from_name(learner, settings), is_evaluated=True
    )
    conditions: dict[str, list[RunJob]] = {}
    for name, spec in _build_conditions(baseline, advice, start_from):
        candidates = itertools.chain([name], (f"{name} ({index})" for index in itertools.count(2)))
        unique_name = next(candidate for candidate in candidates if candidate not in conditions)
        conditions[unique_name] = build_runs(spec, range(first_seed, first_seed + seeds))
    figures = {"": FigureSpec(list(conditions), _BASELINE, options)}
    design = Design(task_spec.label, conditions, figures)
    return run_experiment(
        design,
        out,
        jobs=jobs,
        cluster=cluster,
        overwrite=overwrite,
        command=command,
        on_progress=on_progress,
    )


def experiment(
    file: PathLike,
    *,
    out: PathLike,
    seeds: int | None = None,
    scale: float = 1.0,
    jobs: int | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    on_progress: ProgressCallback | None = None,
) -> Results:
    """Run an experiment file, and write `out/report.html`. Other arguments are as in `compare`.

    Args:
        seeds: The maximum number of runs of each condition and source, for a quick trial.
        scale: Multiplies every budget and window.
    """
    command = _format_call(experiment, locals())
    design = read_design(Path(file), seeds=seeds, scale=scale)
    return run_experiment(
        design,
        out,
        jobs=jobs,
        cluster=cluster,
        overwrite=overwrite,
        command=command,
        on_progress=on_progress,
    )


def _build_conditions(base: RunSpec, advice: Any, start_from: Any) -> Iterator[tuple[str, RunSpec]]:
    yield _BASELINE, base
    for name, value in _name_inputs(advice, "advice"):
        advised = replace(base, advice=tuple(parse_advice_inputs(value)))
        yield name, advised
        yield f"{name}, merely followed", replace(advised, policy=RULES_POLICY)
    for name, value in _name_inputs(start_from, "knowledge"):
        knowledge = value if isinstance(value, Knowledge) else read_knowledge(Path(value))
        yield name, replace(base, knowledge=knowledge.text)


def _name_inputs(inputs: Any, default_name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(inputs, Mapping):
        yield from ((str(name), value) for name, value in inputs.items())
        return
    values = inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]
    file_names = [Path(value).name for value in values if isinstance(value, str | os.PathLike)]
    has_duplicates = len(set(file_names)) < len(file_names)
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield os.fspath(value) if has_duplicates else Path(value).name, value
        else:
            yield str(getattr(value, "__name__", default_name)), value


def _format_call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    keywords = [
        f"{name}={_format_value(arguments[name])}"
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "on_progress" and arguments[name] is not parameter.default
    ]
    return f"coachable.{function.__name__}({', '.join(keywords)})"


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_format_value(value[key])}' for key in value)}}}"
    if isinstance(value, Advice):
        return f"coachable.parse_advice({value.text!r})"
    if isinstance(value, str | os.PathLike):
        return repr(os.fspath(value))
    return str(value if isinstance(value, numbers.Number) else getattr(value, "__name__", "..."))
