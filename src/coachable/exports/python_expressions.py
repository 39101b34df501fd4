"""The nodes of a ground graph as Python expressions."""

import builtins
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from coachable.exports import runtime
from coachable.rules.graph import NO_NODE, TRUE, Graph, Op
from coachable.rules.program import find_threshold_aliases
from coachable.rules.schema import Schema
from coachable.rules.syntax import format_number

type _Source = tuple[str, int]
"""An expression and its precedence."""

_CONDITIONAL, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(8)
_OPERATORS = {
    Op.OR: ("or", _OR),
    Op.AND: ("and", _AND),
    **dict.fromkeys((Op.LT, Op.LT_VALUE), ("<", _COMPARISON)),
    **dict.fromkeys((Op.LE, Op.LE_VALUE), ("<=", _COMPARISON)),
    Op.GT_VALUE: (">", _COMPARISON),
    Op.GE_VALUE: (">=", _COMPARISON),
    Op.ADD: ("+", _SUM),
    Op.SUBTRACT: ("-", _SUM),
    Op.MULTIPLY: ("*", _PRODUCT),
    Op.DIVIDE: ("/", _PRODUCT),
    Op.MODULO: ("%", _PRODUCT),
}
_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    Op.DIVIDE: runtime.divide,
    Op.MODULO: runtime.modulo,
    Op.POWER: runtime.power,
    Op.MIN: runtime.minimum,
    Op.MAX: runtime.maximum,
    Op.FMIN: runtime.least_number,
    Op.SQRT: runtime.sqrt,
    Op.SIN: runtime.sin,
    Op.COS: runtime.cos,
    Op.LOG: runtime.log,
    Op.EXP: runtime.exp,
    Op.FLOOR: runtime.floor,
    Op.ROUND: runtime.round_even,
}
_LIBRARY_FUNCTIONS = {Op.ABS: "abs", Op.ATAN2: "math.atan2"}
_VARIADIC_OPS = Op.MIN, Op.MAX, Op.FMIN
_MAX_INLINE_LENGTH = 80  # A longer subexpression gets a name, which also bounds the nesting.
_MAX_REPEATED_LENGTH = 30


class ExpressionPrinter:
    """Formats nodes in the order of the calls, so that each name is assigned before its use.

    Attributes:
        functions: Those of `runtime` that the expressions call.
    """

    def __init__(
        self, graph: Graph, schema: Schema, roots: Sequence[int], reserved: Collection[str]
    ) -> None:
        self._graph, self._schema = graph, schema
        reachable = graph.find_reachable(roots)
        self._aliases = find_threshold_aliases(graph, reachable)
        self._use_counts = Counter(
            [*roots, *(x for node in reachable for x in graph.nodes[node][1:3])]
        )
        self._names = {*reserved, *dir(runtime), *dir(builtins), *keyword.kwlist}
        self._suffixes = Counter[str]()
        self._sources: dict[int, _Source] = {}
        self._assignments: list[str] = []
        self.functions: dict[str, Callable[..., Any]] = {}

    def format_node(self, root: int) -> str:
        for node in self._graph.find_reachable([root]):
            if node not in self._sources:
                self._sources[node] = self._name_if_needed(node, self._format_operation(node))
        return self._sources[root][0]

    def pop_assignments(self) -> list[str]:
        """Return the statements that the latest expressions need before them."""
        assignments, self._assignments = self._assignments, []
        return assignments

    def _name_if_needed(self, node: int, source: _Source) -> _Source:
        op, _, _, value = self._graph.nodes[node]
        limit = _MAX_REPEATED_LENGTH if self._use_counts[node] > 1 else _MAX_INLINE_LENGTH
        if op != Op.COLUMN and len(source[0]) <= limit:
            return source
        stem = "value" if op < Op.LT_VALUE else "condition"
        name = self._reserve_name(self._schema.features[int(value)] if op == Op.COLUMN else stem)
        self._assignments.append(f"{name} = {source[0]}")
        return name, _ATOM

    def _reserve_name(self, text: str) -> str:
        stem = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text)))
        name = stem = stem if stem.isidentifier() else "feature"
        while name in self._names:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem] + 1}"
        self._names.add(name)
        return name

    def _format_operation(self, node: int) -> _Source:
        op, left, right, value = self._graph.nodes[node]
        if left == NO_NODE or node == TRUE:
            leaves = {Op.COLUMN: "features[{}]", Op.UNMASKED: "mask[{}]"}
            text = leaves[op].format(int(value)) if op in leaves else str(node == TRUE)
            return _format_constant(value) if op == Op.CONSTANT else text, _ATOM
        if op == Op.NOT:
            return f"not {self._format_operand(left, _SUM)}", _NOT
        if op == Op.SELECT:
            selected, condition = (self._format_operand(x, _OR) for x in (left, right))
            return f"{selected} if {condition} else {_format_constant(value)}", _CONDITIONAL
        divisor = self._graph.nodes[right]
        is_safe = op in (Op.DIVIDE, Op.MODULO) and divisor.op == Op.CONSTANT and divisor.value != 0
        if op in _LIBRARY_FUNCTIONS or (op in _FUNCTIONS and not is_safe):
            return self._format_call(node), _ATOM
        symbol, precedence = _OPERATORS[op]
        if right == NO_NODE:
            # A float32 equals the number that it prints as, so the threshold must include both.
            select = max if op in (Op.LE_VALUE, Op.GT_VALUE) else min
            second = _format_constant(select(value, self._aliases[node]))
        else:
            second = self._format_operand(right, precedence + (op not in (Op.AND, Op.OR)))
        return f"{self._format_operand(left, precedence)} {symbol} {second}", precedence

    def _format_call(self, node: int) -> str:
        op = self._graph.nodes[node].op
        if function := _FUNCTIONS.get(op):
            self.functions[function.__name__] = function
        name = function.__name__ if function else _LIBRARY_FUNCTIONS[op]
        return f"{name}({', '.join(self._iterate_arguments(node, name))})"

    def _iterate_arguments(self, node: int, name: str) -> Iterator[str]:
        op, *operands, _ = self._graph.nodes[node]
        for operand in (int(x) for x in operands if x != NO_NODE):
            text = self._sources[operand][0]
            is_nested = op in _VARIADIC_OPS and self._graph.nodes[operand].op == op and "(" in text
            yield text.removeprefix(f"{name}(")[:-1] if is_nested else text

    def _format_operand(self, node: int, min_precedence: int) -> str:
        text, precedence = self._sources[node]
        return text if precedence >= min_precedence else f"({text})"


def _format_constant(value: float) -> str:
    return re.sub("inf|nan", r"math.\g<0>", format_number(value))
