"""The nominal events of all files, as the branches of `Binning` have stored them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.filling import counted, fill, hidden_events
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.viewed import Viewed, stored_blocks
from tfpipe.events.histograms.views import NOMINAL, SourceFile
from tfpipe.events.reading.events import Tally
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.repeats import EventKeys, repeats_to_drop
from tfpipe.events.reading.samples import Totals, common_inputs
from tfpipe.events.results.yield_factor import yield_factor, yield_sums
from tfpipe.events.settings.data import DataSettings
from tfpipe.sources.hdf5.source import open_hdf5


class DoneFile(NamedTuple):
    """A file, and the piece that a branch has made of it."""

    source: SourceFile
    path: Path
    header: Json

    @property
    def tally(self) -> Tally:
        return Tally.from_header(self.header)


class Predicted(NamedTuple):
    """The events of a block that count, with signed physics weights for all."""

    block: Viewed
    counts: Array
    weights: Array


class _CommonView(NamedTuple):
    """A view that all collision processes share. `estimate` is "" if each is its own owner."""

    estimate: str
    name: str


def totals_of(data: DataSettings, files: Sequence[DoneFile]) -> Totals:
    """The totals of the files of one process, or of those that stand in for them."""
    tallies = {done.source.file.label: done.tally for done in files}
    return Totals(data, files[0].source.file.process, tallies)


def by_sample(files: Sequence[DoneFile]) -> dict[tuple[str, str], list[DoneFile]]:
    """Group files by their process, and by the variation under which they stand in for it."""
    found = defaultdict[tuple[str, str], list[DoneFile]](list)
    for done in files:
        found[done.source.file.process.name, done.source.variation].append(done)
    return found


class NominalEvents:
    """The stored events of all files.

    Every pass reads the pieces again, so that memory does not grow with them.
    """

    def __init__(self, plan: Plan, files: Sequence[DoneFile]) -> None:
        self._data = plan.settings.data
        self._files = files
        totals = [totals_of(self._data, sample) for sample in by_sample(files).values()]
        self._scales = {each.name: each.scale for each in totals}
        self.inputs = InputLayout(common_inputs(totals), self._data)
        self._has_one_model = plan.has_scores and plan.settings.training.folds == 1

    def _stored(self, done: DoneFile) -> Iterator[Viewed]:
        with open_hdf5(done.path) as file:
            yield from stored_blocks(file, done.source.views, self.inputs)

    @cached_property
    def repeats(self) -> dict[Path, dict[tuple[str, str], Array]]:
        """The rows that each view must drop, for each piece of the collision data."""
        collisions = self._data.with_role("data")
        if not any(process.drop_repeats for process in collisions):
            return {}
        keys: dict[_CommonView, dict[str, EventKeys]] = {}
        # By view and process, the piece and rows of each block.
        places = defaultdict[tuple[_CommonView, str], list[tuple[Path, Array]]](list)
        for done in self._files:
            process = done.source.file.process
            if process.role != "data":
                continue
            for block in self._stored(done):
                estimate = block.view.owner if block.view.is_estimate else ""
                view = _CommonView(estimate, block.view.name)
                if view not in keys:
                    keys[view] = {each.name: EventKeys(self._data, each) for each in collisions}
                keys[view][process.name].add(block.events)
                places[view, process.name].append((done.path, block.events.rows))
        found = defaultdict[Path, dict[tuple[str, str], Array]](dict)
        for view, by_process in keys.items():
            for name, dropped in repeats_to_drop(self._data, list(by_process.values())).items():
                key = (view.estimate or name, view.name)
                for path, rows in places[view, name]:
                    known = found[path].get(key, rows[:0])
                    repeated = rows[dropped[: len(rows)]]
                    found[path][key] = np.concatenate([known, repeated])
                    dropped = dropped[len(rows) :]
        return found

    @cached_property
    def _yield_factors(self) -> dict[tuple[str, str], float]:
        """What scales up the test events of a single model, by process and owner."""
        if not self._has_one_model:
            return {}
        sums = defaultdict[tuple[str, str], Array](lambda: np.zeros((2, 2)))
        for done in self._files:
            for block in self._stored(done):
                trainable = block.events.trainable
                if trainable is not None:
                    weights = block.weights[NOMINAL][trainable, 0]
                    key = block.view.process.name, block.view.owner
                    sums[key] += yield_sums(weights, block.events.fold[trainable] >= 0)
        return {key: float(yield_factor(each)) for key, each in sums.items()}

    def blocks(self, layout: Layout, with_data: bool = False) -> Iterator[Predicted]:
        """The blocks of the prediction, and if asked those of the collision data themselves."""
        factors = self._yield_factors
        for done in self._files:
            repeats = self.repeats.get(done.path, {})
            for block, counts, *_ in counted(layout, self._stored(done), repeats):
                view = block.view
                is_data = view.process.role == "data"
                is_predicted = view.is_estimate or not is_data
                if view.name != NOMINAL or not (is_predicted or with_data):
                    continue
                sign = -1 if view.is_estimate and not is_data else 1
                weights = block.weights[NOMINAL][:, 0] * (sign * self._scales[view.process.name])
                trainable = block.events.trainable
                if trainable is not None:
                    weights[trainable] *= factors[view.process.name, view.owner]
                yield Predicted(block, counts, weights)

    def sums(self, layout: Layout, counting: Layout) -> Mapping[str, Array]:
        """Each process's sums of weights and of squares in the visible cells of a layout.

        `counting` decides which events a data-driven process may use.
        """
        found = defaultdict[str, Array](lambda: np.zeros((2, layout.starts[-1], 2, 1)))
        for block, counts, weights in self.blocks(counting):
            planes = hidden_events(layout, block).astype(np.int64)
            fill(layout, block, counts, planes, weights[:, None], found[block.view.owner])
        # Plane 0 has the visible events, and there is one weight.
        return {each.name: found[each.name][0, :, :, 0].T for each in self._data.every_process()}
