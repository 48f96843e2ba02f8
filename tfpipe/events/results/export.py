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
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.events.reading.folds import ID_MULTIPLIER, FoldRule
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import BATCH, FoldModels, stored_events
from tfpipe.recipes.user_code import load_model

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# For a probability. Any other output may differ by more, in units of its size.
TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 1e-4

Serve: TypeAlias = Callable[[tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]
Scorer = Callable[[Array, Array], Array]


def export(analysis: Analysis, models: FoldModels, evaluation: Path, folder: Path) -> None:
    """Write `model.keras`, `saved_model` and `model.json`; with the `onnx` extra, ONNX files."""
    model = _routing_model(models.models, analysis.fold_rule)
    signature = [
        tf.TensorSpec(model.inputs[0].shape, tf.float32, "features"),
        tf.TensorSpec([None], tf.int64, "event_id"),
    ]

    def serve(features: tf.Tensor, event_id: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"scores": model([features, event_id])}

    model.save(folder / "model.keras")
    loaded = load_model(folder / "model.keras", analysis.settings)
    scorers: dict[str, Scorer] = {
        "model.keras": lambda features, ids: loaded.predict_on_batch([features, ids]),
        "saved_model": _export_saved_model(model, serve, signature, folder / "saved_model"),
    }
    description = _description(analysis)
    if find_spec("tf2onnx") and find_spec("onnxruntime"):
        from tfpipe.events.results.onnx_files import export_onnx

        scorers |= export_onnx(serve, signature, models.models, analysis.fold_rule, folder)
        description["fold_files"] = [f"fold_{fold}.onnx" for fold in range(len(models.models))]
    else:
        logger.warning(
            'No ONNX file: it needs the onnx extra, pip install ".[onnx]" in a checkout.'
        )
    deviations = verify(analysis, HeldOut(analysis, evaluation).scores, scorers)
    write_json(folder / "model.json", description | {"largest_deviation": deviations})
    logger.info("Each export reproduces the held-out scores to %.1g", max(deviations.values()))


def _routing_model(models: Sequence[keras.Model], rule: FoldRule) -> keras.Model:
    features = keras.Input(models[0].input_shape[1:], name="features")
    event_id = keras.Input((), dtype="int64", name="event_id")
    fold = ops.expand_dims(ops.mod(rule.routing(event_id, ops.mod), len(models)), 1)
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


def verify(analysis: Analysis, expected: Array, scorers: dict[str, Scorer]) -> dict[str, float]:
    """Score every held-out event with each reloaded export, and return the largest deviations."""
    deviations, done = dict.fromkeys(scorers, 0.0), 0
    are_scores = all(output.class_name for output in analysis.objective.outputs)
    tolerance = TOLERANCE if are_scores else RELATIVE_TOLERANCE
    # Near zero, the spread of a column stands in for the size of a value.
    spreads = np.maximum(expected.std(axis=0, dtype=np.float64), np.finfo(np.float32).tiny)
    for events in stored_events(analysis):
        held_out = np.flatnonzero(events.fold >= 0)
        for start in range(0, len(held_out), BATCH):
            rows = held_out[start : start + BATCH]
            wanted = expected[done : done + len(rows)]
            sizes = 1.0 if are_scores else np.abs(wanted) + spreads
            for name, score in scorers.items():
                scores = score(events.features[rows], events.event_id[rows].astype(np.int64))
                deviation = float((np.abs(scores - wanted) / sizes).max())
                if not deviation <= tolerance:
                    raise DataError(
                        f"{name} differs from the evaluation by {deviation:.2g} on "
                        f"{events.file.label}, above the {tolerance:g} allowed. Nothing was "
                        "exported."
                    )
                deviations[name] = max(deviations[name], deviation)
            done += len(rows)
    return deviations


def _description(analysis: Analysis) -> Json:
    data, layout = analysis.settings.data, analysis.layout
    outputs = [output.name for output in analysis.objective.outputs]
    event_id: Json = {"column": data.event_id}
    if len(columns := data.id_columns) > 1:
        steps = [f"event_id = event_id * {ID_MULTIPLIER} + {column}" for column in columns[1:]]
        modulo = analysis.fold_rule.modulo
        event_id["steps"] = [
            f"event_id = {columns[-1 if modulo else 0]}",
            *([] if modulo else steps),
        ]
        event_id["note"] = "In 64-bit integers that wrap around."
    if not data.event_id:
        files = [reading.file for process in analysis.processes for reading in process.readings]
        event_id["first_id_by_file"] = {file.label: file.first_id for file in files}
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
        "outputs": {"scores": ["float32", [None, len(outputs)]]},
        "features": [input_.name for input_ in layout.inputs],
        "columns": outputs,
        **analysis.objective.describe(),
        "categorical": data.categorical,
        "objects": {name: collection.as_dict() for name, collection in data.objects.items()},
        "missing": {
            input_.name: values
            for input_, values in zip(layout.inputs, layout.missing, strict=True)
            if values
        },
        "parameters": data.parameters,
        "define": data.define,
        "define_by_process": {p.name: p.define for p in data.process_list() if p.define},
        "defaults": data.defaults,
        "selection": data.selection,
        "event_id": event_id,
        "fold_rule": analysis.fold_rule.describe(),
    }
