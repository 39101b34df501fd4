"""Model transfer (Torrey et al., 2005): advise the mapped action where the action gap is large."""

import decimal
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from coachable.arrays import Floats
from coachable.knowledge.base import BoundKnowledge, FiringRate
from coachable.knowledge.document import Document
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.views import Mapping, View
from coachable.knowledge.methods import Method
from coachable.knowledge.source_model import SourceModelKnowledge
from coachable.rules.guide import ValuedAdvice
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.rules.syntax import Name, Prefer, format_number
from coachable.storage.config import ConfigModel

_DELTA_QUANTILE = 0.01
"""The fraction of source states, those with the smallest action gaps, that get no advice. It is
small because two good actions may tie there, and a new learner may then take a fatal third."""
_MAX_PAIRWISE_ACTIONS = 32
_MAX_SEPARATE_COMPARISONS = 4


class ModelOptions(ConfigModel):
    delta: Annotated[float, Field(ge=0)] | None = None
    """Δ: the minimum action gap, in the source's units of reward. The paper uses 1."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """β: the BY of each rule, in the target's units of reward."""


class ModelKnowledge(SourceModelKnowledge):
    KIND = "model"

    def __init__(self, document: Document) -> None:
        super().__init__(document, "rules")
        self._advice = parse_advice(document.sections["rules"], document.source)

    def bind(self, schema: Schema) -> BoundKnowledge:
        mapping = self.bind_mapping(schema)

        def compute_rule_inputs(states: Floats) -> Floats:
            values = self._compute_values(mapping, states)
            values = values.reshape(len(states), values.shape[1] * values.shape[2])
            if not mapping.is_conditional:
                return values
            return np.hstack([values, mapping.compute_active_views(states)])

        advice = ValuedAdvice(self._advice, list_value_names(mapping), compute_rule_inputs)
        return BoundKnowledge(advice=(advice,))

    def compute_firing_rates(self, schema: Schema, states: Floats) -> list[FiringRate]:
        rates = super().compute_firing_rates(schema, states)
        return [FiringRate(_abbreviate_rule(text), rate) for text, rate in rates]


@dataclass(frozen=True)
class _ViewAction:
    """A source action in one view, with the name of its Q-value and its target actions."""

    view: View
    action: int
    value_name: str
    targets: tuple[int, ...]

    @classmethod
    def from_mapping(cls, mapping: Mapping, view: View, action: int) -> Self:
        value_name = str(Name(view.name, (mapping.source.actions[action],)))
        return cls(view, action, value_name, view.actions.get(action, ()))

    def competes_with(self, other: _ViewAction) -> bool:
        """Return False if the two have the same Q-value or a common target action."""
        is_same_value = self.action == other.action and self.view.features == other.view.features
        return not is_same_value and set(self.targets).isdisjoint(other.targets)

    def format_gap_test(self, *others: _ViewAction) -> str:
        names = ", ".join(other.value_name for other in others)
        return f"{self.value_name} - {f'max({names})' if len(others) > 1 else names} >= delta"


def list_value_names(mapping: Mapping) -> list[str]:
    """Return `source(hold)`, `remap1(hold)`, …, then `applies(source)`, … if there is a `when`."""
    views, actions = mapping.views, mapping.source.actions
    names = [f"{view.name}({action})" for view in views for action in actions]
    return names + [f"applies({view.name})" for view in views if mapping.is_conditional]


def format_rules(
    mapping: Mapping, delta: float, margin: float | None = None, *, pairwise: bool = False
) -> str:
    """Return the rules of the paper's Table 1. As in its sample rule, all views' Q-values compete.

    With `pairwise`, each pair of actions gets a rule, for tasks that may mask the greedy action.
    """
    candidates = [
        _ViewAction.from_mapping(mapping, view, action)
        for view in mapping.views
        for action in (range(len(mapping.source.actions)) if view is mapping.base else view.actions)
    ]
    action_names = list(map(Name.from_text, mapping.target.actions))

    def format_rule(preferred: _ViewAction, tests: list[str], worse: tuple[int, ...]) -> str:
        guards = [f"applies({preferred.view.name}) == 1"] if preferred.view.when else []
        if len(preferred.targets) + len(worse) == len(action_names):
            worse = ()  # PREFER without TO means over all other actions.
        better_names = tuple(action_names[action] for action in preferred.targets)
        preference = Prefer(better_names, tuple(action_names[action] for action in worse), margin)
        return f"IF  {'\nAND '.join(guards + tests) or 'TRUE'}\nTHEN {preference}"

    rules = [f"LET delta = {format_number(delta)}"]
    for preferred in (candidate for candidate in candidates if candidate.targets):
        competitors = list(filter(preferred.competes_with, candidates))
        worse = tuple(index for index in mapping.mapped_actions if index not in preferred.targets)
        if pairwise and worse:
            for other in (other for other in competitors if other.targets):
                tests = [preferred.format_gap_test(other)]
                rules.append(format_rule(preferred, tests, other.targets))
        else:
            tests = list(_format_gap_tests(mapping, preferred, competitors))
            rules.append(format_rule(preferred, tests, worse))
    return "\n\n".join(rules)


