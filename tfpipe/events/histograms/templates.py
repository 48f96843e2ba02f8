"""One histogram of every process, as plots and fits take it from the table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import Axis, Region
from tfpipe.events.settings.effects import Factors

_HARDLY_VISIBLE = 0.15
_ENDS_OF_A_WINDOW = 2
_LEAST_HIDDEN_EVENTS = 20


class Sums(NamedTuple):
    """The sums of the weights in each bin, and of their squares."""

    values: Array
    variances: Array


class Shape(NamedTuple):
    """The sums of a process with a systematic one sigma up, and one down."""

    up: Sums
    down: Sums


@dataclass
class Template:
    """The histogram of one process. Each systematic is a factor on its yield, or two shapes.

    Attributes:
        free: the names of its free factors.
        subtracted: for a data-driven process, what each one with a free factor adds to its bins.
    """

    nominal: Sums
    norms: dict[str, Factors] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    free: tuple[str, ...] = ()
    subtracted: dict[str, Array] = field(default_factory=dict)

    def changes(self) -> dict[str, Array]:
        """How far each bin moves at one sigma up and down, by systematic."""
        values = self.nominal.values
        found = {}
        for name, factors in self.norms.items():
            found[name] = np.outer([factors.up - 1, factors.down - 1], values)
        for name, shape in self.shapes.items():
            found[name] = np.array([shape.up.values, shape.down.values]) - values
        return found


class Prediction(dict[str, Template]):
    """The templates of the simulated and data-driven processes."""

    def total(self, names: Sequence[str]) -> Sums:
        """The nominal sums of these processes together."""
        any_template = next(iter(self.values()))
        sums = np.zeros_like(any_template.nominal)
        for name in names:
            sums = sums + np.array(self[name].nominal)
        return Sums(*sums)

    def error(self, names: Sequence[str]) -> Array:
        """The error of the sum of these processes, before any fit.

        It has the statistics, and half the spread of each systematic, in quadrature.
        """
        spreads = [(up - down) / 2 for up, down in self.changes(names).values()]
        return np.sqrt(self.total(names).variances + sum(spread**2 for spread in spreads))

    def band(self, names: Sequence[str]) -> tuple[Array, Array]:
        """The errors below and above. A systematic counts in the direction in which it moves."""
        below = self.total(names).variances
        above = below
        for change in self.changes(names).values():
            below = below + np.minimum(change.min(axis=0), 0) ** 2
            above = above + np.maximum(change.max(axis=0), 0) ** 2
        return np.sqrt(below), np.sqrt(above)

    def changes(self, names: Sequence[str]) -> dict[str, Array]:
        """How far each systematic moves the sum of these processes, which it moves together."""
        found: dict[str, Array] = {}
        for name in names:
            for systematic, change in self[name].changes().items():
                found[systematic] = found.get(systematic, 0) + change
        return found


@dataclass
class Histogram:
    """One variable in one region.

    Attributes:
        prediction: for all events.
        visible: the same for the events that are not hidden.
        data: the visible collisions, if the config has any.
        is_hidden: for each bin, whether its events are, or nearly all of them.
    """

    region: Region
    axis: Axis
    prediction: Prediction
    visible: Prediction
    data: Array | None
    is_hidden: Array

    @property
    def is_partly_hidden(self) -> Array:
        """Whether any event of a bin is hidden, for each bin."""
        names = list(self.prediction)
        everything = self.prediction.total(names).variances
        return self.is_hidden | (self.visible.total(names).variances != everything)

    @property
    def edges(self) -> Array:
        return np.array(self.axis.edges)

    def unless_hidden(self, values: Array) -> list[float | None]:
        pairs = zip(values.tolist(), self.is_hidden, strict=True)
        return [None if is_hidden else value for value, is_hidden in pairs]


def mostly_hidden_bins(prediction: Prediction, visible: Prediction) -> Array:
    """The runs of bins in which hardly any predicted event is visible.

    Where hidden events lie all over, a run needs enough of them to be more than chance.
    """
    names = list(prediction)
    everything = prediction.total(names).variances
    seen = visible.total(names).variances
    is_gone = seen <= _HARDLY_VISIBLE * everything
    is_partly_gone = ~is_gone & (seen != everything)
    is_scattered = is_partly_gone.sum() > _ENDS_OF_A_WINDOW
    hidden = np.zeros(len(seen), bool)
    for start, stop in runs(is_gone):
        filled = start + np.flatnonzero(everything[start:stop])
        sums = (np.array(each.nominal)[:, start:stop].sum(axis=1) for each in prediction.values())
        events = sum(total**2 / squares for total, squares in sums if squares)
        if len(filled) and (events >= _LEAST_HIDDEN_EVENTS or not is_scattered):
            hidden[filled[0] : filled[-1] + 1] = True
    return hidden


def runs(mask: Array) -> Array:
    """The start and stop of each run of true values."""
    changes = np.diff(mask, prepend=False, append=False)
    return np.flatnonzero(changes).reshape(-1, 2)
