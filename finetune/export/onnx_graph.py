"""A traced TensorFlow graph as ONNX, operation by operation, so that no model is written twice."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from maskwright.models import kernels, layers
from maskwright.runtime import tf

OPSET, IR_VERSION = 18, 8
Value = str | np.ndarray  # a node's output, or a constant
_END = np.iinfo(np.int64).max
_SAME = {
    **{name: name for name in ("Sub", "Mul", "Neg", "Abs", "Sign", "Ceil", "Log", "Exp", "Sqrt", "Sin", "Cos", "Erf")},
    **{name: name for name in ("Tanh", "Sigmoid", "Relu", "Softmax", "Pow", "Equal", "Less", "Greater", "BitwiseAnd")},
    **{"AddV2": "Add", "BiasAdd": "Add", "RealDiv": "Div", "FloorMod": "Mod", "Maximum": "Max", "Minimum": "Min"},
    **{"LessEqual": "LessOrEqual", "GreaterEqual": "GreaterOrEqual", "SelectV2": "Where", "Range": "Range"},
    **{"LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not"},
}
_REDUCTIONS = {"Sum": "ReduceSum", "Mean": "ReduceMean", "Max": "ReduceMax", "Min": "ReduceMin", "Prod": "ReduceProd"}
_RENAMED = {"split_dim": "axis", "reduction_indices": "axis", "dim": "axis"}  # arguments, by tf.raw_ops
_PASSED_ON = ("Identity", "IdentityN", "StopGradient", "ReadVariableOp")


def translate(
    function: Callable[..., tf.Tensor], inputs: tuple[str, ...], output: str, variables: Mapping[str, tf.Variable]
) -> onnx.ModelProto:
    """`function` takes int32 `[batch, length]`, which the result takes as int64."""
    graph = _Graph()
    kernels.outlining.calls = graph.note_kernel
    try:
        specs = [tf.TensorSpec([None, None], tf.int32, name) for name in inputs]
        traced = tf.function(lambda *given: function(*given), autograph=False).get_concrete_function(*specs)
    finally:
        kernels.outlining.calls = None
    by_handle = {id(variable.handle): variable for variable in variables.values()}
    for handle, inside in traced.graph.captures:
        graph.values[inside.name] = by_handle.get(id(handle), handle).numpy()
    for name, tensor in zip(inputs, traced.inputs, strict=False):
        graph.values[tensor.name] = graph.cast(name, np.int32)
    (result,) = traced.outputs
    graph.follow(result)
    graph.nodes.append(helper.make_node("Identity", [graph.values[result.name]], [output]))
    taken = [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", "length"]) for name in inputs]
    shape = [*["batch", "length"][: result.shape.rank - 1], result.shape[-1]]
    given = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, shape)
    return helper.make_model(
        helper.make_graph(graph.nodes, "model", taken, [given], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="maskwright",
    )


class _Graph:
    """A method that is named for one of TensorFlow's operations takes that and its inputs, and gives its outputs."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values: dict[str, Value] = {}  # by the name of TensorFlow's tensor
        self._fused: dict[str, tuple[Callable[..., Value], list[tf.Tensor]]] = {}

    def note_kernel(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Runtimes have fast code for a norm, and for a GELU that is spelled in their way."""
        if name == "_normalize":
            norm = functools.partial(self.node, "LayerNormalization", epsilon=arguments[3])
            self._fused[result.name] = norm, [tf.convert_to_tensor(x) for x in arguments[:3] if x is not None]
        elif name == "activate" and arguments[1] is layers.gelu:
            self._fused[result.name] = self._gelu, [arguments[0]]
        elif name == "_gate" and arguments[2] is layers.gelu:
            self._fused[result.name] = lambda value, gate: self.node("Mul", self._gelu(value), gate), [*arguments[:2]]

    def follow(self, result: tf.Tensor) -> None:
        """Translates all that it depends on. A deep model would exhaust Python's own stack."""
        waiting = [result]
        while waiting:
            tensor, op = waiting[-1], waiting[-1].op
            fused, sources = self._fused.get(tensor.name, (None, op.inputs))
            if tensor.name in self.values:
                waiting.pop()
            elif missing := [one for one in sources if one.name not in self.values]:
                waiting += missing
            elif fused:
                self.values[tensor.name] = fused(*(self.values[one.name] for one in sources))
            else:
                found = self._outputs(op, [self.values[one.name] for one in sources])
                self.values |= zip(
                    (one.name for one in op.outputs), found if isinstance(found, list) else [found], strict=True
                )

    def _outputs(self, op: tf.Operation, given: list[Value]) -> Value | list[Value]:
        if op.type in _PASSED_ON:
            return given
        if op.type == "Const":
            return np.asarray(tf.make_ndarray(op.get_attr("value")))
        if not any(isinstance(one, str) for one in given):
            return _computed(op, given)
        if op.type in _SAME:
            return self.node(_SAME[op.type], *given)
        if op.type in _REDUCTIONS:
            axes = np.int64(given[1]).reshape(-1)
            return self.node(
                _REDUCTIONS[op.type], given[0], axes, keepdims=op.get_attr("keep_dims"), noop_with_empty_axes=1
            )
        return getattr(self, op.type)(op, *given)

    def node(self, kind: str, *given: Any, outputs: int = 0, **attributes: Any) -> Any:
        """Returns its output's name, or a list if the number of `outputs` is given."""
        names = [f"{kind}_{len(self.nodes)}_{at}" for at in range(outputs or 1)]
        self.nodes.append(helper.make_node(kind, list(map(self._name, given)), names, names[0], **attributes))
        return names if outputs else names[0]

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def cast(self, x: Value, kind: Any = np.int64) -> Value:
        if not isinstance(x, str):
            return np.asarray(x, kind)
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def _gelu(self, x: Value) -> Value:
        erf = self.node("Erf", self.node("Div", x, np.float32(math.sqrt(2))))
        return self.node("Mul", self.node("Mul", x, self.node("Add", erf, np.float32(1))), np.float32(0.5))

    def _turned(self, x: Value, rank: int) -> Value:
        order = [*range(rank - 2), rank - 1, rank - 2]
        return self.node("Transpose", x, perm=order) if isinstance(x, str) else x.transpose(order)

    def Cast(self, op: tf.Operation, x: Value) -> Value:
        return self.cast(x, op.outputs[0].dtype.as_numpy_dtype)

    def Shape(self, op: tf.Operation, x: Value) -> Value:
        return self.Cast(op, self.node("Shape", x))

    def NotEqual(self, op: tf.Operation, *given: Value) -> Value:
        return self.node("Not", self.node("Equal", *given))

    def Square(self, op: tf.Operation, x: Value) -> Value:
        return self.node("Mul", x, x)

    def Rsqrt(self, op: tf.Operation, x: Value) -> Value:
        return self.node("Reciprocal", self.node("Sqrt", x))

    def FloorDiv(self, op: tf.Operation, x: Value, y: Value) -> Value:
        return self.node("Div", self.node("Sub", x, self.node("Mod", x, y)), y)

    def ZerosLike(self, op: tf.Operation, x: Value) -> Value:
        return self.Fill(op, self.node("Shape", x), np.zeros((), op.outputs[0].dtype.as_numpy_dtype))

    def Fill(self, op: tf.Operation, shape: Value, value: Value) -> Value:
        return self.BroadcastTo(op, value, shape)

    def BroadcastTo(self, op: tf.Operation, x: Value, shape: Value) -> Value:
        return self.node("Expand", x, self.cast(shape))

    def Reshape(self, op: tf.Operation, x: Value, shape: Value) -> Value:
        return self.node("Reshape", x, self.cast(shape))

    def Tile(self, op: tf.Operation, x: Value, times: Value) -> Value:
        return self.node("Tile", x, self.cast(times))

    def Transpose(self, op: tf.Operation, x: Value, order: np.ndarray) -> Value:
        return self.node("Transpose", x, perm=order.tolist())

    def MatMul(self, op: tf.Operation, *given: Value) -> Value:
        flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
        sides = zip(given, op.inputs, map(op.get_attr, flags), strict=True)
        return self.node("MatMul", *(self._turned(x, own.shape.rank) if turn else x for x, own, turn in sides))

    BatchMatMulV2 = MatMul

    def Einsum(self, op: tf.Operation, *given: Value) -> Value:
        return self.node("Einsum", *given, equation=op.get_attr("equation"))

    def Pack(self, op: tf.Operation, *given: Value) -> Value:
        axis = op.get_attr("axis")
        return self.node("Concat", *(self.node("Unsqueeze", x, _ints(axis)) for x in given), axis=axis)

    def Unpack(self, op: tf.Operation, x: Value) -> list[Value]:
        return [self.node("Gather", x, np.int64(at), axis=op.get_attr("axis")) for at in range(len(op.outputs))]

    def ConcatV2(self, op: tf.Operation, *given: Any) -> Value:
        return self.node("Concat", *given[:-1], axis=int(given[-1]))

    def Split(self, op: tf.Operation, axis: np.ndarray, x: Value) -> list[Value]:
        return self.node("Split", x, outputs=len(op.outputs), axis=int(axis), num_outputs=len(op.outputs))

    def Pad(self, op: tf.Operation, x: Value, sides: np.ndarray, *value: Value) -> Value:
        return self.node("Pad", x, np.int64(sides).T.ravel(), *value)

    PadV2 = Pad

    def Cumsum(self, op: tf.Operation, x: Value, axis: Value) -> Value:
        return self.node("CumSum", x, axis, exclusive=op.get_attr("exclusive"), reverse=op.get_attr("reverse"))

    def TopKV2(self, op: tf.Operation, x: Value, count: Value) -> list[Value]:
        values, places = self.node("TopK", x, self.node("Reshape", self.cast(count), _ints(1)), outputs=2)
        return [values, self.cast(places, np.int32)]

    def GatherV2(self, op: tf.Operation, x: Value, at: Value, axis: np.ndarray) -> Value:
        if not (shared := op.get_attr("batch_dims")):
            return self.node("Gather", x, at, axis=int(axis))
        assert int(axis) % op.inputs[0].shape.rank == shared % op.inputs[1].shape.rank
        return self.node("GatherND", x, self.node("Unsqueeze", self.cast(at), _ints(-1)), batch_dims=int(axis))

    def ResourceGather(self, op: tf.Operation, x: Value, at: Value) -> Value:
        return self.GatherV2(op, x, at, np.zeros(()))

    def OneHot(self, op: tf.Operation, x: Value, depth: np.ndarray, on: Value, off: Value) -> Value:
        """ONNX's own would count a negative index from the end."""
        rank = op.outputs[0].shape.rank
        axis = op.get_attr("axis") % rank
        classes = np.arange(int(depth), dtype=np.int32).reshape([-1] + [1] * (rank - axis - 1))
        return self.node("Where", self.node("Equal", self.node("Unsqueeze", x, _ints(axis)), classes), on, off)

    def UnsortedSegmentMin(self, op: tf.Operation, x: Value, segments: Value, count: Value) -> Value:
        """Of int32, with a segment for each element."""
        flat, places, size = (self.node("Reshape", one, _ints(-1)) for one in (x, segments, count))
        largest = self.Fill(op, size, np.array(np.iinfo(np.int32).max, np.int32))
        return self.node("ScatterElements", largest, places, flat, reduction="min")

    def StridedSlice(self, op: tf.Operation, x: Value, begin: Value, end: Value, steps: np.ndarray) -> Value:
        def marked(name: str) -> np.ndarray:
            return op.get_attr(f"{name}_mask") >> np.arange(len(steps)) & 1 > 0

        dots, new, single = map(marked, ("ellipsis", "new_axis", "shrink_axis"))
        cuts = np.flatnonzero(~dots & ~new)
        spanned = op.inputs[0].shape.rank - len(cuts)
        axes, places = (np.cumsum(np.where(dots, spanned, counts)) - 1 for counts in (~new, ~single))
        assert (steps == 1).all()
        if (cuts := cuts[(single | ~marked("begin") | ~marked("end"))[cuts]]).size:
            first = self.node("Where", marked("begin") & ~single, np.int64(0), self.cast(begin))
            after = self.node("Where", single, self.node("Add", first, np.int64(1)), self.cast(end))
            to_the_end = self.node("And", single, self.node("Equal", after, np.int64(0)))
            after = self.node("Where", self.node("Or", marked("end") & ~single, to_the_end), np.int64(_END), after)
            x = self.node("Slice", x, self.node("Gather", first, cuts), self.node("Gather", after, cuts), axes[cuts])
        x = self.node("Squeeze", x, axes[single]) if single.any() else x
        return self.node("Unsqueeze", x, places[new]) if new.any() else x


def _ints(value: int) -> np.ndarray:
    return np.array([value], np.int64)


def _computed(op: tf.Operation, given: list[Any]) -> list[Value]:
    """What follows from the weights alone becomes a weight, so that it can be quantized."""
    attributes = {name: op.get_attr(name) for name in op.node_def.attr if not name.startswith("_")}
    inputs, arguments = iter(given), {}
    for argument in op.op_def.input_arg:
        count = argument.number_attr and attributes[argument.number_attr]
        arguments[_RENAMED.get(argument.name, argument.name)] = (
            [next(inputs) for _ in range(count)] if count else next(inputs)
        )
        for inferred in (argument.number_attr, argument.type_attr):
            attributes.pop(inferred, None)
    return [np.asarray(one) for one in tf.nest.flatten(getattr(tf.raw_ops, op.type)(**arguments, **attributes))]
