"""Samples of the nominal events of each region, of a size that does not grow with the files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.binning import Weighted, joined
from tfpipe.events.histograms.layout import Region
from tfpipe.events.histograms.nominal import Predicted
from tfpipe.events.histograms.viewed import Viewed


class Wanted(NamedTuple):
    """What to sample of one process in one region."""

    columns: list[str]
    most_events: int


class Thinned:
    """A sample that keeps all events up to `most`, and then every second, fourth and so on."""

    def __init__(self, columns: Sequence[str], most: int) -> None:
        self._columns = list(columns)
        self._most = most
        self._step = 1
        self._seen = 0
        # Each has a row for every column, and then one for the weights.
        self._pieces = [np.empty((len(columns) + 1, 0))]

    def add(self, block: Viewed, events: Array, weights: Array) -> None:
        # The steps go on from where those of the last block have ended.
        first = -self._seen % self._step
        kept = events[first :: self._step]
        self._seen += len(events)
        values = [block.numbers(column, kept) for column in self._columns]
        self._pieces.append(np.array([*values, weights[kept]]))
        while self._seen > self._most * self._step:
            self._pieces = [np.hstack(self._pieces)[:, ::2].copy()]
            self._step *= 2

    def of(self, column: str) -> Weighted:
        """The kept values of a column, with weights that make up for the thinning."""
        row = self._columns.index(column)
        pieces = [Weighted(piece[row], piece[-1] * self._step) for piece in self._pieces]
        return joined(pieces)


class Samples:
    """Some columns of each process in each region.

    Args:
        blocks: the nominal events.
        wanted: what to keep, for each region and process.
    """

    def __init__(
        self,
        blocks: Iterable[Predicted],
        wanted: Mapping[Region, Mapping[str, Wanted]],
    ) -> None:
        self._samples = {
            (region, process): Thinned(columns, most)
            for region, by_process in wanted.items()
            for process, (columns, most) in by_process.items()
            if columns
        }
        if not self._samples:
            return
        for block, counts, weights in blocks:
            for region in wanted:
                if sample := self._samples.get((region, block.view.owner)):
                    sample.add(block, np.flatnonzero(region.holds(block) & counts), weights)

    def of(self, region: Region, processes: Iterable[str], column: str) -> Weighted:
        return joined([self._samples[region, process].of(column) for process in processes])
