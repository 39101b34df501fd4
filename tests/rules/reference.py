"""A slow reference interpreter for the syntax trees that `strategies` generates."""

import itertools
import operator

from coachable.rules import syntax
from tests.rules.strategies import ACTIONS, TYPES

DOMAINS = {"Mate": TYPES["Mate"], "Mate2": TYPES["Mate"], "Foe": TYPES["Foe"], "Foe2": TYPES["Foe"]}
OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def list_variable_occurrences(formula):
    names = syntax.find_names(formula)
    return [argument for name in names for argument in name.arguments if argument in DOMAINS]


def iterate_bindings(variables):
    variables = sorted(variables)
    for objects in itertools.product(*map(DOMAINS.get, variables)):
        yield dict(zip(variables, objects, strict=True))


def evaluate_expression(node, state, binding):
    """Return the value of `node`, or None if one of its ground names is not a feature."""
    if isinstance(node, syntax.Number):
        return node.value
    if isinstance(node, syntax.Name):
        return state.get(str(node.term.substitute(binding)))
    operands = [evaluate_expression(child, state, binding) for child in syntax.get_children(node)]
    if None in operands:
        return None
    result, *tail = operands
    if isinstance(node, syntax.Negative):
        return -result
    if isinstance(node, syntax.Call):
        return {"abs": abs, "min": min, "max": max}[node.function](*operands)
    for symbol, operand in zip(node.operators, tail, strict=True):
        result = OPERATORS[symbol](result, operand)
    return result


def evaluate_condition(node, state, binding):
    """Return 1 (true), 0 (false) or 0.5 (a comparison of a missing feature), in Kleene logic."""
    subconditions = [] if isinstance(node, syntax.Comparison) else syntax.get_children(node)
    occurrences = list_variable_occurrences(node)
    child_occurrences = [list_variable_occurrences(child) for child in subconditions]
    quantified = {
        variable
        for variable in occurrences
        if variable not in binding
        and all(child.count(variable) < occurrences.count(variable) for child in child_occurrences)
    }
    if quantified:
        bindings = (binding | extension for extension in iterate_bindings(quantified))
        return int(any(evaluate_condition(node, state, extended) == 1 for extended in bindings))
    if isinstance(node, syntax.Comparison):
        operands = [evaluate_expression(side, state, binding) for side in (node.left, node.right)]
        return 0.5 if None in operands else int(OPERATORS[node.operator](*operands))
    values = [evaluate_condition(child, state, binding) for child in subconditions]
    if isinstance(node, syntax.Not):
        return 1 - values[0]
    return min(values) if isinstance(node, syntax.And) else max(values)


def compute_preferences(statement, state):
    """Return (branch index, better, worse) for each preference that applies in `state`."""
    for index, branch in enumerate(statement.branches):
        condition, pairs = branch.condition, []
        variables = {
            variable
            for consequence in branch.consequences
            for name in list_action_names(consequence)
            for variable in list_variable_occurrences(name)
        }
        for binding in iterate_bindings(variables):
            if condition is None or evaluate_condition(condition, state, binding) == 1:
                for consequence in branch.consequences:
                    pairs += ground_consequence(consequence, binding)
        if pairs:
            preferred = {better for better, _ in pairs}
            avoided = {worse for better, worse in pairs if better is None}
            return {
                (index, better, worse)
                for first, second in pairs
                for better in ([first] if first else set(ACTIONS) - avoided)
                for worse in ([second] if second else set(ACTIONS) - preferred)
            }
    return set()


def list_action_names(consequence):
    alternatives = consequence.alternatives if isinstance(consequence, syntax.Prefer) else ()
    return consequence.actions + alternatives


def ground_consequence(consequence, binding):
    """Return (better, worse) pairs, in which None means all other actions."""
    actions = [str(name.term.substitute(binding)) for name in consequence.actions]
    if isinstance(consequence, syntax.Avoid):
        return [(None, action) for action in actions]
    alternatives = [str(name.term.substitute(binding)) for name in consequence.alternatives]
    pairs = itertools.product(actions, alternatives or [None])
    return [(better, worse) for better, worse in pairs if better != worse]
