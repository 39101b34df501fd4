"""Advice under revision: one decision list that may change, among statements of fixed form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from coachable.rules import syntax
from coachable.rules.syntax import Advice, Branch, Condition, Statement


@dataclass(frozen=True)
class Draft:
    """`branches` are the decision list, which comes at `index` among the `others`."""

    definitions: tuple[syntax.Definition, ...] = ()
    others: tuple[Statement, ...] = ()
    index: int = 0
    branches: tuple[Branch, ...] = ()

    @classmethod
    def from_advice(cls, advice: Advice) -> Self:
        """The longest statement without a constraint is the decision list."""
        statements = advice.statements
        soft = [i for i, statement in enumerate(statements) if not is_constraint(statement)]
        if not soft:
            return cls(advice.definitions, statements, len(statements))
        index = max(soft, key=lambda i: len(statements[i].branches))
        others = statements[:index] + statements[index + 1 :]
        return cls(advice.definitions, others, index, statements[index].branches)

    @property
    def advice(self) -> Advice:
        own = (Statement(self.branches),) if self.branches else ()
        return Advice(self.others[: self.index] + own + self.others[self.index :], self.definitions)

    @property
    def rule_count(self) -> int:
        return len(self.branches) + sum(len(statement.branches) for statement in self.others)

    @property
    def has_default(self) -> bool:
        return bool(self.branches) and self.branches[-1].condition is None

    @property
    def first_rule_index(self) -> int:
        """Of the decision list, among all rules."""
        return sum(len(statement.branches) for statement in self.others[: self.index])

    def splice(self, start: int, stop: int, *branches: Branch) -> Self:
        """Replace `self.branches[start:stop]`. Branches after an unconditional one are dropped."""
        spliced = [*self.branches[:start], *branches, *self.branches[stop:]]
        ends = (index + 1 for index, branch in enumerate(spliced) if branch.condition is None)
        return replace(self, branches=tuple(spliced[: next(ends, None)]))

    def keep_constraints(self) -> Self:
        others = tuple(filter(is_constraint, self.others))
        return replace(self, others=others, index=len(others), branches=())

    def iterate_simplifications(self) -> Iterator[Self]:
        """Yield this draft without one soft statement, one branch or one conjunct."""
        for index, statement in enumerate(self.others):
            if not is_constraint(statement):
                others = self.others[:index] + self.others[index + 1 :]
                yield replace(self, others=others, index=self.index - (index < self.index))
        for index, branch in enumerate(self.branches):
            yield self.splice(index, index + 1)
            conjuncts = list_conjuncts(branch)
            for position in range(len(conjuncts)):
                remaining = conjuncts[:position] + conjuncts[position + 1 :]
                yield self.splice(index, index + 1, with_conjuncts(branch, remaining))


def is_constraint(statement: Statement) -> bool:
    return any(branch.hard_consequences for branch in statement.branches)


def list_conjuncts(branch: Branch) -> list[Condition]:
    if isinstance(branch.condition, syntax.And):
        return list(branch.condition.operands)
    return [] if branch.condition is None else [branch.condition]


def with_conjuncts(branch: Branch, conjuncts: list[Condition]) -> Branch:
    return replace(branch, condition=syntax.build_conjunction(*conjuncts) if conjuncts else None)


def count_comparisons(branch: Branch) -> int:
    formulas = filter(None, [branch.condition, *branch.expressions])
    nodes = [*syntax.walk_tree(formula) for formula in formulas]
    return sum(isinstance(node, syntax.Comparison | syntax.Membership) for node in nodes)
