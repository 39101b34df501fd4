"""The evaluator: a graph compiled to straight-line code, and the kernel that executes it.

The kernel processes blocks of 64 states, so a boolean register is one 64-bit mask and each logical
operation is one machine instruction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Bools, Floats, Ints
from coachable.jit import kernel
from coachable.rules.graph import FALSE, NO_NODE, Graph, Op
from coachable.rules.precision import UNKNOWN, find_threshold_alias

type Int8s = NDArray[np.int8]

BLOCK_SIZE = 64

_INTEGER_FIELDS = [(name, np.int32) for name in ("op", "target", "left", "right")]
_FLOAT_FIELDS = [(name, np.float64) for name in ("value", "alias")]
_INSTRUCTION_DTYPE = np.dtype((np.record, _INTEGER_FIELDS + _FLOAT_FIELDS))
_NO_SIGNS = np.empty((0, 0), np.int8)
_NO_VALUES = np.empty((0, 0))
_NO_MASKS = np.empty((0, 0), np.bool_)
# Row indices of `Program._outputs`.
_POSITIVE, _NEGATIVE = 0, 1

_inline_kernel = kernel(_nrt=False, forceinline=True)


class Program:
    """Evaluates the nodes `outputs`, all boolean or all numeric, on a (states, columns) array.

    Args:
        negatives: One boolean node per output, which `compute_signs` subtracts from it.
    """

    def __init__(self, graph: Graph, outputs: Sequence[int], negatives: Sequence[int] = ()) -> None:
        negatives = negatives or [FALSE] * len(outputs)
        nodes = graph.find_reachable({*outputs, *negatives})
        # Numeric nodes get the lowest registers, because only they need a row of BLOCK_SIZE floats.
        numeric = [node for node in nodes if graph.nodes[node].op < Op.LT_VALUE]
        boolean = [node for node in nodes if graph.nodes[node].op >= Op.LT_VALUE]
        registers = {node: index for index, node in enumerate(numeric + boolean)} | {NO_NODE: 0}
        code = []
        aliases = find_threshold_aliases(graph, nodes)
        for node in nodes:
            op, left, right, value = graph.nodes[node]
            operands = registers[node], registers[left], registers[right]
            code.append((op, *operands, value, aliases.get(node, value)))
        self._code = np.array(code, _INSTRUCTION_DTYPE)
        output_registers = [[registers[node] for node in row] for row in (outputs, negatives)]
        self._outputs = np.array(output_registers, np.int64)
        self._numeric_count, self._output_count = len(numeric), len(outputs)
        self._reads_masks = bool((self._code["op"] == Op.UNMASKED).any())

    def compute_signs(self, columns: Floats, masks: Bools | None = None) -> Int8s:
        """Without (states, actions) `masks`, the environment allows every action."""
        signs = np.empty((len(columns), self._output_count), np.int8)
        is_masked = self._reads_masks and masks is not None
        self._run(
            columns, np.array(masks, order="C") if is_masked else _NO_MASKS, signs, _NO_VALUES
        )
        return signs

    def compute_booleans(self, columns: Floats, masks: Bools | None = None) -> Bools:
        return self.compute_signs(columns, masks).view(np.bool_)

    def compute_values(self, columns: Floats) -> Floats:
        values = np.empty((len(columns), self._output_count))
        self._run(columns, _NO_MASKS, _NO_SIGNS, values)
        return values

    def _run(self, *arrays: Any) -> None:
        if self._output_count:
            _run_program(self._code, self._numeric_count, self._outputs, *arrays)


def find_threshold_aliases(graph: Graph, nodes: Sequence[int]) -> dict[int, float]:
    """Return the other value that equals each threshold, for `nodes` in topological order."""
    aliases, precisions = {}, dict[int, int]()
    for node in nodes:
        op, left, right, value = graph.nodes[node]
        precision = precisions.get(left, 0) | precisions.get(right, 0)
        if op == Op.COLUMN:
            precisions[node] = graph.precisions.get(int(value), UNKNOWN)
        elif op < Op.LT_VALUE:
            precisions[node] = precision
        elif op <= Op.GE_VALUE:
            aliases[node] = find_threshold_alias(value, precision)
    return aliases


@kernel
def _run_program(
    code: Any,
    numeric_count: int,
    outputs: Ints,
    columns: Floats,
    action_masks: Bools,
    signs: Int8s,
    values: Floats,
) -> None:
    numbers = np.empty((numeric_count, min(BLOCK_SIZE, len(columns))))
    masks = np.empty(len(code), np.int64)
    output_masks = np.empty((2, signs.shape[1]), np.int64)
    for start in range(0, len(columns), BLOCK_SIZE):
        row_count = min(BLOCK_SIZE, len(columns) - start)
        if row_count == 1:
            # Inlined with this constant, it has no loops over rows.
            _run_block(code, columns, action_masks, numbers, masks, start, 1)
        else:
            _run_block(code, columns, action_masks, numbers, masks, start, row_count)
        for output in range(signs.shape[1]):
            output_masks[_POSITIVE, output] = masks[outputs[_POSITIVE, output]]
            output_masks[_NEGATIVE, output] = masks[outputs[_NEGATIVE, output]]
        _write_block(start, row_count, output_masks, signs, numbers, outputs, values)


@_inline_kernel
def _run_block(
    code: Any,
    columns: Floats,
    action_masks: Bools,
    numbers: Floats,
    masks: Ints,
    start: int,
    row_count: int,
) -> None:
    for index in range(len(code)):
        instruction = code[index]
        op, target = instruction.op, instruction.target
        if op == Op.AND:
            masks[target] = masks[instruction.left] & masks[instruction.right]
        elif op == Op.OR:
            masks[target] = masks[instruction.left] | masks[instruction.right]
        elif op == Op.NOT:
            masks[target] = ~masks[instruction.left]
        elif op == Op.FALSE:
            masks[target] = 0
        elif op == Op.UNMASKED:
            masks[target] = _read_action_mask(action_masks, instruction, start, row_count)
        elif op >= Op.LT_VALUE:
            masks[target] = _run_comparison(instruction, numbers, row_count)
        elif op == Op.COLUMN:
            for row in range(row_count):
                numbers[target, row] = columns[start + row, int(instruction.value)]
        else:
            _run_arithmetic(instruction, numbers, masks[instruction.right], row_count)


@kernel
def _write_block(
    start: int, size: int, masks: Ints, signs: Int8s, numbers: Floats, outputs: Ints, values: Floats
) -> None:
    for row in range(size):
        for output in range(signs.shape[1]):
            positive, negative = masks[_POSITIVE, output] >> row, masks[_NEGATIVE, output] >> row
            signs[start + row, output] = (positive & 1) - (negative & 1)
        for output in range(values.shape[1]):
            values[start + row, output] = numbers[outputs[_POSITIVE, output], row]


@_inline_kernel
def _read_action_mask(action_masks: Bools, instruction: Any, start: int, row_count: int) -> int:
    excluded = 0
    for row in range(row_count if len(action_masks) else 0):
        excluded |= int(not action_masks[start + row, int(instruction.value)]) << row
    return ~excluded


@_inline_kernel
def _run_comparison(instruction: Any, numbers: Floats, row_count: int) -> int:
    op, left, right = instruction.op, instruction.left, instruction.right
    mask = 0
    if op >= Op.LT:
        is_inclusive = op == Op.LE
        for row in range(row_count):
            a, b = numbers[left, row], numbers[right, row]
            mask |= int((a < b) | (is_inclusive & (a == b))) << row
        return mask
    threshold, alias = instruction.value, instruction.alias
    is_inclusive = op == Op.LE_VALUE or op == Op.GE_VALUE
    sign = 1.0 if op <= Op.LE_VALUE else -1.0
    for row in range(row_count):
        a = numbers[left, row]
        is_equal = (a == threshold) | (a == alias)
        mask |= int(is_inclusive if is_equal else sign * a < sign * threshold) << row
    return mask


@_inline_kernel
def _run_arithmetic(instruction: Any, numbers: Floats, right_mask: int, row_count: int) -> None:
    op, target = instruction.op, instruction.target
    left, right = instruction.left, instruction.right
    for row in range(row_count):
        if op == Op.CONSTANT:
            numbers[target, row] = instruction.value
        elif op == Op.SELECT:
            is_selected = (right_mask >> row) & 1
            numbers[target, row] = numbers[left, row] if is_selected else instruction.value
        elif op >= Op.ABS:
            numbers[target, row] = _apply_unary(op, numbers[left, row])
        else:
            numbers[target, row] = _apply_binary(op, numbers[left, row], numbers[right, row])


@_inline_kernel
def _apply_binary(op: int, a: float, b: float) -> Any:
    if op == Op.ADD:
        return a + b
    if op == Op.SUBTRACT:
        return a - b
    if op == Op.MULTIPLY:
        return a * b
    if op == Op.DIVIDE:
        return a / b
    if op == Op.FMIN:
        return np.fmin(a, b)
    if op >= Op.MIN:
        return np.minimum(a, b) if op == Op.MIN else np.maximum(a, b)
    if op == Op.POWER:
        return a**b
    return np.mod(a, b) if op == Op.MODULO else np.arctan2(a, b)


@_inline_kernel
def _apply_unary(op: int, a: float) -> Any:
    if op == Op.ABS:
        return abs(a)
    if op == Op.SQRT:
        return np.sqrt(a)
    if op <= Op.COS:
        return np.sin(a) if op == Op.SIN else np.cos(a)
    if op <= Op.EXP:
        return np.log(a) if op == Op.LOG else np.exp(a)
    return np.floor(a) if op == Op.FLOOR else np.rint(a)
