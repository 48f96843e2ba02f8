"""Running the fold models over preprocessed events."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.events.models.ensemble import quickened
from tfpipe.events.objectives.base import Output
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import Point, at_point
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.recipes.ensemble_settings import EnsembleSettings
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.user_code import load_model
from tfpipe.sources.threads import parallel_map

# The layers of an ensemble then stay in the processor's cache.
BATCH = 2**11
# TensorFlow makes and keeps kernels for each size of batch, so only multiples of this are used.
_BATCH_STEP = 2**8


class StoredEvents(NamedTuple):
    """A block of one file, with physics weights. `fold` is the model that never saw each, or -1.

    `trainable` says which pass the training selection. Without one, all do.
    """

    process: PreparedProcess
    file: ProcessFile
    features: Array
    weight: Array
    event_id: Array
    fold: Array
    spectators: dict[str, Array]
    trainable: Array
    truths: Array | None


def stored_events(
    analysis: Analysis,
    processes: Sequence[PreparedProcess] | None = None,
    first_blocks: bool = False,
) -> Iterator[StoredEvents]:
    """Yield all selected events in the order of processes, files and rows."""
    draw = analysis.parameter_draw()
    if processes is None:
        processes = analysis.processes
    for process in processes:
        for file, events in process.blocks(first_blocks):
            ids = events.event_id
            features = draw.filled_by_id(events.features, ids) if draw else events.features
            trainable = np.ones(len(ids), bool) if events.trainable is None else events.trainable
            yield StoredEvents(
                process,
                file,
                features,
                events.weight,
                ids,
                events.fold,
                events.spectators,
                trainable,
                events.truths,
            )


def _traced(model: keras.Model) -> Callable[[Array], tf.Tensor]:
    function = tf.function(model, autograph=False)
    return function.get_concrete_function(tf.TensorSpec(model.input_shape))


class FoldModels:
    """The trained models of all folds, which score events.

    An ensemble computes as it does in training, which is three times as fast as the saved one. The
    last bits of a score depend on that, and on the other events of its batch.
    """

    def __init__(self, folders: Sequence[Path], settings: RunSettings) -> None:
        self.models = [load_model(folder / "model.keras", settings) for folder in folders]
        self._model_settings = settings.model

    @cached_property
    def _functions(self) -> list[Callable[[Array], tf.Tensor]]:
        if isinstance(self._model_settings, EnsembleSettings):
            return [_traced(quickened(model, self._model_settings)) for model in self.models]
        return list(map(_traced, self.models))

    def scores(self, features: Array, fold: Array, point: Point | None = None) -> Array:
        """Score each event with the model of its entry in `fold`, as it is or at a point."""
        features = point.filled_in(features) if point else features
        scores = np.full((len(features), self.models[0].output_shape[1]), np.nan, np.float32)
        batches = []
        for index, function in enumerate(self._functions):
            held_out = np.flatnonzero(fold == index)
            starts = range(0, len(held_out), BATCH)
            batches += [(function, held_out[start : start + BATCH]) for start in starts]

        def score(batch: tuple[Callable[[Array], tf.Tensor], Array]) -> None:
            function, rows = batch
            padded = np.pad(rows, (0, -len(rows) % _BATCH_STEP), "edge")
            scores[rows] = function(features[padded]).numpy()[: len(rows)]

        # The products of one batch are too small to keep several cores busy.
        parallel_map(score, batches)
        return scores

    def columns(
        self, features: Array, fold: Array, outputs: Sequence[Output], points: Sequence[Point]
    ) -> dict[str, Array]:
        """Each output, and again at each point, by the names of their columns."""
        columns = {}
        for point in (None, *points):
            scores = self.scores(features, fold, point)
            for output, values in zip(outputs, scores.T, strict=True):
                columns[at_point(output.name, point)] = values
        return columns
