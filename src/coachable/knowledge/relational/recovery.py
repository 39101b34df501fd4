"""Recovery rules (the option `escapes`), for a new object that is closer than any in the source.

The source has no data on such states or on the new object's behavior. Its rollouts do show which
actions increase the separation from an object of that type, and so return to its distribution.

A separation is a non-negative feature that names the object, such as a distance or an angle.
Objects of a type that actions take as arguments are the agent's choices, and trigger no recovery.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.arrays import Floats
from coachable.knowledge.mapping.views import Mapping
from coachable.knowledge.relational.method_selection import find_new_arguments, find_new_objects
from coachable.knowledge.relational.rollouts import SourceRollouts
from coachable.knowledge.relational.shared_skills import TRUE, Skill, conjoin
from coachable.rules.names import Term
from coachable.rules.syntax import Comparison, Condition, Name, Number, build_disjunction

RECOVERY_COMMENT = "A new object is closer than any in the source. These actions add separation."

_THRESHOLD_QUANTILE = 0.005
"""A separation below this quantile of the source's steps is out of distribution."""
_MAX_ROUNDING_ERROR = 0.1
"""Of a threshold, in standard deviations of the separation."""
_MIN_STEP_COUNT = 20
_MIN_RELATIVE_INCREASE = 0.1
"""As a fraction of the threshold."""


class RecoveryRule(NamedTuple):
    trigger_condition: Condition
    """A new object is too close. Like the other fields, it is in the target's names."""
    actions: tuple[Name, ...]
    guard: Condition
    """The action's argument is as far from new objects as in the action's successful uses."""


def find_recovery_rules(
    mapping: Mapping, skills: list[Skill], rollouts: SourceRollouts, target_states: Floats
) -> Iterator[RecoveryRule]:
    """Yield the rules of each trigger, best first, up to the first skill that needs no guard.

    A trigger that holds in none of `target_states` is omitted. That happens if objects are numbered
    by distance and the new one is last.
    """
    separations = _SeparationFeatures(mapping)
    effects = [_SkillEffect(skill, separations, rollouts) for skill in skills]
    successful_states = rollouts.transitions.states[rollouts.in_successful_episode]
    for target_columns, columns in separations.group_trigger_columns().items():
        threshold = _compute_threshold(successful_states[:, columns].min(axis=1))
        if not (target_states[:, target_columns] < threshold).any():
            continue
        names = (Name.from_text(mapping.target.features[column]) for column in target_columns)
        trigger_condition = build_disjunction(
            *(Comparison(name, "<", Number(threshold)) for name in names)
        )
        increases = {effect: effect.predict_increase(columns, threshold / 2) for effect in effects}
        min_increase = _MIN_RELATIVE_INCREASE * threshold
        candidates = (effect for effect in effects if increases[effect] > min_increase)
        for effect in sorted(candidates, key=increases.__getitem__, reverse=True):
            rules = list(effect.build_rules(trigger_condition))
            yield from rules
            if any(rule.guard == TRUE for rule in rules):
                break


