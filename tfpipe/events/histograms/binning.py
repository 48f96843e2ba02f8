"""The bins of a score, and which of them stay hidden while an analysis is blind."""

from typing import Any, NamedTuple, TypeAlias

import hist
import numpy as np

from tfpipe.base.arrays import Array

Histogram: TypeAlias = "hist.Hist[Any]"

# Data are shown in the lowest bins, while these hold no more of the sum of s^2 / b, or of s / b.
_VISIBLE_SENSITIVITY = _VISIBLE_PURITY = 0.05


class Weighted(NamedTuple):
    values: Array
    weights: Array


def histogram(edges: Array, events: Weighted | None = None) -> Histogram:
    filled = hist.Hist(hist.axis.Variable(edges, flow=False), storage=hist.storage.Weight())
    return filled if events is None else fill(filled, events)


def fill(filled: Histogram, events: Weighted) -> Histogram:
    """The outer bins take what lies beyond them."""
    low, *_, high = filled.axes[0].edges
    values = np.clip(events.values.astype(np.float64), low, np.nextafter(high, low))
    return filled.fill(values, weight=events.weights)


def variances(filled: Histogram) -> Array:
    return np.asarray(filled.variances())


def choose_edges(signal: Weighted, background: Weighted, bins: int, least_events: float) -> Array:
    """Bins of equal signal yield, merged from the top until each has enough effective events.

    The signal must have them too: edges that follow a few of its events would gain from chance.
    """
    order = np.argsort(signal.values, kind="stable")
    cumulated = np.maximum.accumulate(np.cumsum(signal.weights[order]))
    places = np.searchsorted(cumulated, np.arange(1, bins) / bins * cumulated[-1], "right")
    inner = signal.values[order][np.minimum(places, len(order) - 1)].astype(np.float64)
    edges = np.unique([0.0, *inner, 1.0])
    samples = [histogram(edges, events) for events in (signal, background)]
    kept = [len(edges) - 1]
    for start in reversed(range(len(edges) - 1)):
        merged = slice(start, kept[-1])
        sums = [(each.values()[merged].sum(), variances(each)[merged].sum()) for each in samples]
        if all(
            total > 0 and total**2 >= least_events * squares * (1 - 1e-9) for total, squares in sums
        ):
            kept.append(start)
    # What is left at the bottom joins the bin above it.
    return edges[[0, *kept[-2:0:-1], kept[0]]]


def visible_bins(signal: Array, background: Array) -> int:
    """How many of the lowest bins are too insensitive to need blinding."""
    power = signal**2 / background
    hidden = np.cumsum(power) > _VISIBLE_SENSITIVITY * power.sum()
    return int(np.argmax(hidden | (signal > _VISIBLE_PURITY * background)))
