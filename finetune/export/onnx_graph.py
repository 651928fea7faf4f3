"""Converts a model's TensorFlow graph to ONNX with tf2onnx, in the operators that runtimes have fast code for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from tf2onnx import optimizer, tf_loader, tf_utils, tfonnx, utils
from tf2onnx.graph import Graph, Node
from tf2onnx.graph_matcher import GraphMatcher, OpTypePattern

from maskwright.runtime import tf

OPSET = 18


def translate(function: Callable[..., dict[str, tf.Tensor]], inputs: tuple[str, ...]) -> onnx.ModelProto:
    """Return `function` as an ONNX model. Its inputs are `[batch, length]`: int32 there, and int64 in ONNX."""
    outputs: dict[str, tf.Tensor] = {}

    @tf.function(autograph=False)
    def traced(*given: tf.Tensor) -> list[tf.Tensor]:
        outputs.update(function(*(tf.cast(one, tf.int32) for one in given)))
        return list(outputs.values())

    traced = traced.get_concrete_function(*(tf.TensorSpec([None, None], tf.int64, name) for name in inputs))
    taken, given = [one.name for one in traced.inputs[: len(inputs)]], [one.name for one in traced.outputs]
    # These are the steps of `tf2onnx.convert.from_function`, less those that copy all the weights many times.
    frozen = tf_loader.from_function(traced, taken, given, large_model=True)
    weights = tf_utils.compress_graph_def(frozen)
    with tf.Graph().as_default() as source:
        tf.import_graph_def(frozen, name="")
        graph = tfonnx.process_tf_graph(
            source,
            opset=OPSET,
            input_names=taken,
            output_names=given,
            tensors_to_rename=dict(zip(taken + given, [*inputs, *outputs], strict=True)),
            const_node_values=weights,
            custom_op_handlers={"UnsortedSegmentMin": (_segment_min, []), "OneHot": (_one_hot, [])},
        )
    # Folding turns a transposed or split weight into a plain one, which can be quantized.
    for each in (optimizer.IdentityOptimizer, optimizer.ConstFoldOptimizer):
        graph = each().optimize(graph, 0)
    _fuse_norms(graph)
    _respell_gelus(graph)
    model = graph.make_model("")
    for value in [*model.graph.input, *model.graph.output]:
        axes = value.type.tensor_type.shape.dim[: 2 if value.name in inputs or value.name.endswith("_logits") else -1]
        for axis, name in zip(axes, ("batch", "length"), strict=False):
            axis.dim_param = name
    return model


def _fuse_norms(graph: Graph) -> None:
    """Replace the nine operations of each layer norm by ONNX's one."""
    inverse = _op("Reciprocal", _op("Sqrt", _op("Add", _op("ReduceMean"), "epsilon")))
    pattern = _op("Mul", _op("Mul", _op("Sub", "x", _op("ReduceMean")), inverse), "weight", name="last")
    for match in list(GraphMatcher(pattern).match_ops(graph.get_nodes())):
        last, given = match.get_op("last"), [match.get_tensor("x"), match.get_tensor("weight")]
        after = graph.find_output_consumers(last.output[0])
        if [one.type for one in after] == ["Add"] and after[0].inputs[1].is_const():
            last, given = after[0], [*given, after[0].input[1]]
        _become(graph, last, "LayerNormalization", *given, epsilon=match.get_op("epsilon").get_tensor_value())


def _respell_gelus(graph: Graph) -> None:
    """Write each GELU in the one order of operations that ONNX Runtime fuses."""
    pattern = _op("Mul", _op("Mul", _op("Add", _op("Erf"), _op("Const")), _op("Const")), "x", name="last")
    for match in list(GraphMatcher(pattern).match_ops(graph.get_nodes())):
        x = match.get_tensor("x")
        erf = _node(graph, "Erf", _node(graph, "Div", x, np.float32(math.sqrt(2))))
        doubled = _node(graph, "Mul", x, _node(graph, "Add", erf, np.float32(1)))
        _become(graph, match.get_op("last"), "Mul", doubled, np.float32(0.5))


def _segment_min(graph: Graph, node: Node, *_: Any) -> None:
    """Convert `unsorted_segment_min` of int32. tf2onnx refuses segments that have more than one axis."""
    values, segments, count = (_node(graph, "Reshape", one, [-1]) for one in node.input)
    largest = _node(graph, "Expand", np.int32(2**31 - 1), _node(graph, "Cast", count, to=onnx.TensorProto.INT64))
    _become(graph, node, "ScatterElements", largest, segments, values, reduction="min")


def _one_hot(graph: Graph, node: Node, *_: Any) -> None:
    """Convert `one_hot`. tf2onnx would count a negative index from the end, where TensorFlow gives only zeros."""
    (indices, _depth, on, off), rank = node.input, graph.get_rank(node.output[0])
    axis = node.get_attr_value("axis") % rank
    classes = np.arange(node.inputs[1].get_tensor_value(), dtype=np.int32).reshape([-1] + [1] * (rank - axis - 1))
    _become(graph, node, "Where", _node(graph, "Equal", _node(graph, "Unsqueeze", indices, [axis]), classes), on, off)


def _op(kind: str, *inputs: OpTypePattern | str, name: str | None = None) -> OpTypePattern:
    """Return a pattern for a node of this kind. An input that is a string matches anything, and names it."""
    return OpTypePattern(kind, name, [OpTypePattern("*", one) if isinstance(one, str) else one for one in inputs])


def _node(graph: Graph, kind: str, *inputs: Any, **attributes: Any) -> str:
    """Add an ONNX node whose inputs are names or constants, and return the name of its output."""
    names = [x if isinstance(x, str) else graph.make_const(utils.make_name("c"), np.array(x)).output[0] for x in inputs]
    return graph.make_node(kind, names, attributes).output[0]


def _become(graph: Graph, old: Node, kind: str, *inputs: Any, **attributes: Any) -> None:
    """Make `old` pass on the output of a new node, in place of its own."""
    graph.replace_inputs(old, [_node(graph, kind, *inputs, **attributes)])
    old.type = "Identity"
