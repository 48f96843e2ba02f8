"""All that the figure of a stack shows, as plain values: `content` makes it, `stack` draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.report.plots import Look


class Layer(NamedTuple):
    """One filled area or line of a figure, with its value in each bin."""

    look: Look
    values: Array


@dataclass
class Stack:
    """All that one figure shows.

    Attributes:
        filled: the stacked processes, from the bottom.
        lines: the signals that are overlaid.
        band: the errors of the stack, below and above.
        data: the counts, which are NaN in hidden bins.
        ticks: if given, the bins are drawn equally wide, with these labels on their edges.
        notes: lines for the upper left corner.
        lumi: in 1/fb.
        is_asimov: whether the `data` are expected ones.
    """

    edges: Array
    filled: Sequence[Layer]
    lines: Sequence[Layer]
    band: tuple[Array, Array]
    band_label: str
    data: Array | None
    label: str
    unit: str | None
    ratio_label: str
    ticks: Sequence[str] | None
    notes: Sequence[str]
    lumi: float | None
    log: bool | None
    is_asimov: bool = False

    @property
    def total(self) -> Array:
        return sum((layer.values for layer in self.filled), np.zeros(len(self.edges) - 1))

    @property
    def shows_data(self) -> bool:
        return self.data is not None and not np.isnan(self.data).all()

    @property
    def has_unequal_bins(self) -> bool:
        widths = np.diff(self.edges)
        return bool(np.ptp(widths) > 1e-6 * widths.max())

    @property
    def divisors(self) -> Array:
        """What the counts of each bin are divided by: its width, if the widths differ."""
        return np.diff(self.edges) if self.has_unequal_bins else np.ones(len(self.edges) - 1)

    @property
    def counts_whole_numbers(self) -> bool:
        return bool((np.diff(self.edges) == 1).all() and self.edges[0] % 1 == 0.5)

    @property
    def count_label(self) -> str:
        if self.ticks is not None:
            return "Events / bin"
        if self.has_unequal_bins:
            return f"Events / {self.unit or 'bin width'}"
        if self.counts_whole_numbers and not self.unit:
            return "Events"
        return f"Events / {self.edges[1] - self.edges[0]:.3g} {self.unit or ''}".rstrip()
