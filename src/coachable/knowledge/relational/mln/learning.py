"""MLN learning: bin the Q-values, learn formulas for each bin, then fit their weights."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from coachable.arrays import Bools, Floats, Ints
from coachable.errors import CoachableError
from coachable.induction.bins import cluster_values
from coachable.induction.mln import Network
from coachable.induction.problem import list_bindings
from coachable.induction.ruleset import learn_rule_set
from coachable.knowledge.document import Document, format_comment
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.methods import Method
from coachable.knowledge.relational.demonstration import SETTINGS_SECTION
from coachable.knowledge.relational.mln.file import Mln, MlnSettings
from coachable.knowledge.relational.mln.q_function import PRECONDITION_NAME, MlnExamples
from coachable.knowledge.relational.recovery import RECOVERY_COMMENT
from coachable.knowledge.relational.rollouts import SourceRollouts
from coachable.knowledge.relational.shared_skills import TRUE, Skill, conjoin, format_rule
from coachable.knowledge.relational.transfer_plan import RelationalOptions, TransferPlan
from coachable.knowledge.shape import build_shape_comment
from coachable.rules.formulas import GroundingCounts
from coachable.rules.schema import Schema
from coachable.rules.syntax import Bound, Condition, Definition, Name, Number

_MAX_BINS = 50
_MAX_STATES = 4000
_MIN_POSITIVE_COUNT = 20
_MAX_CLAUSES_PER_SEARCH = 100_000
_MIN_GAIN = 0.05
_DEFAULT_GAPS_PER_RANGE = 10
_MIN_PRECISION = 0.5
_FIT_TOLERANCE = 0.05
_RECOVERY_Q_FRACTION, _RECOVERY_Q_DECAY = 0.5, 0.9
_DOMINANT_WEIGHT = 5.0
"""A weight difference that gives a bin a probability above 99%."""


class MlnOptions(RelationalOptions, MlnSettings):
    gap: Annotated[float, Field(gt=0)] | None = None
    """ε: bins merge until their midpoints are this far apart. By default, a tenth of Q's range."""
    levels: Literal["advantage", "q"] = "advantage"
    """The binned quantity. `q` is the paper's, but action gaps are often narrower than a bin."""


class _BinnedValues(NamedTuple):
    """One skill's examples. `masks`, `values` and `bins` are (states, groundings)."""

    skill: Skill
    masks: Bools
    values: Floats
    bins: Ints
    bin_means: Floats


