"""A hash-consed expression graph of ground formulas: equal subexpressions share one node."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np


class Op(IntEnum):
    # Numeric operations: leaves, then binary ones, then unary ones from ABS.
    COLUMN = 0
    CONSTANT = auto()
    SELECT = auto()  # The left operand where the right one is true, and elsewhere `value`.
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MODULO = auto()
    POWER = auto()
    ATAN2 = auto()
    MIN = auto()
    MAX = auto()
    FMIN = auto()  # Ignores a NaN.
    ABS = auto()
    SQRT = auto()
    SIN = auto()
    COS = auto()
    LOG = auto()
    EXP = auto()
    FLOOR = auto()
    ROUND = auto()
    # Boolean operations. The first four compare the left operand with the node's `value`.
    LT_VALUE = auto()
    LE_VALUE = auto()
    GT_VALUE = auto()
    GE_VALUE = auto()
    LT = auto()
    LE = auto()
    UNMASKED = auto()  # Whether the environment's mask allows the action with index `value`.
    FALSE = auto()
    NOT = auto()
    AND = auto()
    OR = auto()


NO_NODE = -1
FALSE, TRUE = 0, 1
"""The first two nodes of every graph."""

_UFUNCS: dict[Op, np.ufunc] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.MODULO: np.mod,
    Op.POWER: np.power,
    Op.ATAN2: np.atan2,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.FMIN: np.fmin,
    Op.ABS: np.absolute,
    Op.SQRT: np.sqrt,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.LOG: np.log,
    Op.EXP: np.exp,
    Op.FLOOR: np.floor,
    Op.ROUND: np.rint,
}
_MAX_CASES = 24
_IDENTITIES = {Op.ADD: 0.0, Op.MIN: np.inf, Op.FMIN: np.inf, Op.MAX: -np.inf}
_THRESHOLD_OPS = {"<": Op.LT_VALUE, "<=": Op.LE_VALUE, ">": Op.GT_VALUE, ">=": Op.GE_VALUE}
_SWAPPED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Node(NamedTuple):
    op: Op
    left: int = NO_NODE
    right: int = NO_NODE
    value: float = 0.0
    """A constant, a threshold, or the index of a column or an action."""


class Graph:
    """Nodes in topological order. Methods take and return nodes as indices into `nodes`.

    Args:
        precisions: The precision flag of each feature column.
    """

    def __init__(self, precisions: Iterable[int] = ()) -> None:
        self.precisions = dict(enumerate(map(int, precisions)))
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}
        self._cases: dict[int, list[tuple[int, int]]] = {}  # Of conditionals: (value, condition).
        self.add_not(self._intern_node(Node(Op.FALSE)))

    def add_column(self, column_index: int) -> int:
        return self._intern_node(Node(Op.COLUMN, value=column_index))

    def add_constant(self, value: float) -> int:
        return self._intern_node(Node(Op.CONSTANT, value=float(value)))

    def add_operation(self, op: Op, *operands: int) -> int:
        """Add a unary or binary numeric operation, with constant folding."""
        nodes = [self.nodes[operand] for operand in operands]
        if any(node.op != Op.CONSTANT for node in nodes):
            return self._intern_node(Node(op, *operands))
        with np.errstate(all="ignore"):
            return self.add_constant(_UFUNCS[op](*(node.value for node in nodes)))

    def add_unmasked(self, action: int) -> int:
        return self._intern_node(Node(Op.UNMASKED, value=action))

    def add_reduction(self, op: Op, terms: Iterable[tuple[int, int]]) -> int:
        """Add the sum, minimum or maximum of the values of (value, condition) `terms` that hold."""
        identity = _IDENTITIES[op]
        operands = [
            value if guard == TRUE else self._intern_node(Node(Op.SELECT, value, guard, identity))
            for value, guard in terms
            if guard != FALSE
        ]
        combine = functools.partial(self.add_operation, op)
        return _reduce_tree(combine, operands, self.add_constant(identity))

    def add_conditional(self, condition: int, if_true: int, if_false: int) -> int:
        terms = (if_true, condition), (if_false, self.add_not(condition))
        node = self.add_reduction(Op.ADD, terms)
        cases = [
            (value, self.add_and(guard, inner_guard))
            for operand, guard in terms
            for value, inner_guard in self._cases.get(operand, [(operand, TRUE)])
        ]
        if len(cases) <= _MAX_CASES and node not in (if_true, if_false):
            self._cases[node] = cases
        return node

    def add_first(self, terms: Iterable[tuple[int, int]]) -> int:
        """Add the first value that is a number among the (value, condition) `terms` that hold."""
        selected, is_found = [], FALSE
        for value, guard in terms:
            is_number = self.add_comparison(value, ">=", self.add_constant(-math.inf))
            guard = self.add_and(guard, is_number)
            selected.append((value, self.add_and_not(guard, is_found)))
            is_found = self.add_or(is_found, guard)
        total = self.add_reduction(Op.ADD, selected)
        return (
            total
            if is_found == TRUE
            else self._intern_node(Node(Op.SELECT, total, is_found, math.nan))
        )

    def add_count(self, conditions: Iterable[int]) -> int:
        """Add the number of `conditions` that are true."""
        return self.add_reduction(Op.ADD, ((self.add_constant(1), node) for node in conditions))

    def add_argmin(self, terms: Sequence[tuple[int, int]]) -> list[int]:
        """Add, for each of the (value, condition) `terms`, whether it holds and has the minimum."""
        minimum = self.add_reduction(Op.FMIN, terms)
        return [self.add_and(guard, self.add_comparison(x, "<=", minimum)) for x, guard in terms]

    def add_comparison(self, left: int, operator: str, right: int) -> int:
        """Add a comparison that is false if an operand is NaN, even for `!=`."""
        # Case by case, a constant stays a threshold, which a float32 equals as it prints.
        if cases := self._cases.get(right):
            tests = ((self.add_comparison(left, operator, value), guard) for value, guard in cases)
            return self.add_any(itertools.starmap(self.add_and, tests))
        if left in self._cases:
            return self.add_comparison(right, _SWAPPED_OPERATORS.get(operator, operator), left)
        if operator == "==":
            return self.add_all(self.add_comparison(left, op, right) for op in ("<=", ">="))
        if operator == "!=":
            return self.add_any(self.add_comparison(left, op, right) for op in ("<", ">"))
        first, second = self.nodes[left], self.nodes[right]
        if first.op == second.op == Op.CONSTANT:
            strictly = first.value < second.value if "<" in operator else first.value > second.value
            return TRUE if strictly or ("=" in operator and first.value == second.value) else FALSE
        if second.op == Op.CONSTANT:
            return self._intern_node(Node(_THRESHOLD_OPS[operator], left, value=second.value))
        if first.op == Op.CONSTANT or ">" in operator:
            return self.add_comparison(right, _SWAPPED_OPERATORS[operator], left)
        return self._intern_node(Node(Op.LE if "=" in operator else Op.LT, left, right))

    def add_not(self, operand: int) -> int:
        node = self.nodes[operand]
        return node.left if node.op == Op.NOT else self._intern_node(Node(Op.NOT, operand))

    def add_and(self, left: int, right: int) -> int:
        return self._add_connective(Op.AND, left, right, absorbing=FALSE)

    def add_or(self, left: int, right: int) -> int:
        return self._add_connective(Op.OR, left, right, absorbing=TRUE)

    def add_and_not(self, left: int, right: int) -> int:
        return self.add_and(left, self.add_not(right))

    def add_all(self, conditions: Iterable[int]) -> int:
        return _reduce_tree(self.add_and, list(conditions), TRUE)

    def add_any(self, conditions: Iterable[int]) -> int:
        return _reduce_tree(self.add_or, list(conditions), FALSE)

    def find_feature_index(self, node: int, feature_count: int) -> int | None:
        op, _, _, column = self.nodes[node]
        return int(column) if op == Op.COLUMN and column < feature_count else None

    def find_reachable(self, roots: Iterable[int]) -> list[int]:
        """Return `roots` and all nodes that they depend on, in topological order."""
        visited, stack = {NO_NODE}, list(roots)
        while stack:
            if (node := stack.pop()) not in visited:
                visited.add(node)
                stack += (self.nodes[node].left, self.nodes[node].right)
        return sorted(visited - {NO_NODE})

    def _add_connective(self, op: Op, left: int, right: int, *, absorbing: int) -> int:
        left, right = (left, right) if left < right else (right, left)
        if left in (FALSE, TRUE):
            return absorbing if absorbing in (left, right) else right
        if left == right:
            return left
        if self.nodes[right] == (Op.NOT, left, NO_NODE, 0.0):
            return absorbing
        return self._intern_node(Node(op, left, right))

    def _intern_node(self, node: Node) -> int:
        index = self._indices.setdefault(node, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(node)
        return index


def _reduce_tree(combine: Callable[[int, int], int], operands: list[int], identity: int) -> int:
    """Combine `operands` in a balanced binary tree, which keeps the graph shallow."""
    if len(operands) <= 1:
        return operands[0] if operands else identity
    middle = len(operands) // 2
    left = _reduce_tree(combine, operands[:middle], identity)
    return combine(left, _reduce_tree(combine, operands[middle:], identity))
