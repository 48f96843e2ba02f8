"""Running the fold models over preprocessed events."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.events.analysis import Analysis
from tfpipe.sources.opening import open_source

_BATCH = 2**14


class StoredEvents(NamedTuple):
    """A block of one file. `fold` is the model that never saw each event, or -1."""

    process: int
    file: str
    features: Array
    weight: Array
    event_id: Array
    fold: Array
    spectators: dict[str, Array]


def stored_events(analysis: Analysis, first_blocks: bool = False) -> Iterator[StoredEvents]:
    """Yield all selected events in the order of processes, files and rows, with physics weights."""
    for index, process in enumerate(analysis.processes):
        for path, header in zip(process.paths, process.headers, strict=True):
            for _, block in islice(open_source(path).scan(), 1 if first_blocks else None):
                table = {name: np.asarray(column) for name, column in block.items()}
                yield StoredEvents(
                    index,
                    header["file"],
                    table["features"],
                    table["weight"] * process.scale,
                    table["event_id"],
                    analysis.fold_rule.held_out_by(table["event_id"]),
                    {name: table[f"spectator_{i}"] for i, name in enumerate(header["spectators"])},
                )


class FoldModels:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.models = [
            keras.models.load_model(folder / "model.keras", compile=False) for folder in folders
        ]
        signature = [tf.TensorSpec(self.models[0].input_shape)]
        self._functions = [
            tf.function(model, input_signature=signature, autograph=False) for model in self.models
        ]

    def scores(self, features: Array, fold: Array) -> Array:
        """Score each event with the model of its entry in `fold`."""
        scores = np.full((len(features), self.models[0].output_shape[1]), np.nan, np.float32)
        for index, function in enumerate(self._functions):
            held_out = np.flatnonzero(fold == index)
            for start in range(0, len(held_out), _BATCH):
                rows = held_out[start : start + _BATCH]
                scores[rows] = function(features[rows]).numpy()
        return scores
