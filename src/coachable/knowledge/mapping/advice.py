"""Translating whole advice through a mapping: statements, consequences and LET definitions."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from coachable.knowledge.mapping.lifting import NameLifter, UntranslatableError
from coachable.knowledge.mapping.views import Mapping, View
from coachable.rules import syntax
from coachable.rules.names import NameIndex
from coachable.rules.rule import format_branch
from coachable.rules.scope import Scope
from coachable.rules.syntax import Advice, Aggregate, Branch, Formula, Name, Number, Statement

_REVERSED_OPERATORS = str.maketrans("<>", "><")


class Translation(NamedTuple):
    advice: Advice
    omissions: list[str]
    """For each rule that was left out, its text and the reason."""


def translate_advice(
    advice: Advice,
    mapping: Mapping,
    reserved_names: Collection[str] = (),
    *,
    is_hard_only: bool = False,
) -> Translation:
    """Translate `advice` once for each view. No LET gets one of `reserved_names`.

    Args:
        is_hard_only: Drop every consequence but FORBID.
    """
    scope, names = Scope(mapping.source, advice.definitions), list(reserved_names)
    statements, definitions, omissions = [], [], []
    for view in mapping.views:
        translator = _ViewTranslator(scope, mapping, view, names)
        branch_lists = [
            tuple(translator.translate_statement(x, is_hard_only)) for x in advice.statements
        ]
        statements += [Statement(branches) for branches in branch_lists if branches]
        definitions += list(translator.definitions.values())
        omissions += translator.omissions
    translated = Advice(tuple(statements), tuple(definitions))
    return Translation(translated, list(dict.fromkeys(omissions)))


class _ViewTranslator:
    """`let_names` lists the names that are taken, and gains those of the new definitions."""

    def __init__(self, scope: Scope, mapping: Mapping, view: View, let_names: list[str]) -> None:
        self._scope, self._mapping, self._view, self._let_names = scope, mapping, view, let_names
        self._names = NameLifter(mapping, view)
        self.definitions: dict[Name, syntax.Definition] = {}  # By the name in the source.
        self.omissions: list[str] = []

    def translate_statement(self, statement: Statement, is_hard_only: bool) -> Iterator[Branch]:
        """A branch with no consequence left becomes a guard on the later ones."""
        when = self._view.when
        guards: list[Any] = [when] if when else []
        guard_variables = set(Scope(self._mapping.target).get_variables(when) if when else ())
        is_hard = any(branch.hard_consequences for branch in statement.branches)
        for index, branch in enumerate(statement.branches):
            try:
                tested = self._translate_variables([branch.condition] if branch.condition else [])
                used = self._translate_variables(branch.expressions)
                bound = sorted(
                    map(self._names.translate_object, self._scope.find_bound_variables(branch))
                )
                if shared := guard_variables & {
                    *tested,
                    *used,
                    *self._list_action_variables(branch),
                }:
                    raise UntranslatableError(f"`when` or an earlier branch also has {min(shared)}")
                tests = (
                    [self._translate_formula(branch.condition, True)] if branch.condition else []
                )
                nodes = branch.hard_consequences if is_hard_only else branch.consequences
                consequences = tuple(
                    [*self._translate_consequence(x, bool(bound or used)) for x in nodes]
                )
            except UntranslatableError as error:
                # Later branches depend on the negation of this one's condition.
                indices = range(index, len(statement.branches))
                self.omissions += [f"{format_branch(statement, i)}: {error}" for i in indices]
                return
            if consequences:
                condition = syntax.build_conjunction(*guards, *tests) if guards or tests else None
                yield Branch(condition, consequences)
            else:
                guards += [_negate_branch(test, bound, is_exact=is_hard) for test in tests]
                guard_variables |= tested.difference(bound)

    def _translate_variables(self, formulas: Iterable[Formula]) -> set[str]:
        variables = {*self._scope.get_variables(formula) for formula in formulas}
        return set(map(self._names.translate_object, variables))

    def _list_action_variables(self, branch: Branch) -> list[str]:
        actions = [
            *self._names.translate_action(x, needs_variables=False) for x in branch.action_names
        ]
        return [*self._mapping.target.resolve_variables(x.arguments).values() for x in actions]

    def _translate_consequence(self, node: syntax.Consequence, has_variables: bool) -> list[Any]:
        """Return none if the view maps none of its actions."""

        def translate_actions(*names: Name) -> tuple[Name, ...]:
            return tuple(
                [*self._names.translate_action(x, needs_variables=has_variables) for x in names]
            )

        if isinstance(node, syntax.SetAction | syntax.ForbidRange):
            if self._mapping.source.vector:
                return [
                    self._translate_dimension(node, x) for x in translate_actions(node.dimension)
                ]
            return [self._translate_action_number(node)]
        if isinstance(node, syntax.Bound):
            value = self._translate_formula(node.value)
            return [syntax.Bound(x, node.operator, value) for x in translate_actions(node.action)]
        if not (actions := translate_actions(*node.actions)):
            return []
        if not isinstance(node, syntax.Prefer):
            return [replace(node, actions=actions)]
        alternatives, objective = translate_actions(*node.alternatives), node.objective
        objective = objective and replace(objective, value=self._translate_formula(objective.value))
        preference = syntax.Prefer(actions, alternatives, node.margin, objective)
        return [preference] if alternatives or not node.alternatives else []

    def _translate_dimension(self, node: syntax.SetAction | syntax.ForbidRange, name: Name) -> Any:
        sources, targets = (
            [grounding.action for grounding in schema.list_groundings(str(x.term))]
            for schema, x in ((self._mapping.source, node.dimension), (self._mapping.target, name))
        )
        pairs = [(x, y) for x in sources for y in self._view.actions.get(x, ()) if y in targets]
        scales = {self._view.scales.get(pair, (1.0, 0.0)) for pair in pairs}
        if len(scales) != 1:
            raise UntranslatableError(f"'{node.dimension}' is scaled differently for its objects")
        if isinstance(node, syntax.ForbidRange) and scales.pop()[0] < 0:
            node = replace(node, operator=node.operator.translate(_REVERSED_OPERATORS))
        value = self._view.convert_value(*pairs[0], self._translate_formula(node.value))
        return replace(node, dimension=name, value=value)

    def _translate_action_number(self, node: syntax.SetAction | syntax.ForbidRange) -> Any:
        """Rescale the number, if the view maps action numbers by a linear function."""
        source, target = self._mapping.source, self._mapping.target
        pairs = [(x, y) for x, targets in self._view.actions.items() for y in targets]
        old, new = np.add(np.reshape(pairs, (-1, 2)), (source.first_action, target.first_action)).T
        scale = (new[-1] - new[0]) / (old[-1] - old[0]) if len(set(old)) > 1 else 0
        if not scale or not np.allclose(new - new[0], scale * (old - old[0])):
            raise UntranslatableError("the mapping of the actions' numbers is not linear")
        value, offset = self._translate_formula(node.value), new[0] - scale * old[0]
        if scale != 1:
            value = syntax.Arithmetic((Number(float(scale)), value), ("*",))
        if offset:
            value = syntax.Arithmetic((value, Number(float(abs(offset)))), ("+-"[int(offset < 0)],))
        if isinstance(node, syntax.ForbidRange) and scale < 0:
            node = replace(node, operator=node.operator.translate(_REVERSED_OPERATORS))
        return replace(node, value=value)

    def _translate_formula(self, formula: Formula, is_condition: bool = False) -> Any:
        if isinstance(formula, Name):
            return self._translate_name(formula, is_condition)
        children = syntax.get_children(formula)
        conditions = children[:0]
        if isinstance(formula, syntax.Not | syntax.And | syntax.Or):
            conditions = children
        elif isinstance(formula, syntax.Conditional):
            conditions = children[:1]
        elif isinstance(formula, Aggregate):
            conditions = children[formula.function != "count" :]
            formula = replace(formula, variable=self._names.translate_object(formula.variable))
        return syntax.map_children(
            formula, lambda node: self._translate_formula(node, any(node is x for x in conditions))
        )

    def _translate_name(self, name: Name, is_condition: bool) -> Any:
        if call := self._scope.find_call(name):
            return self._translate_formula(call)
        if self._scope.find_object(name):
            return Name(self._names.translate_object(name.predicate))
        if let := self._scope.find_definition(name):
            arguments = tuple(map(self._names.translate_object, name.arguments))
            result: Any = Name(self._translate_definition(let).predicate, arguments)
        else:
            result = self._names.translate_feature(name)
        # A binary feature is a condition by itself, but its image may have another range.
        is_binary = is_condition and not self._scope.is_condition(name)
        return syntax.Comparison(result, "!=", Number(0)) if is_binary else result

    def _translate_definition(self, let: syntax.Definition) -> Name:
        if let.name not in self.definitions:
            body, stem = self._translate_formula(let.body), let.name.predicate
            features = (term.predicate for term in self._mapping.target.feature_terms)
            taken = NameIndex(dict.fromkeys([*features, *self._let_names]))
            candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            self._let_names.append(next(x for x in candidates if taken.find(x) is None))
            parameters = tuple(map(self._names.translate_object, let.name.arguments))
            self.definitions[let.name] = syntax.Definition(
                Name(self._let_names[-1], parameters), body
            )
        return self.definitions[let.name].name


def _negate_branch(condition: Any, variables: list[str], *, is_exact: bool) -> syntax.Condition:
    """Return where a branch holds for no object. Unless `is_exact`, a NaN may make it false."""
    if not (variables or is_exact):
        return syntax.Not(condition)
    count: syntax.Expression = syntax.Conditional(condition, Number(1), Number(0))
    for index, variable in enumerate(variables):
        count = (
            Aggregate("sum", count, variable) if index else Aggregate("count", condition, variable)
        )
    return syntax.Comparison(count, "==", Number(0))
