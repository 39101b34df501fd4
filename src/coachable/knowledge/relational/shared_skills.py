"""The skills that two tasks share, and the translation of their rules from source to target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Ints
from coachable.errors import InapplicableMethodError
from coachable.induction.templates import generate_variable_names
from coachable.knowledge.inputs import Source, Target
from coachable.knowledge.mapping.translation import RuleTranslator
from coachable.knowledge.mapping.views import Mapping
from coachable.rules.schema import Grounding, Schema
from coachable.rules.scope import Binding
from coachable.rules.syntax import (
    And,
    Boolean,
    Branch,
    Condition,
    Consequence,
    Name,
    Statement,
    build_conjunction,
    replace_names,
)

TRUE = Boolean(True)


class Translation(NamedTuple):
    """Actions and their conditions, in the target's names."""

    actions: tuple[Name, ...]
    conditions: tuple[Condition, ...]
    when: Condition | None
    """The condition under which the mapping applies."""


class _ActionMapping(NamedTuple):
    """The mapping of one grounding of a skill to one target action."""

    when: Condition | None
    translator: RuleTranslator
    binding: Binding
    target_action: int

    def translate(self, conditions: Sequence[Condition]) -> tuple[Condition, ...]:
        """Return the translated conditions, omitting those that have no translation."""
        formulas = map(self.translator.translate_formula, conditions)
        return tuple(formula for formula in formulas if isinstance(formula, Condition))


@dataclass(frozen=True, eq=False)
class Skill:
    """A source action, or an action class such as `pass(Teammate)`, that maps to the target."""

    name: Name
    groundings: list[Grounding]
    _action_mappings: list[_ActionMapping]
    _mapping: Mapping
    _out_of_range_features: frozenset[int]

    def __str__(self) -> str:
        return str(self.name.term)

    @cached_property
    def actions(self) -> Ints:
        return np.array([grounding.action for grounding in self.groundings])

    @property
    def head(self) -> str | None:
        """The rule head for induction; None if the skill has no variables."""
        return str(self) if self.groundings[0].binding else None

    def select_columns[T: np.generic](self, table: NDArray[T]) -> NDArray[T]:
        """Return (steps, groundings) from (steps, actions)."""
        return table[:, self.actions]

    def is_shared(self, feature: Name) -> bool:
        """Return whether a rule with the skill as its head may use `feature`."""
        # With one teammate, `a1` and `Teammate` fit equally well but only the variable generalizes.
        sole_objects = self.groundings[0].binding.values() if len(self.groundings) == 1 else ()
        return set(sole_objects).isdisjoint(feature.arguments) and all(
            self._is_translatable(_bind_name(feature, entry.binding), entry)
            for entry in self._action_mappings
        )

    def is_shared_unbound(self, feature: Name) -> bool:
        """Return whether a rule without a head, whose variables are all free, may use `feature`."""
        return all(self._is_translatable(feature, entry) for entry in self._action_mappings)

    def translate_conditions(self, conditions: Sequence[Condition]) -> list[Translation]:
        """Return one translation for each distinct mapping of the skill's actions."""
        translations = (self._translate(conditions, entry) for entry in self._action_mappings)
        return list(dict.fromkeys(translations))

    def translate_rule(self, body: Condition) -> Iterator[tuple[tuple[Name, ...], Condition]]:
        """Yield the actions and the body of each translation, with `when` conjoined to the body."""
        for actions, conditions, when in self.translate_conditions([body]):
            yield actions, conjoin(when, conditions[0])

    def translate_unbound(self, body: Condition) -> list[Condition]:
        """Return the distinct translations of a rule body without a head, `when` included."""
        bodies = (conjoin(item.when, item.translate([body])[0]) for item in self._action_mappings)
        return list(dict.fromkeys(bodies))

    def _is_translatable(self, feature: Name, entry: _ActionMapping) -> bool:
        column = self._mapping.source.find_feature(str(feature.term))
        is_in_range = column not in self._out_of_range_features
        return is_in_range and entry.translator.translate_feature(feature) is not None

    def _translate(self, conditions: Sequence[Condition], entry: _ActionMapping) -> Translation:
        """Keep the variables if the result is equivalent, so that the rule covers new objects."""
        target = self._mapping.target
        ground = entry.translate(_bind_conditions(conditions, entry.binding))
        lifted = entry.translate(conditions)
        if len(lifted) == len(conditions):
            for action in entry.translator.translate_action(self.name):
                for binding, index in target.list_groundings(str(action.term)):
                    if index == entry.target_action and ground == _bind_conditions(lifted, binding):
                        return Translation((action,), lifted, entry.when)
        ground_action = Name.from_text(target.actions[entry.target_action])
        return Translation((ground_action,), ground, entry.when)


