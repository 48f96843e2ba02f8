"""All folds as one model that routes each event itself, in three formats, each checked."""

import contextlib
import io
import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import keras
import tensorflow as tf
from keras import ops

from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.events.reading.folds import ID_MULTIPLIER, FoldRule
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.export_check import Scorer, choose_probes, verify
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.data import DataSettings
from tfpipe.recipes.user_code import load_model

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def export(analysis: Analysis, models: FoldModels, evaluation: Path, folder: Path) -> None:
    """Write `model.keras`, `saved_model` and `model.json`; with the `onnx` extra, ONNX files."""
    rule = analysis.fold_rule
    _routing_model(models.models, rule).save(folder / "model.keras")
    loaded = load_model(folder / "model.keras", analysis.settings)
    scorers: dict[str, Scorer] = {
        "model.keras": lambda features, ids: loaded([features, ids]).numpy(),
        "saved_model": export_saved_model(models.models, rule, folder / "saved_model"),
    }
    description = _description(analysis)
    if find_spec("tf2onnx") and find_spec("onnxruntime"):
        from tfpipe.events.results.onnx_files import export_onnx

        scorers |= export_onnx(models.models, rule, folder)
        description["fold_files"] = [f"fold_{fold}.onnx" for fold in range(len(models.models))]
    else:
        logger.warning(
            'No ONNX file: it needs the onnx extra, pip install ".[onnx]" in a checkout.'
        )
    probes = choose_probes(analysis, HeldOut(analysis, evaluation).scores)
    deviations = verify(analysis, probes, scorers)
    write_json(folder / "model.json", description | {"largest_deviation": deviations})
    logger.info("Each export reproduces the held-out scores to %.1g", max(deviations.values()))


def _routing_model(models: Sequence[keras.Model], rule: FoldRule) -> keras.Model:
    """One Keras model that gives each event the scores of its fold.

    It runs every fold on every event. So its shapes are fixed, as JAX and XLA need them.
    """
    features = keras.Input(models[0].input_shape[1:], name="features")
    event_id = keras.Input((), dtype="int64", name="event_id")
    fold = ops.expand_dims(ops.mod(rule.routing(event_id, ops.mod), len(models)), 1)
    scores = None
    for index, model in enumerate(models):
        model.name = f"fold_{index}"
        fold_scores = model(features)
        if scores is None:
            scores = fold_scores
        else:
            scores = ops.where(ops.equal(fold, index), fold_scores, scores)
    if len(models) == 1:  # Keras refuses an input that no output depends on
        scores = ops.where(ops.equal(fold, 0), scores, 0.0)
    return keras.Model([features, event_id], keras.layers.Identity(name="scores")(scores))


def export_saved_model(models: Sequence[keras.Model], rule: FoldRule, path: Path) -> Scorer:
    """Write a SavedModel, and return a function that scores with the reloaded folder."""
    count = len(models)

    def serve(features: tf.Tensor, event_id: tf.Tensor) -> dict[str, tf.Tensor]:
        fold = tf.cast(rule.routing(event_id, tf.math.floormod) % count, tf.int32)
        # Each fold gets a row of zeros too, since not every layer takes an empty batch.
        fold = tf.concat([fold, tf.range(count)], 0)
        parts = tf.dynamic_partition(tf.pad(features, [[0, count], [0, 0]]), fold, count)
        places = tf.dynamic_partition(tf.range(tf.size(fold)), fold, count)
        scores = [model(part) for model, part in zip(models, parts, strict=True)]
        return {"scores": tf.dynamic_stitch(places, scores)[:-count]}

    archive = keras.export.ExportArchive()
    for model in models:
        archive.track(model)
    signature = [
        tf.TensorSpec(models[0].input_shape, tf.float32, "features"),
        tf.TensorSpec([None], tf.int64, "event_id"),
    ]
    archive.add_endpoint("serve", tf.function(serve, autograph=False), signature)
    with contextlib.redirect_stdout(io.StringIO()):
        archive.write_out(str(path))
    loaded = tf.saved_model.load(str(path))
    return lambda features, ids: loaded.serve(features, ids)["scores"].numpy()


def _event_id_description(analysis: Analysis) -> Json:
    """How the user of an export gets the `event_id` to pass."""
    data = analysis.settings.data
    columns = data.id_columns
    event_id: Json = {"column": data.event_id}
    if len(columns) > 1:
        if analysis.fold_rule.modulo:
            steps = [f"event_id = {columns[-1]}"]
        else:
            steps = [f"event_id = {columns[0]}"]
            steps += [f"event_id = event_id * {ID_MULTIPLIER} + {name}" for name in columns[1:]]
        event_id["steps"] = steps
        event_id["note"] = "In 64-bit integers that wrap around."
    if not data.event_id:
        files = [reading.file for process in analysis.processes for reading in process.readings]
        event_id["first_id_by_file"] = {file.label: file.first_id for file in files}
        event_id["note"] = (
            "For the files listed, pass first_id_by_file plus the row number, so that no event "
            "meets a model that trained on it. For any other events, pass any integers, such as "
            "their row numbers."
        )
    return event_id


def _corrections_by_process(data: DataSettings) -> Json:
    described = {}
    for process in data.process_list():
        corrections = data.corrections_of(process)
        if corrections:
            described[process.name] = {name: each.as_dict() for name, each in corrections.items()}
    return described


def _description(analysis: Analysis) -> Json:
    """The content of `model.json`: all that is needed to feed the model and read its outputs."""
    data = analysis.settings.data
    layout = analysis.layout
    outputs = [output.name for output in analysis.objective.outputs]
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
        "corrections_by_process": _corrections_by_process(data),
        "defaults": data.defaults,
        "selection": data.selection,
        "event_id": _event_id_description(analysis),
        "fold_rule": analysis.fold_rule.describe(),
    }
