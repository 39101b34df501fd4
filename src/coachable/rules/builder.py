"""Conversion of Lark's parse tree to the syntax tree, with the checks that the grammar omits."""

import itertools
import math
from typing import Any

from lark import Token, Tree

from coachable.rules import syntax
from coachable.rules.locations import SourceLocation
from coachable.rules.syntax import Branch, Call, Condition, Expression, Formula, Name, Number
from coachable.rules.syntax_errors import (
    AGGREGATE_HINT,
    CONSEQUENCE_HINT,
    DECIMAL_COMMA_HINT,
    build_type_error,
    is_decimal_comma,
    validate_arity,
)

type _Names = tuple[Name, ...]
type _Consequences = tuple[syntax.Consequence, ...]

_Argument = Name | Number | syntax.Boolean
_OPERATOR_ALIASES = {"<=": "≤⩽≦", ">=": "≥⩾≧", "!=": ("≠", "<>"), "==": "=", "^": ("**",)}
_OPERATORS = {alias: name for name, aliases in _OPERATOR_ALIASES.items() for alias in aliases}


def require_condition(formula: Formula) -> Condition:
    if not isinstance(formula, Condition):
        raise build_type_error(formula, expected="condition")
    return formula


def require_expression(formula: Formula) -> Expression:
    if not isinstance(formula, Expression):
        raise build_type_error(formula, expected="number")
    return formula


class TreeBuilder:
    """Has a method `build_x` for each grammar rule `x`, which receives that rule's children."""

    def __init__(self, origin: SourceLocation) -> None:
        self._locate = origin.locate_token

    def visit(self, node: Tree[Token] | Token | None) -> Any:
        if not isinstance(node, Tree):
            return node
        return getattr(self, f"build_{node.data}")(*map(self.visit, node.children))

    def build_advice(self, *entries: Any) -> tuple[tuple[Any, ...], ...]:
        return tuple(
            tuple(entry for entry in entries if isinstance(entry, entry_type))
            for entry_type in (syntax.Statement, syntax.Definition)
        )

    def build_definition(self, *children: Any) -> syntax.Definition:
        _, name, _, body = children
        if isinstance(name, Call):
            raise name.location.build_error(f"'{name.function}' is a function; choose another name")
        return syntax.Definition(name, body)

    def build_always(self, keyword: Token, consequences: _Consequences) -> syntax.Statement:
        return syntax.Statement((self.build_else_branch(keyword, consequences),))

    def build_statement(self, *branches: Branch) -> syntax.Statement:
        return syntax.Statement(branches)

    def build_branch(self, keyword: Token, *children: Any) -> Branch:
        condition, _, consequences = children[-3:]
        return Branch(require_condition(condition), consequences, location=self._locate(keyword))

    def build_else_branch(self, keyword: Token, consequences: _Consequences) -> Branch:
        return Branch(None, consequences, location=self._locate(keyword))

    def build_consequences(self, *children: Any) -> _Consequences:
        return children[::2]

    def build_prefer(self, keyword: Token, actions: _Names, *clauses: Any) -> syntax.Prefer:
        location, by_type = self._locate(keyword), {type(clause): clause for clause in clauses}
        if len(by_type) < len(clauses):
            raise location.build_error("PREFER takes one TO, one BY and one objective at most")
        fields = by_type.get(tuple, ()), by_type.get(float), by_type.get(syntax.Objective)
        return syntax.Prefer(actions, *fields, location=location)

    def build_objective(self, keyword: Token, value: Formula) -> syntax.Objective:
        return syntax.Objective(require_expression(value), keyword.type == "MAXIMIZING")

    def build_forbid(self, keyword: Token, actions: _Names) -> syntax.Forbid:
        return syntax.Forbid(actions, location=self._locate(keyword))

    def build_forbid_range(self, keyword: Token, *children: Any) -> syntax.ForbidRange:
        dimension, symbol, value = children
        fields = (
            _require_dimension(dimension),
            _normalize_operator(symbol),
            require_expression(value),
        )
        return syntax.ForbidRange(*fields, location=self._locate(keyword))

    def build_set_action(self, keyword: Token, *children: Any) -> syntax.SetAction:
        dimension, _, value = children
        fields = _require_dimension(dimension), require_expression(value)
        return syntax.SetAction(*fields, location=self._locate(keyword))

    def build_avoid(self, keyword: Token, actions: _Names, margin: float | None) -> syntax.Avoid:
        return syntax.Avoid(actions, margin, location=self._locate(keyword))

    def build_bound(self, head: Token, action: Name, symbol: Token, value: Formula) -> syntax.Bound:
        location, operator = self._locate(head), _normalize_operator(symbol)
        if head.casefold() != "q":
            raise location.build_error(f"unexpected '{head}'; {CONSEQUENCE_HINT}")
        if operator == "!=":
            raise self._locate(symbol).build_error(f"expected >=, <= or == for Q, got {symbol}")
        (action,) = self.build_actions(action)
        return syntax.Bound(action, operator, require_expression(value), location=location)

    def build_alternatives(self, _: Token, actions: _Names = ()) -> _Names:
        return actions

    def build_margin(self, _: Token, margin: Formula) -> float:
        if not isinstance(margin, Number) or margin.value < 0:
            raise margin.location.build_error(f"BY expects a non-negative number, got '{margin}'")
        return margin.value

    def build_actions(self, *nodes: Name | Call) -> _Names:
        return tuple(map(_to_action_name, nodes))

    def build_action_number(self, minus: Token | None, digits: Token) -> Name:
        value = self.build_number(digits).value
        text = syntax.format_number(0 - value if minus else value)
        return Name(text, location=self._locate(minus or digits))

    def build_formula(self, *children: Any) -> syntax.Or:
        operands = tuple(map(require_condition, children[::2]))
        return syntax.Or(operands, location=operands[0].location)

    def build_conjunction(self, *children: Any) -> syntax.And:
        operands = tuple(map(require_condition, children[::2]))
        return syntax.And(operands, location=operands[0].location)

    def build_not(self, keyword: Token, operand: Formula) -> syntax.Not:
        return syntax.Not(require_condition(operand), location=self._locate(keyword))

    def build_comparison(self, *children: Any) -> Condition:
        """Build a comparison, or the conjunction that a chain such as `5 < x < 10` means."""
        operand_pairs = itertools.pairwise(map(require_expression, children[::2]))
        chain = tuple(
            syntax.Comparison(left, _normalize_operator(symbol), right, location=left.location)
            for (left, right), symbol in zip(operand_pairs, children[1::2], strict=True)
        )
        return syntax.And(chain, location=chain[0].location) if len(chain) > 1 else chain[0]

    def build_membership(self, operand: Formula, negation: Token | None, *tail: Any) -> Condition:
        operand, options = require_expression(operand), tuple(map(require_expression, tail[1:]))
        return syntax.Membership(operand, options, negation is not None, location=operand.location)

    def build_conditional(self, keyword: Token, condition: Formula, *values: Formula) -> Expression:
        if_true, if_false = map(require_expression, values)
        location = self._locate(keyword)
        return syntax.Conditional(
            require_condition(condition), if_true, if_false, location=location
        )

    def build_aggregate(self, head: Token, *children: Any) -> syntax.Aggregate:
        (operand, _, variable, _, where), location = children, self._locate(head)
        if (function := head.casefold()) not in syntax.AGGREGATES:
            raise location.build_error(f"unknown aggregate '{head}'; {AGGREGATE_HINT}")
        operand = (require_condition if function == "count" else require_expression)(operand)
        name = variable[1:-1] if variable.type == "QUOTED" else str(variable)
        where = where and require_condition(where)
        return syntax.Aggregate(function, operand, name, where, location=location)

    def build_sum(self, *children: Any) -> syntax.Arithmetic:
        operands = tuple(map(require_expression, children[::2]))
        operators = tuple(map(_normalize_operator, children[1::2]))
        return syntax.Arithmetic(operands, operators, location=operands[0].location)

    build_product = build_power = build_sum

    def build_signed(self, sign: Token, formula: Formula) -> Expression:
        operand = require_expression(formula)
        if sign == "+":
            return operand
        if isinstance(operand, Number):
            return Number(-operand.value, location=self._locate(sign))
        return syntax.Negative(operand, location=self._locate(sign))

    def build_number(self, digits: Token) -> Number:
        if math.isinf(float(digits)):
            raise self._locate(digits).build_error(f"the number {digits} is too large for float64")
        return Number(float(digits), location=self._locate(digits))

    def build_boolean(self, keyword: Token) -> syntax.Boolean:
        return syntax.Boolean(keyword.type == "TRUE", location=self._locate(keyword))

    def build_name(self, head: Token, *operands: Formula) -> Name | Call:
        location = self._locate(head)
        if head.type == "QUOTED":
            return _build_term(head[1:-1], operands, location)
        if operands and not _is_term(head.casefold(), operands):
            return _build_call(head.casefold(), tuple(map(require_expression, operands)), location)
        return _build_term("".join(head.split()) if "\n" in head else str(head), operands, location)


