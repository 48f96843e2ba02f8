"""A block of events under one view, and keeping such blocks in a file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.expressions.values import truth
from tfpipe.events.histograms.views import View
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.normalisation import InputLayout

_FIELDS = ("features", "weight", "event_id", "fold", "rows", "trainable")


def input_column(name: str) -> str:
    return f"input {name}"


@dataclass
class Viewed:
    """The events of a block that one view selects.

    Attributes:
        events: with their inputs and rows. `trainable` is set only under `folds: 1`.
        weights: by variation, of shape (events, members). They are not scaled to a cross section.
        columns: the values of each quantity and score.
        inputs: what the columns of the inputs are.
    """

    view: View
    events: Events
    weights: Mapping[str, Array]
    columns: Mapping[str, Array]
    inputs: InputLayout

    def __len__(self) -> int:
        return len(self.events.rows)

    def holds(self, column: str) -> Array:
        """Mark the events for which a column is true."""
        return truth(self.columns[column])

    def numbers(self, column: str, events: Array | slice = slice(None)) -> Array:
        """The values of a variable or input in float64, with NaN where they are absent."""
        values = self.columns[column] if column in self.columns else self._input_values[column]
        return np.ascontiguousarray(values[events], np.float64)

    @cached_property
    def _input_values(self) -> dict[str, Array]:
        features = self.events.features
        values = np.where(self.inputs.present(features), features, np.nan).T.copy()
        names = (input_column(each.name) for each in self.inputs.inputs)
        return dict(zip(names, values, strict=True))


class Counted(NamedTuple):
    """A block, and three masks of its events.

    Attributes:
        counts: those that go into its histograms.
        hidden: those that are hidden, by their values under this view.
        withheld: those that would count, but for the blinding.
    """

    block: Viewed
    counts: Array
    hidden: Array
    withheld: Array


def store(file: h5py.File, number: int, views: Sequence[View], block: Viewed) -> None:
    """Add a block as the group `number`. Users' names stay out of HDF5's own."""
    events = block.events
    fields = {name: getattr(events, name) for name in _FIELDS}
    sections: dict[str, Mapping[str, Array]] = {
        "events": {name: values for name, values in fields.items() if values is not None},
        "spectators": events.spectators,
        "weights": block.weights,
        "columns": block.columns,
    }
    group = file.create_group(str(number))
    names: list[tuple[str, str]] = []
    for section, columns in sections.items():
        for name, values in columns.items():
            dtype = h5py.string_dtype() if values.dtype.hasobject else values.dtype
            group.create_dataset(str(len(names)), data=values, dtype=dtype)
            names.append((section, name))
    group.attrs["view"] = views.index(block.view)
    group.attrs["names"] = json.dumps(names)


def stored_blocks(file: h5py.File, views: Sequence[View], inputs: InputLayout) -> Iterator[Viewed]:
    """Read the blocks that `store` has added, in the same order."""
    for number in range(len(file)):
        group = file[str(number)]
        sections: dict[str, dict[str, Array]] = {"spectators": {}, "columns": {}}
        for place, (section, name) in enumerate(json.loads(group.attrs["names"])):
            dataset = group[str(place)]
            values = dataset.asstr()[()] if dataset.dtype.hasobject else dataset[()]
            sections.setdefault(section, {})[name] = values
        events = Events(**sections["events"], spectators=sections["spectators"])
        view = views[group.attrs["view"]]
        yield Viewed(view, events, sections["weights"], sections["columns"], inputs)