def find_shared_skills(source: Source, target: Target, mapping: Mapping) -> list[Skill]:
    """Return the mapped skills whose rules can use at least one shared feature."""
    translators = [RuleTranslator(mapping, view) for view in mapping.views]
    out_of_range_features = frozenset(_find_out_of_range_features(source, mapping))
    features = list(map(Name.from_text, source.schema.features))
    mapped_features = list(filter(translators[0].translate_feature, features))
    skills = []
    for name in _list_action_classes(source.schema, mapped_features):
        groundings = source.schema.list_groundings(str(name.term))
        action_mappings = [
            _ActionMapping(view.when, translator, binding, target_action)
            for view, translator in zip(mapping.views, translators, strict=True)
            for binding, action in groundings
            for target_action in view.actions.get(action, ())
        ]
        skill = Skill(name, groundings, action_mappings, mapping, out_of_range_features)
        if action_mappings and any(map(skill.is_shared_unbound, features)):
            skills.append(skill)
    if not skills:
        raise InapplicableMethodError(
            f"{source.label} and {target.label} have no predicate in common, so no rule can be "
            "translated: pair some features under [features] in a mapping"
        )
    return skills


def conjoin(*conditions: Condition | None) -> Condition:
    """Return the flattened conjunction of `conditions`, skipping None and TRUE."""
    conjuncts: list[Condition] = []
    for condition in conditions:
        if condition is not None and condition != TRUE:
            conjuncts += condition.operands if isinstance(condition, And) else [condition]
    return build_conjunction(*conjuncts)


def format_rule(condition: Condition | None, consequence: Consequence) -> str:
    return str(Statement((Branch(None if condition == TRUE else condition, (consequence,)),)))


def _list_action_classes(schema: Schema, features: list[Name]) -> list[Name]:
    """Return the actions, with a variable for each object of a type that `features` distinguish."""
    feature_objects = {argument for feature in features for argument in feature.arguments}
    object_types = {
        object_name: type_name
        for type_name, objects in reversed(schema.types.items())
        if len(feature_objects.intersection(objects)) >= min(len(objects), 2)
        for object_name in objects
    }
    classes = []
    for term in schema.action_terms:
        variables: dict[str, str] = {}
        for argument in filter(object_types.__contains__, term.arguments):
            names = generate_variable_names(schema, object_types[argument], [*variables.values()])
            variables.setdefault(argument, next(names))
        classes.append(Name(*term.substitute(variables)))
    return list(dict.fromkeys(classes))


def _find_out_of_range_features(source: Source, mapping: Mapping) -> Iterator[int]:
    """Yield the source columns whose median is outside the bounds of the mapped target feature."""
    target, medians = mapping.target, np.median(source.states, axis=0)
    for column, image in enumerate(mapping.base.features):
        index = target.find_feature(str(image.term)) if isinstance(image, Name) else None
        if index is not None and not target.low[index] <= medians[column] <= target.high[index]:
            yield column


def _bind_name(name: Name, binding: Binding) -> Name:
    return Name(*name.term.substitute(binding))


def _bind_conditions(conditions: Sequence[Condition], binding: Binding) -> tuple[Condition, ...]:
    bound = (replace_names(item, lambda name: _bind_name(name, binding)) for item in conditions)
    return tuple(bound)  # type: ignore[arg-type]
