"""A fold's training or validation events of one process, as a source for `MultiDataset`."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tfpipe.arrays import Array, Columns
from tfpipe.events.folds import FoldRule
from tfpipe.events.prepared import PreparedProcess
from tfpipe.sources.base import Source
from tfpipe.sources.combined import FilteredSource
from tfpipe.sources.schema import ColumnType


def training_weights(weights: Array, rule: str, classes: int) -> Array:
    """Apply the `negative_weights` rule."""
    if rule == "keep":
        return weights
    factor = {"ignore": 0.0, "abs": -1.0, "handle": -1.0 / (classes - 1)}[rule]
    return np.where(weights < 0, weights * factor, weights)


def select(process: PreparedProcess, rule: FoldRule, fold: int, split: str) -> Source:
    """The stored events of a process in one split of a fold."""

    def keep(table: Columns) -> Array:
        return rule.members(np.asarray(table["event_id"]), fold, split)

    events = process.open("features", "weight", "event_id")
    return FilteredSource(events, process.open("event_id"), keep)


class LabelledEvents(Source):
    """Adds the target, and scales the weights to mean 1. `observe` sees all features once."""

    def __init__(
        self,
        events: Source,
        class_index: int,
        classes: int,
        negative_weights: str,
        observe: Callable[[Array], None] | None = None,
    ) -> None:
        self._events, self._classes, self._rule = events, classes, negative_weights
        self._one_hot = np.eye(classes, dtype=np.float32)[class_index]
        self.weight_sum = 0.0
        for _, table in events.scan():
            self.weight_sum += float(self._weights(table).sum())
            if observe:
                observe(np.asarray(table["features"]))
        schema = {
            "features": events.schema["features"],
            "target": ColumnType(np.dtype(np.float32), (classes,)),
            "train_weights": ColumnType(np.dtype(np.float32)),
        }
        super().__init__(events.name, len(events), schema, events.engine)

    def read(self, start: int, stop: int) -> Columns:
        table = self._events.read(start, stop)
        target = np.tile(self._one_hot, (stop - start, 1))
        if self._rule == "handle":
            target[np.asarray(table["weight"]) < 0] = 1 - self._one_hot
        weights = self._weights(table) * (len(self) / self.weight_sum)
        return {
            "features": table["features"],
            "target": target,
            "train_weights": weights.astype(np.float32),
        }

    @cached_property
    def block_edges(self) -> Array:
        return self._events.block_edges

    def _weights(self, table: Columns) -> Array:
        return training_weights(np.asarray(table["weight"]), self._rule, self._classes)
