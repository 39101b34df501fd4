"""Validation and preprocessing of a rule learner's arguments, and its result type."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from coachable.arrays import Bools
from coachable.errors import CoachableError, format_unknown_name
from coachable.induction.clauses import Clause, build_condition, compute_coverage
from coachable.induction.examples import LabeledExamples
from coachable.induction.objectives import compute_literal_penalty
from coachable.induction.space import LiteralSpace
from coachable.induction.templates import NameFilter, build_templates
from coachable.rules.names import NameIndex
from coachable.rules.schema import Schema
from coachable.rules.scope import Binding
from coachable.rules.states import to_state_batch
from coachable.rules.syntax import Boolean, Branch, Condition, Name, Prefer, Statement
lazy from coachable.rules.formulas import Conditions  # Imports numba, which learning does not need.

MAX_SEARCH_EXAMPLES = 12_000  # Final thresholds and scores use all examples.

type FeatureSelection = Collection[str] | Callable[[Name], bool]


@dataclass(frozen=True)
class LearnedRule:
    """A rule and its training metrics. `str` gives advice, or the condition if `action` is None."""

    condition: Condition
    action: Name | None
    precision: float
    recall: float
    schema: Schema = field(repr=False)

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0

    def matches(self, states: ArrayLike) -> Bools:
        """Return where the condition is true: (states, groundings of the action)."""
        return self._evaluator.evaluate(states)[:, 0]

    def __str__(self) -> str:
        if self.action is None:
            return str(self.condition)
        condition = None if self.condition == Boolean(True) else self.condition
        return str(Statement((Branch(condition, (Prefer((self.action,)),)),)))

    @cached_property
    def _evaluator(self) -> Conditions:
        action = str(self.action.term) if self.action else None
        return Conditions(self.schema, [self.condition], list_bindings(self.schema, action))


def list_bindings(schema: Schema, action: str | None) -> Sequence[Binding]:
    return [{}] if action is None else [ground.binding for ground in schema.list_groundings(action)]


class InductionProblem:
    def __init__(
        self,
        schema: Schema,
        states: ArrayLike,
        labels: ArrayLike,
        action: str | int | None,
        label_mask: ArrayLike | None,
        only: FeatureSelection | None,
        rng: np.random.Generator,
    ) -> None:
        self._schema = schema
        self._action = None if action is None else Name.from_text(str(action))
        bindings = list_bindings(schema, None if action is None else str(action))
        if not bindings:
            raise CoachableError(f"action: expected an action of this task, got '{action}'")
        self._head_variables = list(bindings[0])
        states = to_state_batch(states, len(schema.features))
        shape = len(states), len(bindings)
        positive = _validate_mask("labels", labels, shape)
        labeled = True if label_mask is None else _validate_mask("labelled", label_mask, shape)
        self.examples = LabeledExamples.from_masks(states, positive & labeled, ~positive & labeled)
        if not self.examples.positive_count:
            raise CoachableError("labels: expected at least one true label, got none")
        subsample = self.examples.draw_subsample(MAX_SEARCH_EXAMPLES, rng)
        name_filter = None if only is None else _build_name_filter(schema, only)
        templates = build_templates(schema, bindings, subsample.states, name_filter)
        if not templates:
            raise CoachableError(f"expected a feature that a rule can use, got none with {only=}")
        self.space = LiteralSpace(schema, templates, subsample)
        self.literal_penalty = compute_literal_penalty(subsample.positive_count)

    def build_rule(self, clauses: Sequence[Clause]) -> LearnedRule:
        covered = compute_coverage(clauses, self.examples)
        true_positives, false_positives = self.examples.count_covered(covered)
        precision = true_positives / max(true_positives + false_positives, 1)
        recall = true_positives / self.examples.positive_count
        condition = build_condition(self._schema, clauses, self._head_variables)
        return LearnedRule(condition, self._action, precision, recall, self._schema)


def _validate_mask(parameter: str, values: ArrayLike, shape: tuple[int, int]) -> Bools:
    array = np.asarray(values)
    if array.shape != shape and (*array.shape, 1) != shape:
        expected = f"shape {shape}, a row per state and a column per grounding of the action"
        raise CoachableError(f"{parameter}: expected {expected}, got {array.shape}")
    if array.dtype != np.bool_ and (invalid := array[~np.isin(array, (0, 1))]).size:
        raise CoachableError(f"{parameter}: expected true or false, got {invalid[0]}")
    return array.astype(np.bool_).reshape(shape)


def _build_name_filter(schema: Schema, only: FeatureSelection) -> NameFilter:
    if callable(only):
        return lambda name, _: only(name)
    predicates = NameIndex(dict.fromkeys(term.predicate for term in schema.feature_terms))
    allowed = np.zeros(len(schema.features), np.bool_)
    for name in [only] if isinstance(only, str) else only:
        if (index := predicates.find(name)) is not None:
            allowed |= [term.predicate == predicates.names[index] for term in schema.feature_terms]
        elif (column := schema.find_feature(name)) is not None:
            allowed[column] = True
        else:
            valid_names = [*predicates.names, *schema.features]
            raise CoachableError(format_unknown_name("feature", name, valid_names))
    return lambda _, columns: bool(allowed[columns].all())
