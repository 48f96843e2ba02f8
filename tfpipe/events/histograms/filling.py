"""From blocks of events to sums in cells. This is the one place where blinding is applied."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.kernels import add_weights, find_bins
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.histograms.viewed import Counted, Viewed


def hidden_events(layout: Layout, block: Viewed) -> Array:
    """Mark the events of a block that the layout hides."""
    hidden = np.full(len(block), layout.hides_all)
    for column in layout.blind_columns:
        hidden |= block.holds(column)
    for axis, hiding in layout.hidden_bins:
        events = np.flatnonzero(layout.region(axis.region).holds(block))
        if axis.column is not None:
            bins = find_bins(block.numbers(axis.column), events, axis.edges, axis.overflow)
            events = events[np.isin(bins, hiding)]
        hidden[events] = True
    return hidden


def counted(
    layout: Layout, blocks: Iterable[Viewed], repeats: Mapping[tuple[str, str], Array]
) -> Iterator[Counted]:
    """Say of each event of one file whether it counts, and whether it is hidden.

    A hidden collision counts nowhere. A data-driven process sees the same events under other
    definitions, so it must do without those that the base view hides, in the simulation too.

    Args:
        layout: what hides an event.
        blocks: those of a `Sweep`.
        repeats: by owner and name of a view, the rows that repeat earlier events.
    """
    base = None
    hidden_rows = np.empty(0, np.int64)
    for block in blocks:
        view = block.view
        rows = block.events.rows
        hidden = hidden_events(layout, block)
        counts = block.events.fold >= 0
        base = base or view
        if view is base:
            hidden_rows = rows[hidden]
        withheld = np.zeros(len(block), bool)
        if view.is_estimate or view.process.role == "data":
            withheld = np.isin(rows, hidden_rows)
        if (view.owner, view.name) in repeats:
            counts &= ~np.isin(rows, repeats[view.owner, view.name])
        yield Counted(block, counts & ~withheld, hidden, counts & withheld)


def fill(
    layout: Layout, block: Viewed, counts: Array, planes: Array, weights: Array, sums: Array
) -> None:
    """Add the events that count to `sums`, of shape (planes, cells, 2, weights)."""
    values: dict[str, Array] = {}
    for region in layout.regions:
        events = np.flatnonzero(region.holds(block) & counts)
        if not len(events):
            continue
        for index in layout.axes_by_region[region.name]:
            axis = layout.axes[index]
            if axis.column is None:
                bins = np.zeros(len(events), np.int64)
            else:
                if axis.column not in values:
                    values[axis.column] = block.numbers(axis.column)
                bins = find_bins(values[axis.column], events, axis.edges, axis.overflow)
            add_weights(bins, events, layout.starts[index], planes, weights, sums)
