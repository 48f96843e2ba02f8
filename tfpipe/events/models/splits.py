"""A fold's training or validation events of one process: a view of its files for `MultiDataset`."""

from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.events.models.head import Head
from tfpipe.events.models.survey import ProcessSurvey
from tfpipe.pipeline.gather import copied
from tfpipe.sources.base import IndirectSource, Source, touched_blocks
from tfpipe.sources.located import LazyColumns
from tfpipe.sources.schema import ColumnType


class SplitEvents(IndirectSource):
    """The events in the chosen `groups`, with their targets, and their weights times `factor`."""

    def __init__(self, survey: ProcessSurvey, groups: Array, head: Head, factor: float) -> None:
        self._events = survey.events
        self.index = _Index(survey, groups, head, factor)
        super().__init__(self.index.name, len(self.index), self.index.of_batch, "h5py")

    def resolve(self, entries: LazyColumns) -> LazyColumns:
        addresses = np.asarray(copied(entries["address"]))
        return {
            "features": self._events.at("features", addresses),
            "target": entries["target"],
            "train_weights": entries["train_weights"],
        }

    def read(self, start: int, stop: int) -> Columns:
        columns = self.resolve(dict(self.index.read(start, stop)))
        return {name: copied(column) for name, column in columns.items()}


class _Index(Source):
    """The events of a split, with an address in place of their inputs.

    Only the number of events per block is kept. All else is computed when it is read.
    """

    def __init__(self, survey: ProcessSurvey, groups: Array, head: Head, factor: float) -> None:
        self._survey = survey
        self._groups = groups
        self._head = head
        self._factor = factor
        counts = survey.counts_by_block[:, groups].sum(axis=1)
        self._edges = np.append(0, np.cumsum(counts))
        shared = {
            "target": ColumnType.of(head.targets(survey, np.arange(1), np.ones(1))),
            "train_weights": ColumnType(np.dtype(np.float32)),
        }
        self.of_batch = {"features": survey.events.schema["features"], **shared}
        self.row_bytes = sum(type_.row_bytes for type_ in self.of_batch.values())
        schema = {"address": ColumnType(np.dtype(np.int64)), **shared}
        super().__init__(f"Process {survey.name!r}", int(self._edges[-1]), schema, "h5py")

    def read(self, start: int, stop: int) -> Columns:
        survey = self._survey
        events = self._survey.events
        first_block, last_block = touched_blocks(self._edges, start, stop)
        begin = events.block_edges[first_block]
        end = events.block_edges[last_block + 1]
        members = np.flatnonzero(self._groups[survey.groups[begin:end]])
        earlier = self._edges[first_block]
        rows = begin + members[start - earlier : stop - earlier]
        weights = events.take("weight", rows)
        return {
            "address": events.addresses("features", rows),
            "target": self._head.targets(survey, rows, weights),
            "train_weights": (survey.training_weights(weights) * self._factor).astype(np.float32),
        }

    @cached_property
    def block_edges(self) -> Array:
        return np.unique(self._edges)
