"""Standalone conditions and expressions, compiled for one task."""

import itertools
from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from coachable.arrays import Bools, Floats
from coachable.rules.graph import Graph
from coachable.rules.grounding import Grounder
from coachable.rules.program import Program
from coachable.rules.schema import Schema
from coachable.rules.scope import Binding, Scope
from coachable.rules.states import to_state_batch
from coachable.rules.syntax import Condition, Definition, Expression


class _CompiledConditions:
    """Conditions, each compiled once per binding.

    Args:
        bindings: Assignments of objects to some of the variables, such as those from
            `schema.list_groundings(action)` or `schema.iterate_bindings(variables)`.
        definitions: The LET definitions that the conditions may use.
    """

    _ground: Callable[[Grounder, Condition, Binding], int]

    def __init__(
        self,
        schema: Schema,
        conditions: Sequence[Condition],
        bindings: Sequence[Binding] = ({},),
        definitions: Sequence[Definition] = (),
    ) -> None:
        grounder = Grounder(Scope(schema, definitions), Graph(schema.precisions))
        pairs = itertools.product(conditions, bindings)
        self.graph, self.nodes = grounder.graph, [self._ground(grounder, *pair) for pair in pairs]
        self._program = Program(self.graph, self.nodes)
        self._feature_count = len(schema.features)
        self._shape = len(conditions), len(bindings)


class Conditions(_CompiledConditions):
    """Truth values of conditions. Variables outside the binding are existentially quantified."""

    _ground = staticmethod(Grounder.ground_condition)

    def evaluate(self, states: ArrayLike) -> Bools:
        """Return an array of shape (states, conditions, bindings)."""
        satisfied = self._program.compute_booleans(to_state_batch(states, self._feature_count))
        return satisfied.reshape(len(satisfied), *self._shape)


class GroundingCounts(_CompiledConditions):
    """The number of assignments to the unbound variables that satisfy each condition."""

    _ground = staticmethod(Grounder.ground_count)

    def evaluate(self, states: ArrayLike) -> Floats:
        """Return an array of shape (states, conditions, bindings)."""
        true_counts = self._program.compute_values(to_state_batch(states, self._feature_count))
        return true_counts.reshape(len(true_counts), *self._shape)


class Expressions:
    """The values of expressions that have no variables."""

    def __init__(
        self,
        schema: Schema,
        expressions: Sequence[Expression],
        definitions: Sequence[Definition] = (),
    ) -> None:
        grounder = Grounder(Scope(schema, definitions), Graph(schema.precisions))
        self.nodes = [_ground_closed_expression(grounder, formula) for formula in expressions]
        self.graph, self._program = grounder.graph, Program(grounder.graph, self.nodes)
        self._feature_count = len(schema.features)

    def evaluate(self, states: ArrayLike) -> Floats:
        """Return an array of shape (states, expressions)."""
        return self._program.compute_values(to_state_batch(states, self._feature_count))


def _ground_closed_expression(grounder: Grounder, expression: Expression) -> int:
    if variables := grounder.scope.get_required_variables(expression):
        raise expression.location.build_error(f"'{min(variables)}' is a variable, not an object")
    if (node := grounder.ground_expression(expression, {})) is None:
        raise expression.location.build_error(f"'{expression}' refers to no feature of the task")
    return node