def _normalize_operator(symbol: Token) -> str:
    return _OPERATORS.get(symbol, str(symbol))


def _require_dimension(node: Name | Call) -> Name:
    if isinstance(node, Call):
        raise node.location.build_error(f"expected 'action', got '{node}'")
    return node


def _to_action_name(node: Name | Call) -> Name:
    if isinstance(node, Name):
        return node
    return _build_term(node.function, node.operands, node.location)


def _build_term(predicate: str, operands: tuple[Formula, ...], location: SourceLocation) -> Name:
    for operand in operands:
        if not isinstance(operand, _Argument):
            hint = f"the built-in functions are {', '.join(syntax.FUNCTIONS)}"
            hint = AGGREGATE_HINT if predicate.casefold() in syntax.AGGREGATES else hint
            raise location.build_error(f"'{predicate}' expects objects, got '{operand}'; {hint}")
    arguments = tuple(str(node.term if isinstance(node, Name) else node) for node in operands)
    return Name(predicate, arguments, location=location)


def _is_term(function: str, operands: tuple[Formula, ...]) -> bool:
    """Whether `function(operands)` may be a name. If not, it is a call."""
    if function not in syntax.CONTEXTUAL_FUNCTIONS:
        return function not in syntax.FUNCTIONS
    return all(isinstance(node, _Argument) for node in operands)


def _build_call(function: str, operands: tuple[Expression, ...], location: SourceLocation) -> Call:
    if len(operands) != syntax.FUNCTIONS[function]:
        for first, second in itertools.pairwise(operands):
            while isinstance(first, syntax.Arithmetic):
                first = first.operands[-1]
            comma = second.location._replace(column=second.location.column - 1)
            if isinstance(first, Number) and is_decimal_comma(comma):
                raise comma.build_error(f"{DECIMAL_COMMA_HINT} (or, for two numbers, add a space)")
    return validate_arity(Call(function, operands, location=location))
