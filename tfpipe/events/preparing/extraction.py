"""From a file's columns to selected events: one matrix of inputs, a weight and an id each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions import operations
from tfpipe.events.expressions.parsing import parse, stored_names
from tfpipe.events.expressions.scope import Scope
from tfpipe.events.folds import first_id
from tfpipe.events.preparing.inputs import event_ids, input_groups, per_event, spectator, stack
from tfpipe.events.settings import MAX_INPUTS, DataSettings, ProcessSettings
from tfpipe.sources.opening import open_files
from tfpipe.sources.paths import DataFile

# [cut, events, summed weight] for all events and after each cut.
CutFlow: TypeAlias = list[list[Any]]

_SCAN_BYTES = 2**23


class Events(NamedTuple):
    features: Array
    weight: Array
    event_id: Array
    spectators: dict[str, Array]


@dataclass
class Tally:
    cut_flow: CutFlow
    nonfinite: Counter[str] = field(default_factory=Counter)

    def count(self, step: int, weights: Array) -> None:
        self.cut_flow[step][1] += len(weights)
        total = weights.sum()
        self.cut_flow[step][2] += float(
            total if np.isfinite(total) else weights[np.isfinite(weights)].sum()
        )


class Extraction:
    """Iterates over the selected events of one file, block by block, and keeps a tally."""

    def __init__(
        self, data: DataSettings, process: ProcessSettings, file: DataFile, engine: str = "auto"
    ) -> None:
        self._data, self._path = data, file.path
        self._cuts = [
            cut for text in data.selection + process.selection for cut in parse(text).terms()
        ]
        with blaming(f"Process {process.name!r}"):
            self.source = open_files([file], self._columns(), process.group or data.group, engine)
        steps = ["all events", *(cut.text for cut in self._cuts)]
        if data.nonfinite == "drop":
            steps.append("finite inputs")
        self.tally = Tally([[step, 0, 0.0] for step in steps])
        blank = Scope(self.source.blank().__getitem__, np.arange(0), data.define)
        with blaming(str(self._path)):
            self.inputs = [input_ for inputs, _ in input_groups(data, blank) for input_ in inputs]
        if len(self.inputs) > MAX_INPUTS:
            raise DataError(
                f"{self._path}: {len(self.inputs)} inputs exceed the limit of {MAX_INPUTS}."
            )

    def __iter__(self) -> Iterator[Events]:
        scanned = self.source.scan(_SCAN_BYTES) if len(self.source) else [(0, self.source.blank())]
        for start, table in scanned:
            rows = np.arange(start, start + len(next(iter(table.values()))))
            with blaming(str(self._path)):
                scope, weight = self._select(Scope(table.__getitem__, rows, self._data.define))
            # A few stored bytes can become thousands of inputs, as the slots of an empty list do.
            step = max(1, _SCAN_BYTES // (4 * len(self.inputs)))
            for first in range(0, max(1, len(weight)), step):
                piece = slice(first, first + step)
                with blaming(str(self._path)):
                    events = self._extract(scope.sliced(piece), weight[piece])
                yield events

    def _columns(self) -> list[str]:
        data = self._data
        names = [
            *data.features,
            *data.categorical,
            *data.spectators,
            *filter(None, [data.event_id]),
        ]
        names += [name for collection in data.objects.values() for name in collection.fields]
        texts = filter(
            None, [data.weight, *(collection.sort_by for collection in data.objects.values())]
        )
        names += [name for used in (*self._cuts, *map(parse, texts)) for name in used.names]
        return stored_names(names, data.define)

    def _select(self, scope: Scope) -> tuple[Scope, Array]:
        """The events that pass the cuts, and their weights."""
        data = self._data
        weight = per_event("weight", scope.evaluate(data.weight or "1")).astype(np.float64)
        self.tally.count(0, weight)
        if self._cuts:
            passed = np.ones(len(weight), bool)
            for step, cut in enumerate(self._cuts, 1):
                passed &= operations.truth(
                    per_event(f"selection {cut.text!r}", scope.evaluate(cut))
                )
                self.tally.count(step, weight[passed])
            scope, weight = scope.subset(passed), weight[passed]
        return scope, weight

    def _extract(self, scope: Scope, weight: Array) -> Events:
        data = self._data
        features = stack([values for _, values in input_groups(data, scope)], len(self.inputs))
        keep = self._treat_nonfinite(features, weight, scope.rows)
        if keep is not None:
            scope, weight, features = scope.subset(keep), weight[keep], features[keep]
        if data.nonfinite == "drop":
            self.tally.count(-1, weight)
        if data.event_id:
            ids = event_ids(data.event_id, scope.get(data.event_id), scope.rows)
        else:
            ids = scope.rows + first_id(self._path.name)
        spectators = {name: spectator(name, scope.get(name)) for name in data.spectators}
        return Events(features, weight, ids, spectators)

    def _treat_nonfinite(self, features: Array, weight: Array, rows: Array) -> Array | None:
        """Raise, fill in place, or return the events to keep."""
        if np.isfinite(features).all() and np.isfinite(weight).all():
            return None
        bad, rule = ~np.isfinite(np.column_stack([features, weight])), self._data.nonfinite
        names = [*(input_.name for input_ in self.inputs), "weight"]
        if rule == "error" or (rule == "fill" and bad[:, -1].any()):
            bad[:, :-1] &= rule == "error"
            event, column = np.argwhere(bad)[0]
            value = weight[event] if column == len(self.inputs) else features[event, column]
            remedy = "drop" if column == len(self.inputs) else "drop or fill"
            raise DataError(
                f"{names[column]!r} is {value} in row {rows[event]} (counted from 0, below any "
                f"header). Correct it, cut it in the selection, or set data.nonfinite to {remedy}."
            )
        self.tally.nonfinite += Counter(dict(zip(names, bad.sum(axis=0).tolist(), strict=True)))
        if rule == "drop":
            return ~bad.any(axis=1)
        features[bad[:, :-1]] = self._data.fill_value
        return None