def _format_assignments(mapping: Mapping) -> str:
    """The first rule that sets a dimension decides, so remaps come before the base view."""
    rules = []
    for view in reversed(mapping.views):
        prefix = f"IF applies({view.name}) == 1 THEN" if view.when else "ALWAYS"
        for action, targets in view.actions.items():
            value = Name(view.name, (mapping.source.actions[action],))
            for target in targets:
                dimension = Name.from_text(mapping.target.actions[target])
                rules.append(
                    f"{prefix} SET {dimension} = {view.convert_value(action, target, value)}"
                )
    return "\n".join(rules)


def compute_default_delta(source: Source) -> float:
    gap = float(np.quantile(source.compute_action_gaps(), _DELTA_QUANTILE))
    # Two digits are readable. Rounding down includes the states that have exactly this gap.
    return float(decimal.Context(prec=2, rounding=decimal.ROUND_DOWN).create_decimal(gap))


def _abbreviate_rule(rule: str) -> str:
    """Elide the list of competing actions, which is too long for a table."""
    rule = re.sub(r"(>= delta.*?) AND .* THEN ", r"\1 AND … THEN ", rule)
    return re.sub(r"- max\(.*\) >= delta", "- max(…) >= delta", rule)


def _format_gap_tests(
    mapping: Mapping, preferred: _ViewAction, competitors: list[_ViewAction]
) -> Iterator[str]:
    view, base = preferred.view, mapping.base
    always_active = [other for other in competitors if not other.view.when or other.view is view]
    if len(always_active) > _MAX_SEPARATE_COMPARISONS:
        yield preferred.format_gap_test(*always_active)
    else:
        yield from map(preferred.format_gap_test, always_active)
    for other in competitors:
        if other.view.when and other.view is not view:
            yield f"({preferred.format_gap_test(other)} OR applies({other.view.name}) == 0)"
    if base.when and view is not base:
        # Where the base view is inactive, the source actions that this remap omits still compete.
        for action in range(len(mapping.source.actions)):
            if action not in view.actions:
                other = _ViewAction.from_mapping(mapping, view, action)
                yield f"({preferred.format_gap_test(other)} OR applies({base.name}) == 1)"


def _build_knowledge(
    source: Source, target: Target, mapping: Mapping, options: ModelOptions
) -> ModelKnowledge:
    if source.schema.vector:
        comments = ["source(a) is the source's value for its dimension a, in the mapped state."]
        rules = _format_assignments(mapping)
        return ModelKnowledge.from_source(source, target, mapping, comments, rules=rules)
    delta = compute_default_delta(source) if options.delta is None else options.delta
    has_masks = not (source.masks.all() and target.masks.all())
    action_count = sum(len(view.actions) for view in mapping.views)
    pairwise = has_masks and action_count <= _MAX_PAIRWISE_ACTIONS
    comments = ["source(a) is the source's Q-value for its action a, in the mapped state."]
    if len(mapping.views) > 1:
        comments.append("remap1(a) is the same through the first [[remap]], and so on.")
    if mapping.is_conditional:
        comments.append("applies(...) is 1 where that part's `when` is true, and 0 elsewhere.")
    rules = format_rules(mapping, delta, options.margin, pairwise=pairwise)
    return ModelKnowledge.from_source(source, target, mapping, comments, rules=rules)


METHOD = Method(ModelOptions, _build_knowledge, ModelKnowledge)
