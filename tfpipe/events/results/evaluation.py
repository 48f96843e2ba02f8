"""Held-out scores of every event, as Parquet, and the metrics that follow from them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events.analysis import Analysis
from tfpipe.events.folds import first_id
from tfpipe.events.results.scoring import FoldModels, StoredEvents, stored_events
from tfpipe.training import metrics

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class HeldOut(NamedTuple):
    """All held-out events: their class, physics weight, weight in the training mix and scores."""

    truth: Array
    fold: Array
    physics: Array
    mix: Array
    scores: Array


def evaluate(analysis: Analysis, fold_folders: Sequence[Path], folder: Path) -> None:
    """Write `scores.parquet` and `metrics.json`."""
    models = FoldModels(fold_folders)
    schema = _schema(analysis)
    with pq.ParquetWriter(folder / "scores.parquet", schema) as writer:
        for events in stored_events(analysis):
            table = pa.table(
                _columns(analysis, events, models.scores(events.features, events.fold))
            )
            writer.write_table(table.filter(events.fold >= 0).cast(schema))
    results = _metrics(analysis, read_held_out(analysis, folder))
    write_json(folder / "metrics.json", results)
    rows = [
        {"class": name, "training mix": value, "physics weights": results["physics"]["auc"][name]}
        for name, value in results["auc"].items()
    ]
    logger.info("%s", Summary("Held-out AUC of each class against the rest", rows))


def _columns(
    analysis: Analysis, events: StoredEvents, scores: Array
) -> dict[str, Array | pa.Array]:
    count, process = len(scores), analysis.processes[events.process]
    columns = {"event_id": events.event_id, "file": pa.repeat(events.file, count)}
    if not analysis.settings.data.event_id:
        columns["row"] = events.event_id - first_id(events.file)
    columns |= {
        "process": pa.repeat(process.name, count),
        "class": pa.repeat(process.settings.class_name, count),
        "fold": events.fold.astype(np.int32),
        "weight": events.weight,
    }
    columns |= {f"score_{class_.name}": scores[:, i] for i, class_ in enumerate(analysis.classes)}
    # A spectator that is named like one of these columns must not replace it.
    return columns | {
        f"spectator_{k}" if k in columns else k: v for k, v in events.spectators.items()
    }


def _schema(analysis: Analysis) -> pa.Schema:
    """The types that hold the ids and spectators of every file."""
    schemas = []
    for events in stored_events(analysis, first_blocks=True):
        scores = np.zeros((len(events.weight), len(analysis.classes)), np.float32)
        schemas.append(pa.table(_columns(analysis, events, scores)).schema)
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"A spectator differs in type between the files: {error}") from error
    return schema.with_metadata({"tfpipe.scores": str(FORMAT_VERSION)})


def read_held_out(analysis: Analysis, folder: Path) -> HeldOut:
    names = [f"score_{class_.name}" for class_ in analysis.classes]
    table = pq.read_table(folder / "scores.parquet", columns=["process", "fold", "weight", *names])
    if not table.num_rows:
        raise ConfigError("No event is held out. Raise training.test_fraction.")
    known = pa.array([process.name for process in analysis.processes])
    process = pc.index_in(table["process"], known).to_numpy()
    truth = np.array([analysis.class_index(member) for member in analysis.processes])[process]
    physics = table["weight"].to_numpy()
    scores = np.column_stack([table[name].to_numpy() for name in names])
    mix = metrics.mix_weights(physics, process, analysis.shares)
    return HeldOut(truth, table["fold"].to_numpy(), physics, mix, scores)


def _metrics(analysis: Analysis, events: HeldOut) -> Json:
    names = [class_.name for class_ in analysis.classes]

    def aucs(weights: Array, rows: Array | slice = slice(None)) -> dict[str, float | None]:
        values = metrics.class_aucs(events.truth[rows], events.scores[rows], weights[rows])
        return dict(zip(names, values, strict=True))

    def figures(weights: Array) -> Json:
        confusion = metrics.confusion_matrix(events.truth, events.scores, weights)
        return {"auc": aucs(weights), "confusion": confusion.tolist()}

    return {
        "format_version": FORMAT_VERSION,
        "classes": names,
        "events": len(events.truth),
        **figures(events.mix),
        "auc_by_fold": [
            aucs(events.mix, events.fold == k) for k in range(analysis.fold_rule.folds)
        ],
        "physics": figures(events.physics),
    }
