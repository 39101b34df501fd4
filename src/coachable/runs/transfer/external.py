"""Rules from a source that is no run: advice, a log, a function or a model."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from coachable.errors import CoachableError
from coachable.knowledge.constraints import (
    add_constraints,
    select_constraints,
)
from coachable.knowledge.inputs import StateSample
from coachable.knowledge.logs.mapping_schema import MappingSchema
from coachable.knowledge.mapping.file import MappingFile
from coachable.knowledge.mapping.views import Mapping
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice, read_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice
from coachable.runs.checking import sample_states
from coachable.runs.task import Task, TaskLike
from coachable.runs.transfer.target import MappedTarget
from coachable.storage.config import ConfigModel, validate_config
lazy from coachable.knowledge.distillation import (
    ExpertOptions,
    LogOptions,
    distill_expert,
    distill_log,
)
lazy from coachable.knowledge.distilled_rules import TransferredRules
lazy from coachable.runs.expert import ExpertPolicy

ADVICE_SUFFIX = ".advice"
_METHOD = "rules"


def distill_source(
    source: Any,
    source_task: TaskLike | None,
    target: MappedTarget,
    method: str | None,
    options: dict[str, Any],
) -> TransferredRules:
    if target.check_mapping:
        raise CoachableError("checking a mapping needs a run as its source")
    if method is not None and method.lower() != _METHOD:
        raise CoachableError(
            f"the method '{method}' needs a run: a model, function or log gives '{_METHOD}'"
        )
    if source_task is None:
        return _distill_on_task(source, None, target, options)
    with Task.create(source_task, seed=target.seed) as task:
        return _distill_on_task(source, task, target, options)


def _distill_on_task(
    source: Any, task: Task | None, target: MappedTarget, options: dict[str, Any]
) -> TransferredRules:
    location = f"options of {_METHOD}"
    resolve = functools.partial(_bind_optional_mapping, target)
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ADVICE_SUFFIX:
        source = read_advice(source)
    if isinstance(source, Advice):
        if task is None:
            raise CoachableError("give the rules' own task with --task (source_task= in Python)")
        validate_config(ConfigModel, options, where=location)
        sample = sample_states(task, Guide(task.schema, [source]), target.seed)
        origin = f"{Path(source.source).name}, for {task.label}"
        return TransferredRules.from_advice(source, resolve(sample), origin)
    (task or target.task).schema.require_discrete("distilling a model, a function or a log")
    if isinstance(source, str | os.PathLike):
        log_options = validate_config(LogOptions, options, where=location)
        schema = _build_log_schema(target) if task is None else task.schema
        label = (task or target.task).label
        return distill_log(Path(source), label, schema, resolve, log_options, target.seed)
    return _distill_policy(
        source, task, target, validate_config(ExpertOptions, options, where=location)
    )


def _distill_policy(
    source: Any, task: Task | None, target: MappedTarget, options: ExpertOptions
) -> TransferredRules:
    # Only the classes of `coachable.deep` have advice.
    constraints = select_constraints(getattr(source, "advice_sources", ()))
    mappings: list[Mapping] = []

    def resolve_mapping(sample: StateSample) -> Mapping | None:
        mapping = _bind_optional_mapping(target, sample)
        mappings.append(mapping or Mapping.build_identity(sample.schema, sample.statistics))
        return mapping

    expert = ExpertPolicy(source, task, target.task, constraints)
    rules = distill_expert(expert, resolve_mapping, options, target.seed)
    knowledge, omissions = add_constraints(rules, constraints, mappings[0])
    notes = (*rules.notes, *(f"constraint not transferred: {text}" for text in omissions))
    return replace(rules, advice=parse_advice(knowledge.text, rules.advice.source), notes=notes)


def _bind_optional_mapping(target: MappedTarget, source: StateSample) -> Mapping | None:
    is_same_task = (source.label, source.schema) == (target.task.label, target.task.schema)
    return None if is_same_task and target.mapping is None else target.bind_mapping(source)


def _build_log_schema(target: MappedTarget) -> Schema:
    """Return the target's names or, with a mapping, those on its left side."""
    if target.mapping is None:
        return target.task.schema
    return MappingSchema(MappingFile.load(target.mapping), target.task.schema)
