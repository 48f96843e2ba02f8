"""`scores.parquet`, read back: the events that were scored by a model that never saw them."""

import json
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.tables import TRAINABLE
from tfpipe.reporting import metrics


class HeldOut:
    """The held-out events of an evaluation. Each attribute has an entry for every event.

    Attributes:
        process: the number of its process in the analysis.
        truth: the number of its class, or -1.
        fold: the model that has scored it.
        physics: its physics weight.
        trainable: whether it is in the training selection.
        trained: whether it is, and also belongs to a process that is trained on.
        mix: a weight that scales each process to its share of a training batch. It is 0 for the
            events that are not `trained`.
    """

    def __init__(self, analysis: Analysis, folder: Path) -> None:
        self._analysis = analysis
        self._path = folder / "scores.parquet"
        self._names = [process.name for process in analysis.processes]
        known = pa.array(self._names)
        self.process = pc.index_in(self._read("process"), known).to_numpy()
        class_of_process = np.array(list(map(analysis.class_index, analysis.processes)))
        self.truth = class_of_process[self.process]
        self.fold = self.column("fold")
        self.physics = self.column("weight")
        self.trainable = np.ones(len(self.fold), bool)
        if analysis.settings.data.training_selection:
            self.trainable = self.column(TRAINABLE)
        self.trained = self.of(*analysis.shares) & self.trainable
        if not self.trained.any():
            raise ConfigError("No event is held out. Raise training.test_fraction.")
        shares = [analysis.shares.get(name, 0.0) for name in self._names]
        self.mix = metrics.mix_weights(self.physics * self.trainable, self.process, shares)

    def stored_metrics(self) -> Json:
        """What the evaluation has measured of these events."""
        return dict(json.loads(self._path.with_name("metrics.json").read_text()))

    def _read(self, name: str) -> pa.ChunkedArray:
        return pq.ParquetFile(self._path).read([name])[name]

    def column(self, name: str) -> Array:
        return self._read(name).to_numpy()

    def spectator(self, name: str) -> Array:
        is_renamed = f"spectator_{name}" in pq.read_schema(self._path).names
        return self.column(f"spectator_{name}" if is_renamed else name)

    def of(self, *processes: str) -> Array:
        """Which events belong to any of these processes."""
        return np.isin(self._names, processes)[self.process]

    @cached_property
    def scores(self) -> Array:
        outputs = self._analysis.objective.outputs
        return np.column_stack([self.column(output.name) for output in outputs])

    @cached_property
    def truths(self) -> Array:
        """A column for each that the objective names, with NaN where an event has none."""
        truths = self._analysis.objective.truths(self._analysis.trained[0].settings)
        return np.column_stack([self.column(truth.column) for truth in truths])
