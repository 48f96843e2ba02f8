"""The ONNX files: one per fold that takes only floats, and one that routes each event."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.base.runtime import muted_stderr
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.results.export_check import Scorer
from tfpipe.events.results.onnx_rewriting import spell_out
from tfpipe.events.results.onnx_routing import float_matrix, routed

# The latest that onnxruntime 1.10 takes, which CMSSW 12_4 to 13_0 have.
_OPSET = 15


def export_onnx(models: Sequence[keras.Model], rule: FoldRule, folder: Path) -> dict[str, Scorer]:
    """Return functions that score features and ids with the reloaded files."""
    graphs = list(map(as_onnx, models))
    folds = [
        write_and_load(graph, folder / f"fold_{index}.onnx") for index, graph in enumerate(graphs)
    ]
    whole = write_and_load(routed(graphs, rule), folder / "model.onnx")

    def by_fold(features: Array, ids: Array) -> Array:
        chosen = np.maximum(rule.held_out_by(ids), 0)
        scores = np.empty((len(ids), models[0].output_shape[1]), np.float32)
        for index in np.unique(chosen):
            scores[chosen == index] = folds[index](features[chosen == index])
        return scores

    return {"model.onnx": whole, "fold_K.onnx": by_fold}


def as_onnx(model: keras.Model) -> onnx.ModelProto:
    """Convert a model to a graph from `features` to `scores`."""
    features = keras.Input(model.input_shape[1:], name="features")
    named = keras.Model(features, keras.layers.Identity(name="scores")(model(features)))
    with muted_stderr():
        from tf2onnx import convert, optimizer

        # The others would take two thirds of the time, and a runtime does their work anyway.
        optimizers = {
            "identity": optimizer.IdentityOptimizer,
            "einsum": optimizer.EinsumOptimizer,
        }
        result, _ = convert.from_keras(
            named,
            [tf.TensorSpec(model.input_shape, tf.float32, "features")],
            _OPSET,
            custom_op_handlers={"Erfc": (_erfc_from_erf, []), "SelectV2": (_where, [])},
            optimizers=optimizers,
        )
    result.graph.output[0].CopyFrom(float_matrix("scores", None, model.output_shape[1]))
    spell_out(result)
    return result


def write_and_load(graph: onnx.ModelProto, path: Path) -> Callable[..., Array]:
    """Write a file, and return a function that runs it."""
    onnx.save(graph, path)
    try:
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no class of their own
        raise ConfigError(f"The model has an operation that ONNX lacks: {error}") from None
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(["scores"], dict(zip(names, arrays, strict=True)))[0]


def _erfc_from_erf(graph: Any, node: Any, *_: object) -> None:
    """Rewrite `Erfc`, with which TensorFlow computes gelu, and which ONNX lacks."""
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _where(_graph: Any, node: Any, *_: object) -> None:
    """Keep a `Where` as it is.

    tf2onnx would multiply by the condition, which lets a NaN through that is not chosen.
    """
    node.type = "Where"
