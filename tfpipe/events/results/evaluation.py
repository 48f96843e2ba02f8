"""Held-out scores of every event, as Parquet, and the metrics that follow from them."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import scored_points
from tfpipe.events.results.figures import FORMAT_VERSION, figures_of, held_out_metrics
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels, StoredEvents, stored_events
from tfpipe.events.results.tables import (
    OUR_COLUMNS,
    common_schema,
    conformed,
    event_table,
    free_name,
    truth_columns,
)
from tfpipe.events.results.yield_factor import yield_factor, yield_sums

logger = logging.getLogger(__name__)


def evaluate(analysis: Analysis, models: FoldModels, folder: Path) -> None:
    """Write `scores.parquet` and `metrics.json`."""
    data = analysis.settings.data
    factors = _yield_factors(analysis)
    points = scored_points(data)

    def scored(events: StoredEvents, rows: Array) -> pa.Table:
        """The table of some rows of a block, with their scores."""
        features = events.features[rows]
        fold = events.fold[rows]
        columns = models.columns(features, fold, analysis.objective.outputs, points)
        if events.truths is not None:
            columns |= truth_columns(analysis, events.process, events.truths[rows])
        first_parameter = features.shape[1] - len(data.parameters)
        for name, values in zip(data.parameters, features[:, first_parameter:].T, strict=True):
            columns[free_name(name, OUR_COLUMNS, "input")] = values
        trainable = events.trainable[rows]
        weight = events.weight[rows] * np.where(trainable, factors.get(events.process.name, 1.0), 1)
        spectators = {name: column[rows] for name, column in events.spectators.items()}
        kept = Events(
            features, weight, events.event_id[rows], spectators, fold, trainable=trainable
        )
        return event_table(events.process, events.file, kept, columns)

    firsts = stored_events(analysis, first_blocks=True)
    schema = common_schema(scored(events, np.arange(0)).schema for events in firsts)
    schema = schema.with_metadata({"tfpipe.scores": str(FORMAT_VERSION)})
    with pq.ParquetWriter(folder / "scores.parquet", schema) as writer:
        for events in stored_events(analysis):
            held_out = np.flatnonzero(events.fold >= 0)
            writer.write_table(conformed(scored(events, held_out), schema))
    results = held_out_metrics(analysis, HeldOut(analysis, folder)) | {"weight_factors": factors}
    write_json(folder / "metrics.json", results)
    _log(analysis, results, factors)
    _log_repeats(analysis)


def _log_repeats(analysis: Analysis) -> None:
    for process in analysis.processes:
        if process.dropped is not None and not analysis.settings.hides(process.settings):
            logger.info(
                "%s: dropped %d repeats of %d events",
                process.name,
                process.dropped.sum(),
                process.events,
            )


def _yield_factors(analysis: Analysis) -> dict[str, float]:
    """What scales the held-out events of each process to its full yield, if there is one fold."""
    if analysis.fold_rule.folds > 1:
        return {}
    sums = {process.name: np.zeros((2, 2)) for process in analysis.trained}
    for events in stored_events(analysis, analysis.trained):
        held_out = events.fold[events.trainable] >= 0
        sums[events.process.name] += yield_sums(events.weight[events.trainable], held_out)
    return {name: float(yield_factor(each)) for name, each in sums.items()}


def _log(analysis: Analysis, results: Json, factors: Mapping[str, float]) -> None:
    for table in figures_of(analysis.objective).tables(results):
        logger.info("%s", table)
    if factors:
        logger.info(
            "With folds: 1, only the test fraction is scored. Its weights are scaled to the full "
            "yield: %s.",
            listing(f"{name} by {factor:.4g}" for name, factor in factors.items()),
        )
