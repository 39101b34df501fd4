"""Resolving the names in a mapping file against the source and target schemas."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from coachable.errors import format_unknown_name
from coachable.knowledge.mapping.file import KeyPath, MappingFile, ViewConfig, find_constant
from coachable.knowledge.mapping.statistics import FeatureStatistics
from coachable.knowledge.mapping.views import Mapping, View
from coachable.knowledge.shape import is_positional
from coachable.rules.formulas import Conditions, Expressions
from coachable.rules.names import Term
from coachable.rules.parser import parse_condition, parse_expression
from coachable.rules.schema import Schema
from coachable.rules.scope import Scope
from coachable.rules.syntax import (
    Condition,
    Expression,
    Formula,
    Name,
    Number,
    find_names,
    replace_names,
)

_log = logging.getLogger(__name__)


def bind_mapping(
    file: MappingFile, source: Schema, statistics: FeatureStatistics, target: Schema
) -> Mapping:
    if bool(source.vector) != bool(target.vector):
        (source if source.vector else target).require_discrete(
            "a mapping to or from a Discrete task"
        )
    binder = _Binder(file, source, statistics, target)
    (_, base_config), *remaps = file.views
    views = [binder.bind_base(base_config, has_remaps=bool(remaps))]
    for number, (path, config) in enumerate(remaps, start=1):
        views.append(binder.bind_remap(f"remap{number}", path, config, views[0]))
    mapping = Mapping(source, statistics, target, tuple(views))
    if not mapping.mapped_actions:
        raise file.build_error((), "no action is mapped; list at least one under [actions]")
    return mapping


def match_by_name(
    terms: Iterable[Term], objects: dict[str, str], find_index: Callable[[str], int | None]
) -> dict[int, int]:
    """Map source indices to the target indices of equal names, after renaming `objects`."""
    names = (str(term.substitute(objects)) for term in terms)
    matches = (None if is_positional(name) else find_index(name) for name in names)
    return {index: match for index, match in enumerate(matches) if match is not None}


@dataclass(frozen=True)
class _Binder:
    file: MappingFile
    source: Schema
    statistics: FeatureStatistics
    target: Schema

    def bind_base(self, config: ViewConfig, *, has_remaps: bool) -> View:
        objects = self._bind_objects((), config)
        mapped = self._infer_features(objects) if objects else {}
        mapped |= self._bind_features((), config)
        means = self.statistics.mean.tolist()
        features = tuple(mapped.get(index, Number(mean)) for index, mean in enumerate(means))
        unmapped = frozenset(range(len(features))).difference(mapped)
        actions, scales = self._bind_actions((), config)
        if objects or not (config.actions or has_remaps):
            implied = match_by_name(self.source.action_terms, objects, self.target.find_action)
            actions = {action: (target,) for action, target in implied.items()} | actions
        actions = {action: targets for action, targets in sorted(actions.items()) if targets}
        return View(
            "source", self._bind_when((), config), objects, features, unmapped, actions, scales
        )

    def bind_remap(self, name: str, path: KeyPath, config: ViewConfig, base: View) -> View:
        overrides = self._bind_objects(path, config)
        objects = base.objects | overrides
        mapped = {
            index: expression
            for index, expression in (self._infer_features(objects) if overrides else {}).items()
            if not overrides.keys().isdisjoint(self.source.feature_terms[index].arguments)
        } | self._bind_features(path, config)
        actions, scales = self._bind_actions(path, config)
        actions = {action: targets for action, targets in actions.items() if targets}
        if not actions:
            raise self.file.build_error(path, "this remap lists no action; expected at least one")
        features = tuple(mapped.get(index, default) for index, default in enumerate(base.features))
        unmapped = base.unmapped_features.difference(mapped)
        return View(
            name, self._bind_when(path, config), objects, features, unmapped, actions, scales
        )

    def _bind_objects(self, path: KeyPath, config: ViewConfig) -> dict[str, str]:
        objects = {}
        for key, value in config.objects.items():
            key_path = (*path, "objects", key)
            if (source_object := self.source.find_object(key)) is None:
                message = format_unknown_name("source object", key, self.source.objects)
                raise self.file.build_error(key_path, message)
            if (target_object := self.target.find_object(value)) is None:
                message = format_unknown_name("target object", value, self.target.objects)
                raise self.file.build_error(key_path, message, value)
            if source_object in objects:
                raise self.file.build_error(key_path, f"'{source_object}' is mapped twice")
            objects[source_object] = target_object
        return objects

    def _infer_features(self, objects: dict[str, str]) -> dict[int, Expression]:
        implied = match_by_name(self.source.feature_terms, objects, self.target.find_feature)
        return {index: self._get_target_name(match) for index, match in implied.items()}

    def _bind_features(self, path: KeyPath, config: ViewConfig) -> dict[int, Expression]:
        features: dict[int, Expression] = {}
        seen_keys: set[tuple[int, bool]] = set()
        constants = self.statistics.compute_constants(self.source)
        for key, text in config.features.items():
            key_path = (*path, "features", key)
            if (index := self.source.find_feature(key)) is None:
                message = self.source.format_unknown_feature(key)
                raise self.file.build_error(key_path, f"in the source, {message}")
            name, is_by_index = self.source.features[index], "obs[" in key.lower()
            if (index, is_by_index) in seen_keys:
                raise self.file.build_error(key_path, f"'{name}' is mapped twice")
            seen_keys.add((index, is_by_index))
            if constant := find_constant(text):
                expression: Expression = Number(float(constants[constant][index]))
            else:
                expression = self.file.parse_value(key_path, text, self._parse_expression)
            if index in features:
                _log.warning("obs[%d] is %s; the entry with that name is used", index, name)
            if not (is_by_index and index in features):
                features[index] = expression
        return features

    def _bind_actions(
        self, path: KeyPath, config: ViewConfig
    ) -> tuple[dict[int, tuple[int, ...]], dict[tuple[int, int], tuple[float, float]]]:
        actions: dict[int, tuple[int, ...]] = {}
        scales = {}
        for key in config.actions:
            key_path = (*path, "actions", key)
            if (index := self.source.find_action(key)) is None:
                message = self.source.format_unknown_action(key)
                raise self.file.build_error(key_path, f"in the source, {message}")
            if index in actions:
                name = self.source.actions[index]
                raise self.file.build_error(key_path, f"'{name}' is mapped twice")
            targets = []
            for text in config.get_target_actions(key):
                if (target := self.target.find_action(text)) is None:
                    if not self.target.vector:
                        raise self.file.build_error(
                            key_path, self.target.format_unknown_action(text), text
                        )
                    target, scale = self.file.parse_value(key_path, text, self._parse_scaled_action)
                    scales[index, target] = scale
                targets.append(target)
            actions[index] = tuple(dict.fromkeys(targets))
        return actions, scales

    def _parse_scaled_action(self, text: str, location: str) -> tuple[int, tuple[float, float]]:
        """Return the dimension, the factor and the offset of an expression such as `2 * x - 1`."""
        expression = parse_expression(text, location)
        dimensions = set()
        for name in find_names(expression):
            if (dimension := self.target.find_action(str(name.term))) is None:
                raise name.location.build_error(self.target.format_unknown_action(str(name.term)))
            dimensions.add(dimension)
        function: Any = replace_names(expression, lambda _: Name("x"))
        points = np.array([0, 1, -997.0, 0.3, 1013])
        values = Expressions(Schema(["x"], ["a"]), [function]).evaluate(points[:, None])[:, 0]
        factor, offset = (float(f"{x:.12g}") for x in (values[1] - values[0], values[0]))
        if len(dimensions) != 1 or not factor or not np.allclose(values, factor * points + offset):
            raise expression.location.build_error(
                f"expected a linear function of one dimension, such as 2 * {self.target.actions[0]}"
            )
        return dimensions.pop(), (factor, offset)

    def _bind_when(self, path: KeyPath, config: ViewConfig) -> Condition | None:
        if config.when is None:
            return None
        return self.file.parse_value((*path, "when"), config.when, self._parse_condition)

    def _parse_expression(self, text: str, location: str) -> Expression:
        if (index := self.target.find_feature(text)) is not None:
            return self._get_target_name(index)  # A bare feature name never needs quotes.
        expression = parse_expression(text, location)
        Expressions(self.target, [expression])  # Validates the names.
        return self._canonicalize_names(expression)  # type: ignore[return-value]

    def _parse_condition(self, text: str, location: str) -> Condition:
        condition = parse_condition(text, location)
        Conditions(self.target, [condition])  # Validates the names.
        return self._canonicalize_names(condition)  # type: ignore[return-value]

    def _canonicalize_names(self, formula: Formula) -> Formula:
        return replace_names(Scope(self.target).resolve_calls(formula), self._canonicalize_name)

    def _canonicalize_name(self, name: Name) -> Name:
        """Replace `obs[2]`, which would resolve in any task, with a name such as `poleAngle`."""
        index = self.target.find_feature(str(name.term))
        return name if index is None else self._get_target_name(index)

    def _get_target_name(self, feature_index: int) -> Name:
        return Name.from_text(self.target.features[feature_index])
