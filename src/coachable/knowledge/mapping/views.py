"""A resolved mapping, which converts target states to source states."""

import itertools
import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.induction.lists.comparisons import build_sum
from coachable.knowledge.document import format_comment
from coachable.knowledge.mapping.file import find_constant
from coachable.knowledge.mapping.statistics import FeatureStatistics
from coachable.rules.formulas import Conditions, Expressions
from coachable.rules.schema import Schema
from coachable.rules.syntax import Boolean, Call, Condition, Expression, Name, Number, find_names

_MIN_IN_RANGE_FRACTION = 0.5
_MAX_MAGNITUDE = 1e30
"""Replaces infinite bounds, with enough headroom that a model's sums do not overflow."""


@dataclass(frozen=True)
class View:
    """The base mapping (named `source`) or a remap (named `remap1`, `remap2`, …)."""

    name: str
    when: Condition | None
    objects: dict[str, str]
    features: tuple[Expression, ...]
    """For each source feature, an expression over the target's features."""
    unmapped_features: frozenset[int]
    """The indices of the unmapped source features, whose expression is their mean."""
    actions: dict[int, tuple[int, ...]]
    """The target actions of each mapped source action."""
    scales: dict[tuple[int, int], tuple[float, float]] = field(default_factory=dict)
    """By pair of dimensions, any factor and offset from the target's value to the source's."""

    def convert_value(self, source: int, target: int, value: Expression) -> Expression:
        """Return the value of a target dimension, from that of a source dimension."""
        factor, offset = self.scales.get((source, target), (1.0, 0.0))
        return build_sum([(value, 1 / factor)], -offset / factor)


@dataclass(frozen=True)
class Mapping:
    source: Schema
    source_statistics: FeatureStatistics
    """Computed from the source's states."""
    target: Schema
    views: tuple[View, ...]

    @classmethod
    def build_identity(cls, schema: Schema, statistics: FeatureStatistics) -> Mapping:
        objects = {name: name for name in schema.objects}
        features = tuple(map(Name.from_text, schema.features))
        actions: dict[int, tuple[int, ...]] = {
            index: (index,) for index in range(len(schema.actions))
        }
        return cls(
            schema,
            statistics,
            schema,
            (View("source", None, objects, features, frozenset(), actions),),
        )

    @property
    def base(self) -> View:
        return self.views[0]

    @cached_property
    def is_conditional(self) -> bool:
        return any(view.when for view in self.views)

    @cached_property
    def mapped_actions(self) -> tuple[int, ...]:
        """The indices of the target actions that any view maps to."""
        return tuple(sorted({*targets for view in self.views for targets in view.actions.values()}))

    def compute_source_states(self, states: Floats) -> Floats:
        """Map each target state through every view, to shape (states × views, source features).

        Values are clipped to the source's range, so a tile-coded model uses the nearest tile.
        """
        mapped = self.clipped_expressions.evaluate(states).reshape(-1, len(self.source.features))
        if np.isnan(mapped).any():
            mapped = np.where(np.isnan(mapped), self.source_statistics.mean, mapped)
        if (categorical := self.source.categorical).any():
            mapped[:, categorical] = mapped[:, categorical].round()
        return mapped

    def compute_active_views(self, states: Floats) -> Bools:
        """Return whether each view's `when` is true, with shape (states, views)."""
        return self.conditions.evaluate(states)[:, :, 0]

    def find_out_of_range_features(self, states: Floats) -> list[str]:
        """Return the source features that `states` map to a constant, or mostly out of range."""
        low, high = self.source_statistics.minimum, self.source_statistics.maximum
        mapped = Expressions(self.target, self.base.features).evaluate(states)
        is_constant = (mapped == mapped[0]).all(axis=0) & (low < high)
        is_outside = ((low <= mapped) & (mapped <= high)).mean(axis=0) < _MIN_IN_RANGE_FRACTION
        return list(itertools.compress(self.source.features, is_constant | is_outside))

    def find_unmatched(self) -> dict[str, list[str]]:
        """Return the source and target names that no view maps, by category."""
        source, target = self.source, self.target
        formulas = filter(None, [*(*view.features, view.when) for view in self.views])
        names = (name for formula in formulas for name in find_names(formula))
        used_features = {
            target.find_feature(str(name.term.substitute(binding)))
            for name in names
            for binding in target.iterate_bindings(target.resolve_variables(name.arguments))
        }
        unmapped = frozenset.intersection(*(view.unmapped_features for view in self.views))
        source_actions = {*view.actions for view in self.views}
        return {
            "source features": [source.features[index] for index in sorted(unmapped)],
            "source actions": _exclude_indices(source.actions, source_actions),
            "target features": _exclude_indices(target.features, used_features),
            "target actions": _exclude_indices(target.actions, self.mapped_actions),
        }

    @property
    def text(self) -> str:
        """An equivalent mapping file in which every entry is explicit."""
        lines = []
        for view in self.views:
            prefix = "" if view is self.base else "remap."
            lines += ["", "[[remap]]"] if prefix else []
            lines += [f"when = {_format_toml(str(view.when))}"] if view.when else []
            lines += [f"[{prefix}features]", *self._format_features(view), f"[{prefix}actions]"]
            for action, targets in view.actions.items():
                names = [
                    format_scaled(self.target.actions[x], view.scales.get((action, x)))
                    for x in targets
                ]
                lines.append(format_entry(self.source.actions[action], *names))
        return "\n".join(lines)

    def _format_features(self, view: View) -> Iterator[str]:
        for index, name in enumerate(self.source.features):
            expression = view.features[index]
            if view is not self.base and expression == self.base.features[index]:
                continue
            if index in view.unmapped_features:
                yield format_comment(
                    f"{name} takes its mean, {self.source_statistics.mean[index]:.4g}"
                )
            elif isinstance(expression, Number):
                yield f"{_format_toml(name)} = {expression.value!r}"
            else:
                yield format_entry(name, format_expression(expression))

    @cached_property
    def clipped_expressions(self) -> Expressions:
        # An environment may exceed its declared bounds, and the model was then trained there too.
        lows = np.maximum(
            np.minimum(self.source.low, self.source_statistics.minimum), -_MAX_MAGNITUDE
        )
        highs = np.minimum(
            np.maximum(self.source.high, self.source_statistics.maximum), _MAX_MAGNITUDE
        )
        clipped = [
            Call("min", (Call("max", (expression, Number(float(low)))), Number(float(high))))
            for view in self.views
            for expression, low, high in zip(view.features, lows, highs, strict=True)
        ]
        return Expressions(self.target, clipped)

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.target, [view.when or Boolean(True) for view in self.views])


def format_expression(expression: Expression) -> str:
    """Format `expression`, with parentheses to distinguish a feature `max` from the constant."""
    text = str(expression)
    return f"({text})" if find_constant(text) else text


def format_scaled(name: str, scale: tuple[float, float] | None) -> str:
    return name if scale is None else str(build_sum([(Name.from_text(name), scale[0])], scale[1]))


def format_entry(key: str, *values: str) -> str:
    """Return a TOML line whose value is a string if there is exactly one, and otherwise a list."""
    return f"{_format_toml(key)} = {_format_toml(values[0] if len(values) == 1 else values)}"


def _format_toml(value: str | tuple[str, ...]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _exclude_indices(names: Sequence[str], indices: Container[int | None]) -> list[str]:
    return [name for index, name in enumerate(names) if index not in indices]
