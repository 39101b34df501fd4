"""Grounding of SET and FORBID for a task whose actions have several dimensions."""

from collections.abc import Iterator

import numpy as np

from coachable.rules import syntax
from coachable.rules.action_vector import ActionVector
from coachable.rules.consequences import GroundConsequence
from coachable.rules.graph import Graph, Op
from coachable.rules.grounding import Grounder
from coachable.rules.scope import Binding


def ground_vector_consequence(
    grounder: Grounder, consequence: syntax.Consequence, binding: Binding
) -> Iterator[GroundConsequence]:
    """Yield each grounding of `consequence` that extends `binding`."""
    schema = grounder.scope.schema
    assert schema.vector is not None
    if not isinstance(consequence, syntax.SetAction | syntax.ForbidRange):
        name = syntax.format_name(schema.actions[0])
        raise consequence.location.build_error(
            f"this task's action has dimensions: write SET {name} = …, or FORBID {name} > …"
        )
    for dimension, extended in grounder.ground_actions([consequence.dimension], binding):
        for value in grounder.ground_values(consequence.value, extended):
            if isinstance(consequence, syntax.SetAction):
                yield GroundConsequence("assigned", (dimension, value))
            else:
                yield from _ground_range(
                    grounder.graph, schema.vector, consequence, dimension, value
                )


def _ground_range(
    graph: Graph, vector: ActionVector, node: syntax.ForbidRange, dimension: int, value: int
) -> Iterator[GroundConsequence]:
    if vector.is_categorical:
        for column in np.flatnonzero(vector.column_dimensions == dimension).tolist():
            category = graph.add_constant(vector.column_values[column])
            guard = graph.add_comparison(category, node.operator, value)
            yield GroundConsequence("forbidden", (column,), guard)
        return
    if node.operator == "==":
        raise node.location.build_error("a continuous action needs a bound: use <, <=, > or >=")
    # Each is an upper limit on sign * action. `!=` gives both, which leaves only the value.
    for sign in (1, -1) if node.operator == "!=" else (1 if ">" in node.operator else -1,):
        limit = value if sign > 0 else _negate(graph, value)
        is_strict = node.operator in ("<=", ">=")
        if node.operator != "!=":
            limit = _round_down(graph, vector, limit, is_strict=is_strict)
        yield GroundConsequence("limit", (dimension, sign, limit))


def _round_down(graph: Graph, vector: ActionVector, limit: int, *, is_strict: bool) -> int:
    """Return a limit that the cast to the space's dtype cannot exceed or, if strict, reach."""
    if vector.is_integer:
        if not is_strict:
            return graph.add_operation(Op.FLOOR, limit)
        floor = graph.add_operation(Op.FLOOR, _negate(graph, limit))
        return graph.add_operation(Op.SUBTRACT, graph.add_constant(-1), floor)
    info, (op, _, _, value) = np.finfo(vector.dtype), graph.nodes[limit]
    is_exact = (
        op == Op.CONSTANT and abs(value) < info.max and float(info.dtype.type(value)) == value
    )
    if not is_strict and (is_exact or info.bits == 64):
        return limit
    # Unlike a margin that is subtracted, a product keeps an infinite limit.
    scales = (graph.add_constant(1 + sign * float(info.eps)) for sign in (1, -1))
    limit = graph.add_operation(
        Op.MIN, *(graph.add_operation(Op.MULTIPLY, limit, x) for x in scales)
    )
    margin = graph.add_constant(float(info.tiny))  # For a limit that would underflow.
    if not is_strict:
        is_nonzero = graph.add_comparison(limit, "!=", graph.add_constant(0))
        margin = graph.add_reduction(Op.ADD, [(margin, is_nonzero)])
    return graph.add_operation(Op.SUBTRACT, limit, margin)


def _negate(graph: Graph, node: int) -> int:
    return graph.add_operation(Op.MULTIPLY, graph.add_constant(-1), node)
