"""All folds as one model that routes each event itself, in three formats, each checked."""

import contextlib
import io
import logging
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import DataError, import_extra
from tfpipe.base.json_types import Json
from tfpipe.base.runtime import muted_stderr
from tfpipe.events.analysis import Analysis
from tfpipe.events.folds import event_hash, first_id
from tfpipe.events.results.evaluation import read_held_out
from tfpipe.events.results.scoring import FoldModels, stored_events

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
TOLERANCE = 1e-5

_ONNX_OPSET = 17
_BATCH = 2**14

Serve: TypeAlias = Callable[[tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]
Scorer = Callable[[Array, Array], Array]


def export(
    analysis: Analysis, fold_folders: Sequence[Path], evaluation: Path, folder: Path
) -> None:
    """Write `model.keras`, `saved_model`, `model.json`, and `model.onnx` with the `onnx` extra."""
    model = _routing_model(FoldModels(fold_folders).models)
    signature = [
        tf.TensorSpec(model.inputs[0].shape, tf.float32, "features"),
        tf.TensorSpec([None], tf.int64, "event_id"),
    ]

    def serve(features: tf.Tensor, event_id: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"scores": model([features, event_id])}

    scorers = {
        "model.keras": _export_keras(model, folder / "model.keras"),
        "saved_model": _export_saved_model(model, serve, signature, folder / "saved_model"),
    }
    if find_spec("tf2onnx") and find_spec("onnxruntime"):
        scorers["model.onnx"] = _export_onnx(serve, signature, folder / "model.onnx")
    else:
        logger.warning(
            'No ONNX file: it needs the onnx extra, pip install ".[onnx]" in a checkout.'
        )
    deviations = verify(analysis, read_held_out(analysis, evaluation).scores, scorers)
    write_json(folder / "model.json", _description(analysis) | {"largest_deviation": deviations})
    logger.info("Each export reproduces the held-out scores to %.1g", max(deviations.values()))


def _routing_model(models: Sequence[keras.Model]) -> keras.Model:
    features = keras.Input(models[0].input_shape[1:], name="features")
    event_id = keras.Input((), dtype="int64", name="event_id")
    fold = ops.expand_dims(ops.mod(event_hash(event_id, ops.mod), len(models)), 1)
    scores = None
    for index, model in enumerate(models):
        model.name = f"fold_{index}"
        fold_scores = model(features)
        scores = (
            fold_scores
            if scores is None
            else ops.where(ops.equal(fold, index), fold_scores, scores)
        )
    if len(models) == 1:  # Keras refuses an input that no output depends on
        scores = ops.where(ops.equal(fold, 0), scores, 0.0)
    return keras.Model([features, event_id], keras.layers.Identity(name="scores")(scores))


def _export_keras(model: keras.Model, path: Path) -> Scorer:
    model.save(path)
    loaded = keras.models.load_model(path)
    return lambda features, ids: loaded.predict_on_batch([features, ids])


def _export_saved_model(
    model: keras.Model, serve: Serve, signature: list[tf.TensorSpec], path: Path
) -> Scorer:
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, signature)
    with contextlib.redirect_stdout(io.StringIO()):
        archive.write_out(str(path))
    loaded = tf.saved_model.load(str(path))
    return lambda features, ids: loaded.serve(features, ids)["scores"].numpy()


def _export_onnx(serve: Serve, signature: list[tf.TensorSpec], path: Path) -> Scorer:
    with muted_stderr():
        tf2onnx = import_extra("tf2onnx", "onnx", "Exporting to ONNX")
        runtime = import_extra("onnxruntime", "onnx", "Checking an ONNX file")
        function = tf.function(serve, autograph=False)
        tf2onnx.convert.from_function(function, signature, _ONNX_OPSET, output_path=str(path))
    session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return lambda features, ids: session.run(["scores"], {"features": features, "event_id": ids})[0]


def verify(analysis: Analysis, expected: Array, scorers: dict[str, Scorer]) -> dict[str, float]:
    """Score every held-out event with each reloaded export, and return the largest deviations."""
    deviations, done = dict.fromkeys(scorers, 0.0), 0
    for events in stored_events(analysis):
        held_out = np.flatnonzero(events.fold >= 0)
        for start in range(0, len(held_out), _BATCH):
            rows = held_out[start : start + _BATCH]
            for name, score in scorers.items():
                scores = score(events.features[rows], events.event_id[rows].astype(np.int64))
                deviation = float(np.abs(scores - expected[done : done + len(rows)]).max())
                if not deviation <= TOLERANCE:
                    raise DataError(
                        f"{name} differs from the evaluation by {deviation:.2g} on {events.file}, "
                        f"above the {TOLERANCE:g} allowed. Nothing was exported."
                    )
                deviations[name] = max(deviations[name], deviation)
            done += len(rows)
    return deviations


def _description(analysis: Analysis) -> Json:
    data, layout = analysis.settings.data, analysis.layout
    event_id: Json = {"column": data.event_id}
    if not data.event_id:
        files = (header["file"] for process in analysis.processes for header in process.headers)
        event_id["first_id_by_file"] = {name: first_id(name) for name in files}
        event_id["note"] = (
            "For the files listed, pass first_id_by_file plus the row number, so that no event "
            "meets a model that trained on it. For any other events, pass any integers, such as "
            "their row numbers."
        )
    return {
        "format_version": FORMAT_VERSION,
        "inputs": {
            "features": ["float32", [None, len(layout.inputs)]],
            "event_id": ["int64", [None]],
        },
        "outputs": {"scores": ["float32", [None, len(analysis.classes)]]},
        "features": [input_.name for input_ in layout.inputs],
        "classes": [class_.name for class_ in analysis.classes],
        "categorical": data.categorical,
        "objects": {name: collection.as_dict() for name, collection in data.objects.items()},
        "missing": {
            input_.name: values
            for input_, values in zip(layout.inputs, layout.missing, strict=True)
            if values
        },
        "define": data.define,
        "selection": data.selection,
        "event_id": event_id,
        "fold_rule": analysis.fold_rule.describe(),
    }
