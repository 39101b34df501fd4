"""The validated design of an experiment: the runs of each condition, and the figures."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from coachable.errors import CoachableError, format_unknown_name, prefix_errors
from coachable.experiments.config import (
    MAX_RUN_COUNT,
    ConditionConfig,
    ExperimentFile,
    FigureConfig,
    MetricOptions,
    SourceConfig,
    TransferConfig,
)
from coachable.experiments.fingerprints import compute_fingerprint
from coachable.experiments.jobs import MappingFile, RunJob, TransferJob
from coachable.experiments.specs import RunSpec, TaskSpec
from coachable.knowledge.mapping import file as mapping_file
from coachable.knowledge.reading import read_knowledge
from coachable.learning.registry import LearnerSpec
from coachable.rules.toml import read_toml
from coachable.runs.advice_inputs import parse_advice_inputs
from coachable.runs.naming import SchemaFile
from coachable.runs.training import Budget
from coachable.runs.transfer.methods import MethodSpec
from coachable.runs.transfer.target import MappedTarget
from coachable.storage.config import validate_config
from coachable.storage.files import read_text

DEFAULT_BUDGET = Budget(episodes=1000)


@dataclass(frozen=True)
class FigureSpec:
    """Conditions that are plotted together and each compared with `baseline`."""

    conditions: Sequence[str]
    baseline: str
    options: MetricOptions
    about: str = ""


@dataclass(frozen=True)
class Design:
    title: str
    conditions: Mapping[str, Sequence[RunJob]]
    figures: Mapping[str, FigureSpec]
    """By title, which may be empty if there is one figure."""
    about: str = ""
    text: str = ""
    """The contents of the experiment file, if any."""

    def __post_init__(self) -> None:
        _validate_names([self.title, *self.conditions, *self.figures])

    @property
    def runs(self) -> list[RunJob]:
        """Ordered by seed, so that an interrupted experiment has runs of every condition."""
        return sorted(itertools.chain(*self.conditions.values()), key=lambda run: run.seed)


def build_runs(spec: RunSpec, seeds: range, transfers: Sequence[TransferJob] = ()) -> list[RunJob]:
    """Validate `spec` and return a run per seed, with `transfers` assigned round-robin."""
    build_actor = spec.build_fixed_policy if spec.policy and not transfers else spec.build_agent
    with spec.task_spec.create_task(seeds[0]) as task:
        build_actor(task, seeds[0])
    sources = itertools.cycle(transfers or [None])
    return [RunJob(spec, seed, next(sources)) for seed in seeds]


def read_design(
    path: Path,
    *,
    seeds: int | None = None,
    scale: float = 1.0,
    keep_source_budgets: bool = False,
    on_task: Callable[[str], None] = lambda name: None,
) -> Design:
    """Read an experiment file. Paths in it are relative to its directory.

    A module that it names is imported only after all that can be validated without it.

    Args:
        seeds: The maximum number of runs of each condition and source.
        scale: Multiplies every budget and window.
        keep_source_budgets: Exempts the budgets of source runs from `scale`.
        on_task: Called with each task name before it is resolved.
    """
    if not 0 < scale < float("inf") or (seeds is not None and seeds < 1):
        raise CoachableError(f"seeds and scale must be positive and finite, got {seeds=}, {scale=}")
    file = read_toml(path, ExperimentFile)
    builder = _DesignBuilder(file, path.parent, seeds or MAX_RUN_COUNT, scale, on_task)
    with prefix_errors(str(path)):
        _validate_names([file.title or path.stem, *file.conditions, *file.figures])
        configs = file.figures or {"": FigureConfig()}
        figures = {title: builder.build_figure(title, config) for title, config in configs.items()}
        conditions = builder.build_conditions(source_scale=1.0 if keep_source_budgets else scale)
    return Design(file.title or path.stem, conditions, figures, file.about, read_text(path))


def _validate_names(names: Iterable[str]) -> None:
    for name in names:
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            raise CoachableError(f"the name {name!r} contains a non-printable character")


class _TransferPlan(NamedTuple):
    source: str
    method: str | None
    """None if `transfer` selects it."""
    mapping_path: Path | None
    options: dict[str, Any]


class _RunPlan(NamedTuple):
    """A source or a condition whose files have been read, but whose task is only a name."""

    config: SourceConfig
    build_spec: Callable[[TaskSpec], RunSpec]
    transfer: _TransferPlan | None
    imports_module: bool


@dataclass
class _DesignBuilder:
    file: ExperimentFile
    directory: Path
    max_seed_count: int
    scale: float
    on_task: Callable[[str], None]
    _task_specs: dict[str, TaskSpec] = field(default_factory=dict)
    _runs: dict[str, list[RunJob]] = field(default_factory=dict)
    """By table name, such as `sources.old`."""

    def build_conditions(self, source_scale: float) -> dict[str, list[RunJob]]:
        file = self.file
        count = sum(config.apply_defaults(file).seeds for config in file.conditions.values())
        if count > MAX_RUN_COUNT:
            raise CoachableError(f"{count:,} runs are over the limit of {MAX_RUN_COUNT:,} runs")
        tables: dict[str, SourceConfig] = {
            **{f"sources.{name}": config for name, config in file.sources.items()},
            **{f"conditions.{name}": config for name, config in file.conditions.items()},
        }
        plans = {}
        for table, config in tables.items():
            scale = self.scale if isinstance(config, ConditionConfig) else source_scale
            with prefix_errors(table):
                plans[table] = self._read_plan(config.apply_defaults(file), scale)
        # The sort is stable, so a source still precedes the conditions that use it.
        for table in sorted(plans, key=lambda table: plans[table].imports_module):
            with prefix_errors(table):
                self._runs[table] = self._build_runs(plans[table])
        return {name: self._runs[f"conditions.{name}"] for name in file.conditions}

    def build_figure(self, title: str, config: FigureConfig) -> FigureSpec:
        file = self.file
        names = list(config.conditions or file.conditions)
        baseline = config.baseline or (file.baseline in names and file.baseline) or names[0]
        with prefix_errors(title and f"figures.{title}"):
            for name in (*names, baseline, file.baseline or baseline):
                if name not in file.conditions:
                    raise CoachableError(format_unknown_name("condition", name, file.conditions))
        keys = set(MetricOptions.model_fields)
        values = file.model_dump(include=keys)
        if config.measure not in (None, file.measure):
            values["threshold"] = None
        values |= config.model_dump(include=keys, exclude_none=True)
        values["window"] = _scale_count(values["window"], self.scale)
        options = validate_config(MetricOptions, values, where=title and f"figures.{title}")
        return FigureSpec(list(dict.fromkeys([baseline, *names])), baseline, options, config.about)

    def _read_plan(self, config: SourceConfig, scale: float) -> _RunPlan:
        if config.task is None:
            raise CoachableError("task is not set: set it here or at the top of the file")
        if config.schema_file:
            read_toml(self.directory / config.schema_file, SchemaFile)
        budget = Budget(config.episodes, config.steps)
        limits = budget if any(budget) else DEFAULT_BUDGET
        budget = Budget(*(_scale_count(limit, scale) for limit in limits))
        learner = LearnerSpec.from_name(config.learner, config.settings)
        advice = tuple(parse_advice_inputs([self.directory / name for name in config.advice]))
        knowledge = config.start_from and read_knowledge(self.directory / config.start_from).text
        policy, transfer, task_names = None, None, [config.task]
        if isinstance(config, ConditionConfig):
            policy = config.policy
            if config.transfer:
                transfer = self._read_transfer_plan(config.transfer)
                source = self.file.sources[transfer.source].apply_defaults(self.file)
                task_names.append(str(source.task))

        is_evaluated = self.file.evaluate and isinstance(config, ConditionConfig)

        def build_spec(task_spec: TaskSpec) -> RunSpec:
            return RunSpec(
                task_spec, budget, learner, advice, knowledge or None, policy, is_evaluated
            )

        return _RunPlan(config, build_spec, transfer, any(":" in name for name in task_names))

    def _read_transfer_plan(self, config: TransferConfig) -> _TransferPlan:
        if config.source not in self.file.sources:
            raise CoachableError(format_unknown_name("source", config.source, self.file.sources))
        path = self.directory / config.mapping if config.mapping else None
        if path and not path.exists():
            path = mapping_file.list_shipped_mappings().get(str(config.mapping).lower(), path)
        if path:
            mapping_file.MappingFile.load(path)
        method = MethodSpec.from_name(config.method, config.options)
        if "advice" in map(str.lower, config.options):
            # A file named here would be neither sent to the workers nor fingerprinted.
            raise CoachableError("transfer.options cannot hold advice: set it on the condition")
        if not (config.method or config.options or path):
            return _TransferPlan(config.source, None, None, {})
        options = method.options.model_dump(mode="json", by_alias=True)
        return _TransferPlan(config.source, method.name, path, options)

    def _build_runs(self, plan: _RunPlan) -> list[RunJob]:
        config, task_spec = plan.config, self._get_task_spec(plan.config)
        transfers = self._build_transfers(plan.transfer, task_spec) if plan.transfer else []
        seeds = range(config.first_seed, config.first_seed + config.seeds)
        return build_runs(plan.build_spec(task_spec), seeds[: self.max_seed_count], transfers)

    def _get_task_spec(self, config: SourceConfig) -> TaskSpec:
        name = str(config.task)
        key = compute_fingerprint([name, config.schema_file, config.task_options])
        if key not in self._task_specs:
            self.on_task(name)
            schema = self.directory / config.schema_file if config.schema_file else None
            self._task_specs[key] = TaskSpec.from_task(name, schema, config.task_options)
        return self._task_specs[key]

    def _build_transfers(self, plan: _TransferPlan, target: TaskSpec) -> list[TransferJob]:
        source, method, path, options = plan
        runs = self._runs[f"sources.{source}"]
        with target.create_task() as task, runs[0].task_spec.create_task() as source_task:
            MappedTarget(task, path).validate_mapping(source_task, runs[0].spec.constraints)
        mapping = MappingFile(path.name, read_text(path)) if path else None
        return [TransferJob(run, target, method, mapping, options) for run in runs]


def _scale_count(count: int | None, scale: float) -> int | None:
    return count and max(1, round(count * scale))
