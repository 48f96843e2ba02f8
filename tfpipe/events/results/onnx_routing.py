"""`model.onnx`: the graphs of all folds as one, in which each runs on its own events alone."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.results.onnx_nodes import Nodes, Value


def routed(folds: Sequence[onnx.ModelProto], rule: FoldRule) -> onnx.ModelProto:
    """Join the graphs of the folds, each of which takes `features` and gives `scores`."""
    graph = Nodes("routing")
    features = Value(graph, "features")
    event_id = Value(graph, "event_id")
    fold = rule.routing(event_id, Value.__mod__) % len(folds)
    places = []
    scores = []
    for index, model in enumerate(folds):
        is_own = graph.add("Equal", fold, index)
        rows = graph.add("Squeeze", graph.add("NonZero", is_own), [0])
        has_rows = graph.add("Greater", graph.add("Size", rows), 0)
        own = graph.add("Gather", features, rows, axis=0)
        branches = _branches(model.graph, f"fold_{index}/", own.name)
        places.append(rows)
        scores.append(graph.add("If", has_rows, **branches))
    stacked = graph.add("Concat", *scores, axis=0)
    order = graph.add("Unsqueeze", graph.add("Concat", *places, axis=0), [1])
    in_order = graph.add("ScatterND", stacked, order, stacked)
    graph.rename(in_order, "scores")

    first = folds[0]
    inputs = [
        float_matrix("features", "events", _width(first.graph.input[0])),
        helper.make_tensor_value_info("event_id", TensorProto.INT64, ["events"]),
    ]
    outputs = [float_matrix("scores", "events", _width(first.graph.output[0]))]
    whole = helper.make_graph(graph.nodes, "folds", inputs, outputs)
    return helper.make_model(whole, opset_imports=first.opset_import, ir_version=first.ir_version)


def _branches(fold: onnx.GraphProto, prefix: str, features: str) -> dict[str, onnx.GraphProto]:
    """The two branches of an `If` that skips a fold without events.

    For a single event, that is most of the folds.
    """
    own = compose.add_prefix_graph(fold, prefix)
    width = _width(own.output[0])
    entry = helper.make_node("Identity", [features], [own.input[0].name])
    output = float_matrix(own.output[0].name, None, width)
    scoring = helper.make_graph(
        [entry, *own.node], f"{prefix}scoring", [], [output], own.initializer
    )
    nothing = numpy_helper.from_array(np.empty((0, width), np.float32))
    constant = helper.make_node("Constant", [], [f"{prefix}nothing"], value=nothing)
    output = float_matrix(constant.output[0], None, width)
    skipping = helper.make_graph([constant], f"{prefix}skipping", [], [output])
    return {"then_branch": scoring, "else_branch": skipping}


def float_matrix(name: str, rows: str | None, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, width])


def _width(value: onnx.ValueInfoProto) -> int:
    return int(value.type.tensor_type.shape.dim[1].dim_value)
