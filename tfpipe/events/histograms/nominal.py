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
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.repeats import EventKeys, repeats_to_drop
from tfpipe.events.reading.samples import Totals, common_inputs
from tfpipe.events.reading.selector import Tally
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


def totals_of(data: DataSettings, files: Sequence[DoneFile]) -> Totals:
    """`files` are those of one process, or those that stand in for them."""
    tallies = {done.source.file.label: done.tally for done in files}
    return Totals(data, files[0].source.file.process, tallies)


def by_sample(files: Sequence[DoneFile]) -> dict[tuple[str, str], list[DoneFile]]:
    """By their process, and the variation that they stand in for it under."""
    found = defaultdict[tuple[str, str], list[DoneFile]](list)
    for done in files:
        found[done.source.file.process.name, done.source.variation].append(done)
    return found


class NominalEvents:
    """Every pass reads the pieces again, so that memory does not grow with them."""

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
        """For each piece of the collision data, the rows that each of its views must drop."""
        collisions = self._data.with_role("data")
        if not any(process.drop_repeats for process in collisions):
            return {}
        keys: dict[tuple[str, str], dict[str, EventKeys]] = {}
        # By view and process, the piece and rows of each block.
        places = defaultdict[tuple[tuple[str, str], str], list[tuple[Path, Array]]](list)
        for done in self._files:
            process = done.source.file.process
            for block in self._stored(done) if process.role == "data" else ():
                view = (block.view.owner if block.view.is_estimate else "", block.view.name)
                if view not in keys:
                    keys[view] = {each.name: EventKeys(self._data, each) for each in collisions}
                keys[view][process.name].add(block.events)
                places[view, process.name].append((done.path, block.events.rows))
        found = defaultdict[Path, dict[tuple[str, str], Array]](dict)
        for view, by_process in keys.items():
            for name, dropped in repeats_to_drop(self._data, list(by_process.values())).items():
                key = (view[0] or name, view[1])
                for path, rows in places[view, name]:
                    known = found[path].get(key, rows[:0])
                    found[path][key] = np.concatenate([known, rows[dropped[: len(rows)]]])
                    dropped = dropped[len(rows) :]
        return found

    @cached_property
    def _yield_factors(self) -> dict[tuple[str, str], float]:
        """By process and owner."""
        sums = defaultdict[tuple[str, str], Array](lambda: np.zeros((2, 2)))
        for done in self._files if self._has_one_model else ():
            for block in self._stored(done):
                if (trainable := block.events.trainable) is not None:
                    weights = block.weights[NOMINAL][trainable, 0]
                    key = block.view.process.name, block.view.owner
                    sums[key] += yield_sums(weights, block.events.fold[trainable] >= 0)
        return {key: float(yield_factor(each)) for key, each in sums.items()}

    def blocks(self, layout: Layout, with_data: bool = False) -> Iterator[Predicted]:
        """Those of the prediction, and if asked those of the collision data themselves."""
        factors = self._yield_factors
        for done in self._files:
            repeats = self.repeats.get(done.path, {})
            for block, counts, *_ in counted(layout, self._stored(done), repeats):
                view = block.view
                is_data = view.process.role == "data"
                if view.name != NOMINAL or (is_data and not view.is_estimate and not with_data):
                    continue
                sign = -1 if view.is_estimate and not is_data else 1
                weights = block.weights[NOMINAL][:, 0] * (sign * self._scales[view.process.name])
                if (trainable := block.events.trainable) is not None:
                    weights[trainable] *= factors[view.process.name, view.owner]
                yield Predicted(block, counts, weights)

    def sums(self, layout: Layout, counting: Layout) -> Mapping[str, Array]:
        """For each process, the sums of weights and of squares in the visible cells of a layout.

        `counting` decides which events a data-driven process may use.
        """
        found = defaultdict[str, Array](lambda: np.zeros((2, layout.starts[-1], 2, 1)))
        for block, counts, weights in self.blocks(counting):
            planes = hidden_events(layout, block).astype(np.int64)
            fill(layout, block, counts, planes, weights[:, None], found[block.view.owner])
        return {p.name: found[p.name][0, :, :, 0].T for p in self._data.every_process()}
