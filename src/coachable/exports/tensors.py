"""An ONNX graph that is built by NumPy-like expressions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from coachable.version import __version__

_OPSETS = {"": 20, "ai.onnx.ml": 3}
_IR_VERSION = 9
_BOOLEAN_OPS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "IsNaN", "IsInf"}


class GraphBuilder:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add_input(self, name: str, dtype: DTypeLike, width: int, default: Any = None) -> Tensor:
        """With a `default`, which fills one row, the input may be omitted."""
        if default is not None:
            self._constants.append(
                numpy_helper.from_array(np.full((1, width), default, dtype), name)
            )
        self._inputs.append(helper.make_tensor_value_info(name, _to_onnx(dtype), ["batch", width]))
        return Tensor(self, name, dtype)

    def add_constant(self, value: Any, dtype: DTypeLike) -> Tensor:
        if isinstance(value, Tensor):
            return value
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return Tensor(self, name, dtype)

    def add_node(
        self, op: str, inputs: Sequence[Tensor], dtype: DTypeLike, **attributes: Any
    ) -> Tensor:
        name, input_names = f"{op.lower()}{len(self._nodes)}", [tensor.name for tensor in inputs]
        self._nodes.append(helper.make_node(op, input_names, [name], **attributes))
        return Tensor(self, name, dtype)

    def serialize(
        self, action: Tensor, metadata: dict[str, str], shape: Sequence[int] = ()
    ) -> bytes:
        """Return the model whose output `action` is this (batch, *shape) tensor."""
        nodes = [*self._nodes, helper.make_node("Identity", [action.name], ["action"])]
        output = helper.make_tensor_value_info("action", _to_onnx(action.dtype), ["batch", *shape])
        domains = {node.domain for node in nodes}
        model = helper.make_model(
            helper.make_graph(nodes, "policy", self._inputs, [output], self._constants),
            opset_imports=[helper.make_opsetid(name, _OPSETS[name]) for name in sorted(domains)],
            ir_version=_IR_VERSION,
            producer_name="coachable",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


def _define_operator(op: str, *, is_reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def apply_operator(self: Tensor, other: Any) -> Tensor:
        other = self.graph.add_constant(other, self.dtype)
        return other.apply(op, self) if is_reflected else self.apply(op, other)

    return apply_operator


class Tensor:
    """A value in a graph. An array or a number beside it becomes a constant of its dtype."""

    __array_ufunc__ = None  # So that `array * tensor` calls `__rmul__`.

    def __init__(self, graph: GraphBuilder, name: str, dtype: DTypeLike) -> None:
        self.graph, self.name, self.dtype = graph, name, np.dtype(dtype)

    __add__ = __radd__ = _define_operator("Add")
    __mul__ = __rmul__ = _define_operator("Mul")
    __sub__, __rsub__ = _define_operator("Sub"), _define_operator("Sub", is_reflected=True)
    __truediv__, __mod__ = _define_operator("Div"), _define_operator("Mod")
    __matmul__ = _define_operator("MatMul")
    __lt__, __le__ = _define_operator("Less"), _define_operator("LessOrEqual")
    __gt__, __ge__ = _define_operator("Greater"), _define_operator("GreaterOrEqual")
    __and__, __or__ = _define_operator("And"), _define_operator("Or")
    equals = _define_operator("Equal")

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def apply(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        inputs = [self, *(self.graph.add_constant(value, self.dtype) for value in operands)]
        dtype = np.bool_ if op in _BOOLEAN_OPS else self.dtype
        return self.graph.add_node(op, inputs, dtype, **attributes)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self.graph.add_node("Cast", [self], dtype, to=_to_onnx(dtype))

    def select(self, if_true: Any, if_false: Any) -> Tensor:
        """As `np.where`, with this as the condition. Two numbers give float64."""
        dtypes = (value.dtype for value in (if_true, if_false) if isinstance(value, Tensor))
        dtype = next(dtypes, np.float64)
        values = [self.graph.add_constant(value, dtype) for value in (if_true, if_false)]
        return self.graph.add_node("Where", [self, *values], dtype)

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.apply("Max", low).apply("Min", high)

    def reshape(self, *shape: int) -> Tensor:
        return self.apply("Reshape", self.graph.add_constant(shape, np.int64))

    def take(self, indices: Any, axis: int = 1) -> Tensor:
        return self.apply("Gather", self.graph.add_constant(indices, np.int64), axis=axis)

    def look_up(self, table: np.ndarray) -> Tensor:
        """Return the rows of `table` that these integers index."""
        return self.graph.add_constant(table, table.dtype).take(self, axis=0)

    def reduce(self, name: str, axis: int = 1, *, keepdims: bool = True) -> Tensor:
        """`name` is Sum, Mean, Min or Max."""
        axes = self.graph.add_constant([axis], np.int64)
        return self.apply(f"Reduce{name}", axes, keepdims=int(keepdims))

    def any(self, axis: int = 1) -> Tensor:
        return self.astype(np.float32).reduce("Max", axis) > 0


def concatenate(tensors: Sequence[Tensor], axis: int = 1) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def _to_onnx(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
