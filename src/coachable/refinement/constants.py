"""The numbers in a draft's soft rules, as a vector to optimize."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from coachable.arrays import Floats
from coachable.induction.lists.assignments import LabeledActions
from coachable.induction.lists.comparisons import round_number
from coachable.induction.lists.draft import Draft, is_constraint
from coachable.induction.lists.labels import LabeledStates
from coachable.rules import syntax
from coachable.rules.scope import Scope
from coachable.rules.syntax import Branch, Formula, Number

_TARGET_CHANGE = 0.04  # One unit of a constant changes this fraction of decisions, or of a range.
_SEARCH_STEPS = 7
_ROUNDING_UNITS = 0.12
_MAX_CONSTANTS = 40


class ConstantSpace:
    """Points are offsets from the draft's constants, in units that each matter about equally."""

    def __init__(self, draft: Draft, labels: LabeledStates | LabeledActions) -> None:
        self._draft, self._labels = draft, labels
        hard = [*statement.branches for statement in draft.others if is_constraint(statement)]
        formulas = filter(None, [*(branch.condition, *branch.expressions) for branch in hard])
        self._fixed_definitions = Scope(labels.schema, draft.definitions).find_used_definitions(
            formulas
        )
        values: list[float] = []

        def record_value(value: float) -> float:
            values.append(value)
            return value

        self._map_constants(record_value)
        self._values = np.array(values)
        self._choices: Any = labels.find_choices(draft.advice)
        self._units = np.zeros(len(values))
        self._units[:_MAX_CONSTANTS] = [
            self._find_unit(index) for index in range(min(len(values), _MAX_CONSTANTS))
        ]
        self._indices = np.flatnonzero(self._units)

    def __len__(self) -> int:
        return len(self._indices)

    def build_draft(self, point: Floats, *, is_rounded: bool = False) -> Draft:
        values, units = self._values.copy(), self._units[self._indices]
        values[self._indices] += point * units
        if is_rounded:
            pairs = zip(self._indices, _ROUNDING_UNITS * units, strict=True)
            for index, tolerance in pairs:
                is_unchanged = abs(values[index] - self._values[index]) < tolerance
                values[index] = (
                    self._values[index] if is_unchanged else round_number(values[index], tolerance)
                )
        return self._set_constants(values.tolist())

    def _find_unit(self, index: int) -> float:
        """Bisect, on a log scale, for the change that has the target's effect or half the most."""

        def compute_change(delta: float) -> float:
            values = self._values + delta * (np.arange(len(self._values)) == index)
            choices: Any = self._labels.find_choices(self._set_constants(values.tolist()).advice)
            return self._labels.measure_change(choices, self._choices)

        stds = self._labels.states.std(axis=0)
        size = abs(self._values[index]) or float(np.median(stds)) or 1
        changes = {sign: compute_change(30 * sign * size) for sign in (1, -1)}
        sign = max(changes, key=changes.__getitem__)
        low, high, target = size / 1000, 30 * size, min(_TARGET_CHANGE, changes[sign] / 2)
        for _ in range(_SEARCH_STEPS if target else 0):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if compute_change(sign * middle) >= target else (middle, high)
        return high if target else 0.0

    def _set_constants(self, values: Iterable[float]) -> Draft:
        iterator = iter(values)
        return self._map_constants(lambda _: next(iterator))

    def _map_constants(self, transform: Callable[[float], float]) -> Draft:
        def map_formula(formula: Formula) -> Any:
            if isinstance(formula, Number):
                return replace(formula, value=transform(formula.value))
            if _is_structural(formula):
                return formula
            mapped = syntax.map_children(formula, map_formula)
            return formula if mapped == formula else _fold_signs(mapped)

        def map_consequence(node: syntax.Consequence) -> syntax.Consequence:
            if isinstance(node, syntax.Prefer) and node.objective:
                return replace(
                    node, objective=replace(node.objective, value=map_formula(node.objective.value))
                )
            return (
                replace(node, value=map_formula(node.value))
                if isinstance(node, syntax.SetAction)
                else node
            )

        def map_branches(branches: tuple[Branch, ...]) -> tuple[Branch, ...]:
            return tuple(
                replace(
                    x,
                    condition=x.condition and map_formula(x.condition),
                    consequences=tuple(map(map_consequence, x.consequences)),
                )
                for x in branches
            )

        draft = self._draft
        return replace(
            draft,
            branches=map_branches(draft.branches),
            others=tuple(
                x if is_constraint(x) else syntax.Statement(map_branches(x.branches))
                for x in draft.others
            ),
            definitions=tuple(
                let if let in self._fixed_definitions else replace(let, body=map_formula(let.body))
                for let in draft.definitions
            ),
        )


def _fold_signs(formula: Formula) -> Formula:
    """Write `a + -2 * b`, which a change of sign leaves, as `a - 2 * b`."""
    if not isinstance(formula, syntax.Arithmetic) or formula.operators[0] not in "+-":
        return formula
    operands, operators = list(formula.operands), list(formula.operators)
    for index, term in enumerate(formula.operands[1:]):
        if isinstance(term, syntax.Arithmetic) and term.operators == ("*",):
            factor, other = term.operands
            if isinstance(factor, Number) and factor.value < 0:
                operands[index + 1] = replace(term, operands=(Number(-factor.value), other))
                operators[index] = "-" if operators[index] == "+" else "+"
    return replace(formula, operands=tuple(operands), operators=tuple(operators))


def _is_structural(formula: Formula) -> bool:
    """Whether its numbers name cases or periods, which a small change would only break."""
    if isinstance(formula, syntax.Arithmetic):
        return bool({"%", "^"} & set(formula.operators))
    is_equality = isinstance(formula, syntax.Comparison) and formula.operator in ("==", "!=")
    return is_equality or isinstance(formula, syntax.Membership)
