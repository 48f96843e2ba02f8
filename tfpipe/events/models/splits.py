"""A fold's training or validation events of one process: a view of its files for `MultiDataset`."""

from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.events.models.survey import ProcessSurvey
from tfpipe.pipeline.gather import copied
from tfpipe.sources.base import IndirectSource, Source
from tfpipe.sources.located import LazyColumns, locate
from tfpipe.sources.schema import ColumnType

_INDEX = {
    "address": ColumnType(np.dtype(np.int64)),
    "train_weights": ColumnType(np.dtype(np.float32)),
    "negative": ColumnType(np.dtype(np.bool_)),
}
INDEX_BYTES = sum(type_.row_bytes for type_ in _INDEX.values())


class SplitEvents(IndirectSource):
    """The events in the chosen `groups`, with their target and with weights scaled to mean 1."""

    def __init__(self, survey: ProcessSurvey, groups: Array, targets: Array) -> None:
        """`targets` holds the target of an event with a positive and with a negative weight."""
        self._events, self._targets = survey.events, targets
        schema = {
            "features": survey.events.schema["features"],
            "target": ColumnType.of(targets),
            "train_weights": _INDEX["train_weights"],
        }
        self.index = _Index(survey, groups, sum(type_.row_bytes for type_ in schema.values()))
        super().__init__(self.index.name, len(self.index), schema, "h5py")

    def resolve(self, entries: LazyColumns) -> LazyColumns:
        addresses, negative = (np.asarray(copied(entries[n])) for n in ("address", "negative"))
        return {
            "features": self._events.at("features", addresses),
            "target": locate(self._targets, negative.astype(np.int64)),
            "train_weights": entries["train_weights"],
        }

    def read(self, start: int, stop: int) -> Columns:
        columns = self.resolve(dict(self.index.read(start, stop)))
        return {name: copied(column) for name, column in columns.items()}


class _Index(Source):
    """Only the number of events per block is kept, however many there are."""

    def __init__(self, survey: ProcessSurvey, groups: Array, row_bytes: int) -> None:
        self._survey, self._groups, self.row_bytes = survey, groups, row_bytes
        self._edges = np.append(0, np.cumsum(survey.counts_by_block[:, groups].sum(axis=1)))
        super().__init__(f"Process {survey.name!r}", int(self._edges[-1]), _INDEX, "h5py")

    def read(self, start: int, stop: int) -> Columns:
        survey, events = self._survey, self._survey.events
        first, last = np.searchsorted(self._edges, [start, stop - 1], "right") - 1
        begin, end = events.block_edges[[first, last + 1]]
        members = np.flatnonzero(self._groups[survey.groups[begin:end]])
        rows = begin + members[start - self._edges[first] : stop - self._edges[first]]
        weights = events.take("weight", rows)
        scale = len(self) / survey.weight_sum(self._groups)
        return {
            "address": events.addresses("features", rows),
            "train_weights": (survey.training_weights(weights) * scale).astype(np.float32),
            "negative": weights < 0,
        }

    @cached_property
    def block_edges(self) -> Array:
        return np.unique(self._edges)
