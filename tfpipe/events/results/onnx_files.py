"""The ONNX files: one that routes each event, and one per fold that takes only floats."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, import_extra
from tfpipe.base.runtime import muted_stderr
from tfpipe.events.reading.folds import FoldRule

_OPSET = 17


def export_onnx(
    serve: Callable[..., dict[str, tf.Tensor]],
    signature: list[tf.TensorSpec],
    models: Sequence[keras.Model],
    rule: FoldRule,
    folder: Path,
) -> dict[str, Callable[[Array, Array], Array]]:
    """Return functions that score features and ids with the reloaded files."""
    whole = converted(serve, signature, folder / "model.onnx")
    folds = [
        converted(lambda features, fold=model: {"scores": fold(features)}, signature[:1], path)
        for index, model in enumerate(models)
        for path in [folder / f"fold_{index}.onnx"]
    ]

    def by_fold(features: Array, ids: Array) -> Array:
        chosen = np.maximum(rule.held_out_by(ids), 0)
        scores = np.empty((len(ids), models[0].output_shape[1]), np.float32)
        for index in np.unique(chosen):
            scores[chosen == index] = folds[index](features[chosen == index])
        return scores

    return {"model.onnx": whole, "fold_K.onnx": by_fold}


def converted(
    function: Callable[..., dict[str, tf.Tensor]], signature: list[tf.TensorSpec], path: Path
) -> Callable[..., Array]:
    with muted_stderr():
        tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
        runtime = import_extra("onnxruntime", "onnx", "Checking an ONNX file")
        tf2onnx.convert.from_function(
            tf.function(function, autograph=False),
            signature,
            _OPSET,
            custom_op_handlers={"Erfc": (_erfc_from_erf, [])},
            output_path=str(path),
        )
    try:
        session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no class of their own
        raise ConfigError(f"The model has an operation that ONNX lacks: {error}") from None
    names = [spec.name for spec in signature]
    return lambda *arrays: session.run(["scores"], dict(zip(names, arrays, strict=True)))[0]


def _erfc_from_erf(graph: Any, node: Any, *_: object) -> None:
    """TensorFlow computes gelu with `Erfc`, which ONNX lacks."""
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input)
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
