"""The sums of one file under all its variations, and of all files of a process."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.histograms.filling import fill
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.histograms.viewed import Counted, Viewed
from tfpipe.events.histograms.views import NOMINAL
from tfpipe.events.results.yield_factor import yield_factor, yield_sums
from tfpipe.sources.hdf5.source import open_hdf5

# The owner of a view, and a variation.
Key: TypeAlias = tuple[str, str]


class FileSums:
    """The sums of weights in all cells, by owner and variation.

    Each event goes to one *plane*, by whether it is hidden and whether it stands in for others.

    Attributes:
        cells: of shape (planes, cells, 2, members). The weights are unscaled.
        yields: what `yield_factor` needs, if a single model has trained on some of the events.
        withheld: for a data-driven process, the magnitude of the weights in each cell: first of the
            events that count, and then of those that are blinded.
    """

    def __init__(self) -> None:
        self.cells: dict[Key, Array] = {}
        self.yields: dict[Key, Array] = {}
        self.withheld: dict[Key, Array] = {}

    @classmethod
    def of_blocks(cls, layout: Layout, blocks: Iterable[Counted]) -> "FileSums":
        sums = cls()
        by_view: dict[Key, Array] = {}
        for counted in blocks:
            if len(counted.block):
                sums._add_block(layout, counted, by_view)
        return sums

    def _add_block(self, layout: Layout, counted: Counted, by_view: dict[Key, Array]) -> None:
        """Add a block. `by_view` has one array for all variations of a view, so one fill serves."""
        block = counted.block
        view = block.view
        trainable = block.events.trainable
        weights = np.hstack(list(block.weights.values()))
        planes = counted.hidden.astype(np.int64)
        if trainable is not None:
            planes += 2 * trainable
        key = (view.owner, view.name)
        if key not in by_view:
            by_view[key] = self._new_cells(layout, block)
        fill(layout, block, counted.counts, planes, weights, by_view[key])
        if trainable is not None:
            held_out = block.events.fold[trainable] >= 0
            for name, each in block.weights.items():
                _add_to(self.yields, (view.owner, name), yield_sums(each[trainable], held_out))
        if view.is_estimate and view.name == NOMINAL:
            sizes = np.zeros((2, layout.starts[-1], 2, 1))
            usable = counted.counts | counted.withheld
            planes = counted.withheld.astype(np.int64)
            fill(layout, block, usable, planes, np.abs(weights[:, :1]), sizes)
            _add_to(self.withheld, (view.owner, NOMINAL), sizes[:, :, 0, 0])

    def _new_cells(self, layout: Layout, block: Viewed) -> Array:
        """Make the empty sums of a block's view. `cells` gets a slice for each variation."""
        planes = 2 if block.events.trainable is None else 4
        stops = np.cumsum([each.shape[1] for each in block.weights.values()])
        sums = np.zeros((planes, layout.starts[-1], 2, stops[-1]))
        parts = np.split(sums, stops[:-1], axis=-1)
        for variation, part in zip(block.weights, parts, strict=True):
            self.cells[block.view.owner, variation] = part
        return sums

    def write(self, file: h5py.File) -> None:
        for name, arrays in vars(self).items():
            group = file.create_group(name)
            group.attrs["keys"] = json.dumps(list(arrays))
            for place, values in enumerate(arrays.values()):
                compression = "lzf" if values.size else None
                group.create_dataset(str(place), data=values, compression=compression)

    @classmethod
    def of_files(cls, paths: Sequence[Path], labels: Sequence[str]) -> "FileSums":
        """Add up what `write` has stored for each file of a process."""
        total = cls()
        for path, label in zip(paths, labels, strict=True):
            with open_hdf5(path) as file:
                for name, arrays in vars(total).items():
                    keys = json.loads(file[name].attrs["keys"])
                    for place, (owner, variation) in enumerate(keys):
                        values = file[name][str(place)][()]
                        known = arrays.get((owner, variation), values)
                        if known.shape != values.shape:
                            raise DataError(
                                f"{variation} are {values.shape[-1]} in {label}, but "
                                f"{known.shape[-1]} in the other files of its process."
                            )
                        _add_to(arrays, (owner, variation), values)
        return total

    def scaled(self, scale: float) -> dict[str, dict[str, Array]]:
        """The sums in physics weights, by owner and variation.

        Each has the shape (members, 2, 2, cells): for all events and for the visible ones, the
        sums of weights and of their squares.
        """
        found = defaultdict[str, dict[str, Array]](dict)
        for (owner, variation), cells in self.cells.items():
            if (owner, variation) in self.yields:
                factor = yield_factor(self.yields[owner, variation])
                cells = cells[:2] + cells[2:] * np.array([factor, factor**2])
            visible, hidden = cells * np.array([[scale], [scale**2]])
            found[owner][variation] = np.array([visible + hidden, visible]).transpose(3, 0, 2, 1)
        return found


def _add_to(arrays: dict[Key, Array], key: Key, values: Array) -> None:
    arrays[key] = arrays[key] + values if key in arrays else values
