"""Distilling an external policy into a few rules: from a CSV log, or from an expert by DAgger."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from pydantic import Field

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.induction.imitation import MAX_STATES, Imitation, imitate_rows
from coachable.knowledge.distilled_rules import DistilledRules, RuleOptions
from coachable.knowledge.inputs import StateSample
from coachable.knowledge.logs.numbers import DecimalMark
from coachable.knowledge.logs.reader import Log, read_log
from coachable.knowledge.mapping.views import Mapping
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.rules.syntax import find_names

type MappingResolver = Callable[[StateSample], Mapping | None]
"""From states of the source's task to its mapping, or to None if it is the target task."""

_MIN_STATES = 8
_MODEL_SUFFIXES = (".zip", ".pkl", ".pickle", ".pt", ".pth")


class LogOptions(RuleOptions):
    decimal: DecimalMark | None = None


class ExpertOptions(RuleOptions):
    steps: int = Field(5_000, ge=100, le=1_000_000)
    """The length of each rollout, of the expert or of candidate rules."""
    rounds: int = Field(5, ge=1, le=100)
    """The maximum number of DAgger iterations."""


class LabeledStates(NamedTuple):
    """The states of a rollout, and the expert's action in each."""

    states: Floats
    masks: Bools
    actions: Ints
    mean_return: float


class Expert(Protocol):
    label: str
    task_label: str
    schema: Schema

    def collect_labels(self, steps: int, seed: int, guide: Guide | None = None) -> LabeledStates:
        """Roll out `guide`, or else the expert. States where it has no action are omitted."""


def distill_log(
    path: Path,
    task_label: str,
    schema: Schema,
    resolve_mapping: MappingResolver,
    options: LogOptions,
    seed: int,
) -> DistilledRules:
    if path.suffix.lower() in _MODEL_SUFFIXES:
        raise CoachableError(
            f"{path} is neither a run directory nor a CSV log. Opening a saved model can run any "
            "code, so load it yourself in Python and call coachable.transfer(model, to=...)"
        )
    log = read_log(path, schema, options.decimal)
    if (row_count := len(log.actions)) < _MIN_STATES:
        raise CoachableError(f"{path} has {row_count} rows, and rules need {_MIN_STATES}")
    mapping = resolve_mapping(_sample_log(log, task_label, schema))
    imitation = _fit_rules(schema, log.get_states, log.actions, mapping, options, seed)
    origin = f"a log of {row_count:,} steps"
    return DistilledRules.from_imitation(
        imitation, mapping, origin, ("Their return was not measured.",), tuple(log.notes)
    )


def _sample_log(log: Log, task_label: str, schema: Schema) -> StateSample:
    row_count = len(log.actions)
    states = log.get_states(np.arange(0, row_count, math.ceil(row_count / MAX_STATES)))
    masks = np.ones((len(states), len(schema.actions)), np.bool_)
    return StateSample(task_label, schema, states, masks)


def distill_expert(
    expert: Expert, resolve_mapping: MappingResolver, options: ExpertOptions, seed: int
) -> DistilledRules:
    """Run DAgger: rules err in states that the expert never visits, so it labels theirs too."""
    schema = expert.schema
    first, held_out = (expert.collect_labels(options.steps, seed + offset) for offset in (0, 1))
    if min(len(first.actions), len(held_out.actions)) < _MIN_STATES:
        raise CoachableError(
            f"{expert.label} returned an action in under {_MIN_STATES} of {options.steps:,} steps"
        )
    mapping = resolve_mapping(StateSample(expert.task_label, schema, first.states, first.masks))
    rng = np.random.default_rng(seed)
    datasets, candidates = [first], []
    for _ in range(options.rounds):
        states = np.concatenate([dataset.states for dataset in datasets])
        actions = np.concatenate([dataset.actions for dataset in datasets])
        order = rng.permutation(len(states))
        get_states = states[order].__getitem__
        advice = _fit_rules(schema, get_states, actions[order], mapping, options, seed).advice
        guide = Guide(schema, [advice])
        datasets.append(expert.collect_labels(options.steps, seed + 1 + len(datasets), guide))
        predicted = guide.select_actions(
            held_out.states, held_out.masks, np.random.default_rng(seed)
        )
        agreement = float(np.mean(predicted == held_out.actions))
        candidates.append((datasets[-1].mean_return, agreement, advice))
        if datasets[-1].mean_return >= held_out.mean_return:
            break
    mean_return, agreement, advice = max(candidates, key=lambda candidate: candidate[:2])
    baseline = float(np.mean(held_out.actions == np.bincount(first.actions).argmax()))
    remark = (
        f"Mean return on {expert.task_label}: {mean_return:.4g} for the rules, "
        f"and {held_out.mean_return:.4g} for the source."
    )
    best = Imitation(advice, agreement, baseline)
    return DistilledRules.from_imitation(best, mapping, expert.label, (remark,))


def _fit_rules(
    schema: Schema,
    get_states: Callable[[Ints], Floats],
    actions: Ints,
    mapping: Mapping | None,
    options: RuleOptions,
    seed: int,
) -> Imitation:
    def get_mapped_states(rows: Ints) -> Floats:
        states = get_states(rows)
        if mapping is not None:
            # A feature that the target lacks is made constant, so that no rule depends on it.
            states *= [any(find_names(image)) for image in mapping.base.features]
        return states

    branches = options.rules - 1
    return imitate_rows(schema, get_mapped_states, actions, branches, options.literals, None, seed)
