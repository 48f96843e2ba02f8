"""Spelling out the operators of our models that ROOT's SOFIE does not list."""

from collections.abc import Callable

import onnx
from onnx import TensorProto

from tfpipe.events.results.onnx_nodes import Nodes, Value


def _as_number(condition: Value) -> Value:
    return condition.apply("Cast", to=TensorProto.FLOAT)


def _not(condition: Value) -> Value:
    return _as_number(condition).apply("Less", 0.5)


def _and(one: Value, other: Value) -> Value:
    return (_as_number(one) * _as_number(other)).apply("Greater", 0.5)


def _or(one: Value, other: Value) -> Value:
    return (_as_number(one) + _as_number(other)).apply("Greater", 0.5)


def _log_of_one_plus(x: Value) -> Value:
    """Compute log(1 + x) for x >= 0. A small x would be lost in the sum, and takes the series."""
    series = x * (((x * -0.25 + 1 / 3) * x - 0.5) * x + 1.0)
    return x.apply("Less", 0.05).apply("Where", series, (x + 1.0).apply("Log"))


def _softplus(x: Value) -> Value:
    return x.apply("Relu") + _log_of_one_plus((-x.apply("Abs")).apply("Exp"))


def _sinh(x: Value) -> Value:
    """Compute sinh as a product, which keeps its precision near zero."""
    cosh = (x.apply("Exp") + (-x).apply("Exp")) * 0.5
    return x.apply("Tanh") * cosh


def _asinh(x: Value) -> Value:
    square = x * x
    root_less_one = square.apply("Div", (square + 1.0).apply("Sqrt") + 1.0)
    size = _log_of_one_plus(x.apply("Abs") + root_less_one)
    return x.apply("Less", 0.0).apply("Where", -size, size)


_OF_CONDITIONS: dict[str, Callable[..., Value]] = {"Not": _not, "And": _and, "Or": _or}
_OF_FLOATS: dict[str, Callable[..., Value]] = {
    "Softplus": _softplus,
    "Sinh": _sinh,
    "Asinh": _asinh,
}


def spell_out(model: onnx.ModelProto) -> None:
    """Replace those operators in place. A user's model may compute in other types, which stay."""
    inferred = onnx.shape_inference.infer_shapes(model).graph
    known = (*inferred.value_info, *inferred.input)
    floats = {each.name for each in known if each.type.tensor_type.elem_type == TensorProto.FLOAT}
    written = Nodes("spelt_out")
    for node in inferred.node:
        rewrite = _OF_CONDITIONS.get(node.op_type)
        if floats.issuperset(node.input):
            rewrite = _OF_FLOATS.get(node.op_type)
        if rewrite:
            operands = [Value(written, name) for name in node.input]
            written.rename(rewrite(*operands), node.output[0])
        else:
            written.nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(written.nodes)