def _learn_mln(source: Source, target: Target, mapping: Mapping, options: MlnOptions) -> Mln:
    follows_paper = options.levels == "q"
    plan = TransferPlan.from_source(source, target, mapping, options, follows_paper)
    rollouts, batch = plan.rollouts, plan.rollouts.transitions
    rows = np.random.default_rng(0).permutation(len(batch))[:_MAX_STATES]
    states, masks = batch.states[rows], batch.masks[rows]
    values = rollouts.q_values if follows_paper else _rescale_advantages(rollouts, source)
    values = np.where(masks, values[rows], -np.inf)
    gap = options.gap or (float(np.ptp(rollouts.q_range)) or 1.0) / _DEFAULT_GAPS_PER_RANGE
    skills = [skill for skill in plan.skills if skill.select_columns(masks).any()]
    datasets = [_bin_values(skill, masks, values, gap) for skill in skills]
    bin_count = sum(len(dataset.bin_means) for dataset in datasets)
    clauses = min(options.clauses // bin_count, _MAX_CLAUSES_PER_SEARCH)
    sections = {SETTINGS_SECTION: f'episodes = {options.episodes}\nestimate = "{options.estimate}"'}
    data = {}
    for dataset in datasets:
        bodies, network, examples = _learn_network(source.schema, states, dataset, clauses)
        for text in _format_networks(plan, dataset, bodies, network):
            title = f"network {len(sections)}"
            sections[title], data[title] = text, examples._asdict()
    for text in _format_recovery_networks(plan):
        sections[f"network {len(sections)}"] = text
    comments = [
        f"From {source.label}, for {target.label}. Bins are at least {gap:.3g} apart.",
        "Each line is a weight and a formula. `Q(action) == 0.9` names the bin with that mean.",
        'The data holds the examples that `estimate = "nearest"` compares states with.',
        *build_shape_comment(target.schema),
    ]
    return Mln(Document.compose("mln", comments, sections, data))


def _rescale_advantages(rollouts: SourceRollouts, source: Source) -> Floats:
    """Map an advantage of 0 to the top of the Q range, and one median action gap to its middle."""
    min_q, max_q = rollouts.q_range
    action_gap = np.median(source.compute_action_gaps())
    return np.asarray(min_q + (max_q - min_q) * action_gap / (action_gap - rollouts.advantages))


def _bin_values(skill: Skill, masks: Bools, values: Floats, gap: float) -> _BinnedValues:
    masks, values = skill.select_columns(masks), skill.select_columns(values)
    clusters = cluster_values(values[masks], gap)
    if len(clusters.low) > _MAX_BINS:
        raise CoachableError(
            f"gap={gap:g} gives {len(clusters.low):,} bins for {skill}, whose Q ranges from "
            f"{clusters.low[0]:.3g} to {clusters.high[-1]:.3g}; the limit is {_MAX_BINS}, so "
            "increase gap"
        )
    bins = clusters.find_indices(values)
    means = np.bincount(bins[masks], values[masks]) / np.bincount(bins[masks])
    digits = 1 - math.floor(math.log10(np.diff(means).min(initial=gap)))
    return _BinnedValues(skill, masks, values, bins, means.round(digits))


def _learn_network(
    schema: Schema, states: Floats, dataset: _BinnedValues, clauses: int
) -> tuple[list[Condition], Network, MlnExamples]:
    skill, masks, values, bins, bin_means = dataset
    bodies, formula_bins = [], []
    for bin_index in range(len(bin_means)):
        for body in (TRUE, *_learn_bodies(schema, states, dataset, bin_index, clauses)):
            bodies.append(body)
            formula_bins.append(bin_index)
    counter = GroundingCounts(schema, bodies, list_bindings(schema, skill.head))
    counts, labels = counter.evaluate(states).transpose(0, 2, 1)[masks], bins[masks]
    heads = np.array(formula_bins)
    network = Network.fit(counts, labels, heads, len(bin_means), tolerance=_FIT_TOLERANCE)
    return bodies, network, MlnExamples.from_counts(counts, labels, values[masks], heads)


def _learn_bodies(
    schema: Schema, states: Floats, dataset: _BinnedValues, bin_index: int, clauses: int
) -> list[Condition]:
    labels = dataset.masks & (dataset.bins == bin_index)
    if not _MIN_POSITIVE_COUNT <= labels.sum() < dataset.masks.sum():
        return []
    # A small bin has no precise clause, but a clause that doubles its base rate is informative.
    base_rate = labels.sum() / dataset.masks.sum()
    rules = learn_rule_set(
        schema,
        states,
        labels,
        dataset.skill.head,
        labelled=dataset.masks,
        only=dataset.skill.is_shared,
        min_precision=min(_MIN_PRECISION, 2 * base_rate),
        min_gain=_MIN_GAIN,
        literals=3,
        clauses=clauses,
    )
    return [rule.condition for rule in rules if rule.condition != TRUE]


def _format_networks(
    plan: TransferPlan, dataset: _BinnedValues, source_bodies: list[Condition], network: Network
) -> Iterator[str]:
    """Yield the network in the target's names, once for each mapping of its skill."""
    preconditions = plan.build_preconditions(dataset.skill)
    means = dataset.bin_means[network.formula_bins].tolist()
    for actions, bodies, when in dataset.skill.translate_conditions(source_bodies):
        for action in actions:
            lines = [format_comment(f"The source's {dataset.skill}")]
            if when or preconditions:
                lines.append(str(Definition(PRECONDITION_NAME, conjoin(when, *preconditions))))
            for weight, body, bin_mean in zip(network.weights, bodies, means, strict=True):
                lines.append(_format_formula(weight, body, action, bin_mean))
            yield "\n".join(lines)


def _format_recovery_networks(plan: TransferPlan) -> Iterator[str]:
    """Value recovery near the middle of the Q range, below a good terminal action."""
    min_q, max_q = plan.rollouts.q_range
    for rank, (trigger, actions, guard) in enumerate(plan.recovery_rules):
        q_value = min_q + (max_q - min_q) * _RECOVERY_Q_FRACTION * _RECOVERY_Q_DECAY**rank
        formulas = (_DOMINANT_WEIGHT, TRUE, min_q), (2 * _DOMINANT_WEIGHT, guard, q_value)
        for action in actions:
            lines = [format_comment(RECOVERY_COMMENT), str(Definition(PRECONDITION_NAME, trigger))]
            for weight, body, mean in formulas:
                lines.append(_format_formula(weight, body, action, float(f"{mean:.3g}")))
            yield "\n".join(lines)


def _format_formula(weight: float, body: Condition, action: Name, bin_mean: float) -> str:
    return f"{weight:+7.3f}  {format_rule(body, Bound(action, '==', Number(bin_mean)))}"


METHOD = Method(MlnOptions, _learn_mln, Mln)