class _SeparationFeatures:
    """The source's separations from objects of a type that has new objects in the target."""

    def __init__(self, mapping: Mapping) -> None:
        self.source, self._target = mapping.source, mapping.target
        self._action_args = {name for term in self._target.action_terms for name in term.arguments}
        new_objects = find_new_objects(mapping)
        self._untyped = [name for name in find_new_arguments(mapping) if name not in new_objects]
        self._new_peers: dict[str, list[str]] = defaultdict(list)
        for objects in filter(self._action_args.isdisjoint, self._target.types.values()):
            for name in objects:
                self._new_peers[name] += filter(new_objects.__contains__, objects)
        is_non_negative = ~self.source.categorical & (mapping.source_statistics.minimum >= 0)
        self.terms = {
            column: image.term
            for column, image in enumerate(mapping.base.features)
            if is_non_negative[column]
            and isinstance(image, Name)
            and self.find_counterparts(image.term, include_untyped=True)
        }
        """The target's term for each source column."""

    def group_trigger_columns(self) -> dict[tuple[int, ...], list[int]]:
        """Group the source columns that name no action argument by their counterparts' columns."""
        groups = defaultdict(list)
        for column, term in self.terms.items():
            if self._action_args.isdisjoint(term.arguments):
                names = map(str, self.find_counterparts(term))
                groups[tuple(map(self._target.get_feature_index, names))].append(column)
        return groups

    def find_counterparts(self, term: Term, *, include_untyped: bool = False) -> list[Term]:
        """Return the target features that replace an object of `term` with a new one of its type.

        With `include_untyped`, a new untyped argument such as `ClosestDefender` may replace it too.
        """
        terms = (
            term.substitute({name: new_name})
            for name in term.arguments
            if self._new_peers[name]
            for new_name in self._new_peers[name] + (self._untyped if include_untyped else [])
        )
        return list(filter(self._has_grounding, dict.fromkeys(terms)))

    def _has_grounding(self, term: Term) -> bool:
        bindings = self._target.iterate_bindings(filter(self._target.find_variable, term.arguments))
        names = (str(term.substitute(binding)) for binding in bindings)
        return any(self._target.find_feature(name) is not None for name in names)


class _SkillEffect:
    """A skill's effect on separations, from its successful non-terminal transitions."""

    def __init__(self, skill: Skill, separations: _SeparationFeatures, rollouts: SourceRollouts):
        self._skill, self._separations = skill, separations
        batch = rollouts.transitions
        is_usable = ~batch.terminated & (batch.succeeded != 0)
        rows, groundings = np.nonzero(skill.select_columns(rollouts.is_taken) & is_usable[:, None])
        self._batch = batch[rows]
        columns_by_name = defaultdict(list)
        for binding, _ in skill.groundings:
            variables = {name: variable for variable, name in binding.items()}
            for column in separations.terms:
                term = separations.source.feature_terms[column]
                if not variables.keys().isdisjoint(term.arguments):
                    columns_by_name[Name(*term.substitute(variables))].append(column)
        self._argument_separations = {
            name: batch.states[rows, np.array(columns)[groundings]]
            for name, columns in columns_by_name.items()
            if len(columns) == len(skill.groundings) and skill.is_shared(name)
        }

    def predict_increase(self, columns: list[int], separation: float) -> float:
        """Return the predicted change in the minimum of `columns`, when that equals `separation`.

        The model is linear in that minimum and in the separations of the action's argument: after
        a pass, the ball holder's separation is the one that the receiver had.
        """
        if len(self._batch) < _MIN_STEP_COUNT:
            return 0.0
        before = self._batch.states[:, columns].min(axis=1)
        change = self._batch.next_states[:, columns].min(axis=1) - before
        regressors = np.column_stack([before, *self._argument_separations.values()])
        slope = np.linalg.lstsq(regressors - regressors.mean(axis=0), change)[0][0]
        return float(change.mean() + slope * (separation - before.mean()))

    def build_rules(self, trigger_condition: Condition) -> Iterator[RecoveryRule]:
        lower_bounds = [
            Comparison(name, ">", Number(_compute_threshold(values)))
            for name, values in self._argument_separations.items()
        ]
        find_counterparts = self._separations.find_counterparts
        for actions, bounds, when in self._skill.translate_conditions(lower_bounds):
            guards = [
                Comparison(Name(*term), ">", bound.right)
                for bound in bounds
                if isinstance(bound, Comparison) and isinstance(bound.left, Name)
                for term in find_counterparts(bound.left.term, include_untyped=True)
            ]
            yield RecoveryRule(trigger_condition, actions, conjoin(when, *guards))


def _compute_threshold(separations: Floats) -> float:
    """Return the quantile with two digits, or more if they are too coarse for `separations`."""
    quantile = float(np.quantile(separations, _THRESHOLD_QUANTILE))
    tolerance = _MAX_ROUNDING_ERROR * separations.std()
    rounded = (float(f"{quantile:.{digits}g}") for digits in range(2, 17))
    return next((value for value in rounded if abs(value - quantile) <= tolerance), quantile)
