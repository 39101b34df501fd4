"""Grounding of what follows THEN, into one entry for each action or pair of actions."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from coachable.rules import syntax
from coachable.rules.graph import NO_NODE, TRUE, Op
from coachable.rules.grounding import Grounder
from coachable.rules.names import NameIndex
from coachable.rules.scope import Binding

type Kind = Literal["preferred", "avoided", "pair", "bound", "forbidden", "assigned", "limit"]

_BOUND_SIGNS = {">=": (1,), ">": (1,), "<=": (-1,), "<": (-1,), "==": (1, -1)}
_DISCRETE_DIMENSIONS = NameIndex(["action", "action[0]"])


class GroundConsequence(NamedTuple):
    kind: Kind
    key: tuple[Any, ...]
    """The action's index, then what else identifies an entry of this kind."""
    guard: int = TRUE
    cost: int = NO_NODE
    """With this node, the entry applies only if no other of its consequence costs less."""


def ground_consequence(
    grounder: Grounder, consequence: syntax.Consequence, binding: Binding
) -> Iterator[GroundConsequence]:
    """Yield each grounding of `consequence` that extends `binding`."""
    match consequence:
        case syntax.Prefer():
            yield from _ground_preference(grounder, consequence, binding)
        case syntax.Avoid():
            for action, _ in grounder.ground_actions(consequence.actions, binding):
                yield GroundConsequence("avoided", (action, consequence.margin))
        case syntax.Forbid():
            for action, _ in grounder.ground_actions(consequence.actions, binding):
                yield GroundConsequence("forbidden", (action,))
        case syntax.Bound():
            for action, extended in grounder.ground_actions([consequence.action], binding):
                for value in grounder.ground_values(consequence.value, extended):
                    for sign in _BOUND_SIGNS[consequence.operator]:
                        yield GroundConsequence("bound", (action, sign, value))
        case syntax.SetAction() | syntax.ForbidRange():
            yield from _ground_action_number(grounder, consequence, binding)


def _ground_preference(
    grounder: Grounder, preference: syntax.Prefer, binding: Binding
) -> Iterator[GroundConsequence]:
    graph, objective, margin = grounder.graph, preference.objective, preference.margin
    for action, extended in grounder.ground_actions(preference.actions, binding):
        costs = list(grounder.ground_values(objective.value, extended)) if objective else [NO_NODE]
        for cost in costs:
            if objective and objective.is_maximized:
                cost = graph.add_operation(Op.MULTIPLY, graph.add_constant(-1), cost)
            if not preference.alternatives:
                yield GroundConsequence("preferred", (action, margin), cost=cost)
            for worse, _ in grounder.ground_actions(preference.alternatives, extended):
                if worse != action:
                    yield GroundConsequence("pair", (action, worse, margin), cost=cost)


def _ground_action_number(
    grounder: Grounder, consequence: syntax.SetAction | syntax.ForbidRange, binding: Binding
) -> Iterator[GroundConsequence]:
    graph, schema, name = grounder.graph, grounder.scope.schema, consequence.dimension
    if _DISCRETE_DIMENSIONS.find(str(name.term)) is None:
        hint = "; a condition goes after IF" * isinstance(consequence, syntax.ForbidRange)
        raise name.location.build_error(
            f"expected 'action', the action's number, got '{name}'{hint}"
        )
    numbers = [graph.add_constant(schema.first_action + i) for i in range(len(schema.actions))]
    for value in grounder.ground_values(consequence.value, binding):
        # Far outside the range, all distances would round to the same number.
        clipped = graph.add_operation(Op.MAX, value, numbers[0])
        clipped = graph.add_operation(Op.MIN, clipped, numbers[-1])
        for action in grounder.iterate_actions(consequence.location):
            if isinstance(consequence, syntax.ForbidRange):
                guard = graph.add_comparison(numbers[action], consequence.operator, value)
                yield GroundConsequence("forbidden", (action,), guard)
            else:
                difference = graph.add_operation(Op.SUBTRACT, clipped, numbers[action])
                distance = graph.add_operation(Op.ABS, difference)
                yield GroundConsequence("preferred", (action, None), cost=distance)
