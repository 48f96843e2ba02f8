"""`scores.parquet`, read back: the events that were scored by a model that never saw them."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import Point
from tfpipe.reporting import metrics


def score_column(class_name: str, point: Point | None = None) -> str:
    return f"score_{class_name}__{point.name}" if point else f"score_{class_name}"


class YieldFactor:
    """With one fold, what scales the test events of a process to the yield of all its events."""

    def __init__(self) -> None:
        self._sums = np.zeros((2, 2))

    def add(self, weights: Array, held_out: Array) -> None:
        self._sums += [[weights.sum(), weights[held_out].sum()], [len(weights), held_out.sum()]]

    @property
    def value(self) -> float:
        """The numbers of events stand in where signed weights have no positive sum."""
        everything, held_out = self._sums[0 if self._sums[0].min() > 0 else 1]
        return float(everything / held_out) if held_out else 1.0


class HeldOut:
    """`process` numbers the analysis's processes. `truth` is -1 where the model has no such class.

    `mix` scales each process to its share of a training batch, and is 0 for the others.
    """

    def __init__(self, analysis: Analysis, folder: Path) -> None:
        self._analysis, self._path = analysis, folder / "scores.parquet"
        self._names = [process.name for process in analysis.processes]
        known = pa.array(self._names)
        self.process = pc.index_in(self._read("process"), known).to_numpy()
        self.truth = np.array(list(map(analysis.class_index, analysis.processes)))[self.process]
        self.fold, self.physics = self.column("fold"), self.column("weight")
        self.trained = self.of(*analysis.shares)
        if not self.trained.any():
            raise ConfigError("No event is held out. Raise training.test_fraction.")
        shares = [analysis.shares.get(name, 0.0) for name in self._names]
        self.mix = metrics.mix_weights(self.physics, self.process, shares)

    def _read(self, name: str) -> pa.ChunkedArray:
        return pq.ParquetFile(self._path).read([name])[name]

    def column(self, name: str) -> Array:
        return self._read(name).to_numpy()

    def spectator(self, name: str) -> Array:
        is_renamed = f"spectator_{name}" in pq.read_schema(self._path).names
        return self.column(f"spectator_{name}" if is_renamed else name)

    def of(self, *processes: str) -> Array:
        return np.isin(self._names, processes)[self.process]

    @cached_property
    def scores(self) -> Array:
        return np.column_stack([self.column(score_column(c.name)) for c in self._analysis.classes])
