"""The rules by which bins are chosen: those of a fit, and those of a plot."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array

_LEAST_PLOT_BINS = 10
_MOST_PLOT_BINS = 30
_MOST_EQUAL_BINS = 64
_MOST_HALVINGS = 5
# A plotted bin is halved while it holds this much of a signal or of the background.
_CROWDED_SHARE = 0.4
# Or this much, of which the middle half lies within this share of the bin.
_PEAK_SHARE = 0.03
_PEAK_WIDTH = 0.25
_LEAST_EVENTS_TO_HALVE = 40
_FEW_VALUES = 12
_FEW_WHOLE_NUMBERS = 60


class Weighted(NamedTuple):
    """The values of one variable for some events, and their signed weights."""

    values: Array
    weights: Array

    @property
    def effective_events(self) -> float:
        total = self.weights.sum()
        return float(total**2 / np.square(self.weights).sum()) if total > 0 else 0.0

    def where(self, keep: Array) -> "Weighted":
        return Weighted(self.values[keep], self.weights[keep])


def joined(samples: Sequence[Weighted]) -> Weighted:
    nothing = np.empty(0)
    values = np.concatenate([nothing, *(sample.values for sample in samples)])
    weights = np.concatenate([nothing, *(sample.weights for sample in samples)])
    return Weighted(values, weights)


def quantile_edges(sample: Weighted, bins: int, low: float, high: float) -> Array:
    """The edges of bins with equal yields of a sample, from `low` to `high`."""
    if sample.weights.sum() <= 0:
        return np.array([low, high])
    order = np.argsort(sample.values, kind="stable")
    cumulated = np.maximum.accumulate(np.cumsum(sample.weights[order]))
    yields_below_edges = np.arange(1, bins) / bins * cumulated[-1]
    places = np.searchsorted(cumulated, yields_below_edges, "right")
    inner = sample.values[order][np.minimum(places, len(order) - 1)]
    return np.unique([low, *np.clip(inner, low, high), high])


def merged_edges(edges: Array, samples: Sequence[Array], least_events: float) -> Array:
    """Merge bins from the top, until each has a positive yield and enough effective events.

    Each of the `samples` must have those. It holds the sums of weights and of their squares.
    """
    last = len(edges) - 1
    needed = least_events * (1 - 1e-9)
    kept = [last]
    for start in reversed(range(last)):
        sums = [sample[:, start : kept[-1]].sum(axis=1) for sample in samples]
        if all(total > 0 and total**2 >= needed * squares for total, squares in sums):
            kept.append(start)
    # The lowest bin reaches down to the first edge, and so takes what is left there.
    inner = sorted(kept[1:-1])
    return edges[[0, *inner, last]]


def full_range(values: Array) -> tuple[float, float]:
    """A range that holds all finite values, and has none at its upper end."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    low = float(values.min())
    high = float(values.max())
    if low == high or (values == np.round(values)).all():
        return low, high + max(1.0, 1e-6 * abs(high))
    return low, high + 1e-6 * (high - low)


def plot_edges(
    samples: Sequence[Weighted],
    bins: int | None = None,
    span: Sequence[float] | None = None,
    *,
    are_equal: bool = False,
    has_data: bool = False,
) -> Array:
    """Round edges over the bulk of each sample, and fine enough for the narrowest peak in any.

    Args:
        samples: each signal, and last the background.
        bins: their number, if the user has chosen it.
        span: their range, likewise.
        are_equal: whether they must be equally wide, however many that takes.
        has_data: whether the weights are the events to be expected, which may be too few for many
            bins.
    """
    samples = [each.where(np.isfinite(each.values)) for each in samples]
    count = _plot_bin_count(samples[-1], has_data)
    samples = [each for each in samples if len(each.values)]
    if span:
        count = 10 * round(count / 10)
        return _refined(np.linspace(span[0], span[1], count + 1), samples, are_equal)
    distinct = np.unique(joined(samples).values)
    if len(distinct) < 2:
        only_value = distinct.sum()  # 0 if there is none
        half_width = max(0.5, 1e-3 * abs(only_value))
        return only_value + np.array([-half_width, half_width])
    low, high = _bulk_range(samples)
    if low == high or len(distinct) <= _FEW_VALUES:
        low = distinct[0]
        high = distinct[-1]
    if bins:
        rounded = _round_edges(low, high, _MOST_PLOT_BINS)
        return np.linspace(rounded[0], rounded[-1], bins + 1)
    if (distinct == np.round(distinct)).all() and high - low <= _FEW_WHOLE_NUMBERS:
        return np.arange(low, high + 2) - 0.5
    if len(distinct) <= _FEW_VALUES:
        return _edges_between(distinct)
    edges = _round_edges(low, high, count)
    # Where the values end at a cut or at pi, so do the bins, or the outer ones would be half empty.
    near = 0.02 * (high - low)
    if low - distinct[0] < near:
        is_closed = distinct[-1] - high < near
        edges = _between_limits(edges, distinct[0], distinct[-1], is_closed)
    return _refined(edges, samples, are_equal)


def _plot_bin_count(background: Weighted, has_data: bool) -> int:
    """About the root of the number of events, which expected data may limit further."""
    events = background.effective_events
    if has_data:
        events = min(events, 8 * max(0.0, background.weights.sum()))
    return min(max(math.isqrt(int(events)), _LEAST_PLOT_BINS), _MOST_PLOT_BINS)


def _bulk_range(samples: Sequence[Weighted]) -> tuple[float, float]:
    """The range that holds nearly all of the last sample, and most of each other one."""
    of_last = _quantiles(samples[-1], 0.005, 0.99)
    of_each = [_quantiles(each, 0.05, 0.95) for each in samples]
    lows, highs = np.array([of_last, *of_each]).T
    return lows.min(), highs.max()


def _edges_between(distinct: Array) -> Array:
    """A bin for each of these sorted values, with edges halfway between them."""
    mirrored = np.pad(distinct, 1, "reflect", reflect_type="odd")
    return (mirrored[1:] + mirrored[:-1]) / 2


def _between_limits(edges: Array, least: float, most: float, is_closed: bool) -> Array:
    """Bins of about the same width that start at `least`, and if `is_closed` end at `most`."""
    width = edges[1] - edges[0]
    start, stop = np.round(np.array([least, most]) / width, 1) * width
    if not is_closed:
        return edges + start - edges[0]
    return np.linspace(start, stop, max(1, round((stop - start) / width)) + 1)


def _quantiles(sample: Weighted, *levels: float) -> Array:
    """The quantiles of a sample, in which each event counts by the magnitude of its weight."""
    order = np.argsort(sample.values)
    cumulated = np.cumsum(np.abs(sample.weights[order]))
    return sample.values[order][np.searchsorted(cumulated, np.array(levels) * cumulated[-1])]


def _round_edges(low: float, high: float, most_bins: int) -> Array:
    """Edges that cover a range in steps of 1, 2, 2.5 or 5 times a power of ten."""
    least_width = max((high - low) / most_bins, 1e-9 * max(abs(low), abs(high)))
    exponent = math.floor(math.log10(least_width))
    round_widths = (step * 10.0**exponent for step in (1, 2, 2.5, 5, 10))
    width = next(each for each in round_widths if each >= least_width)
    first_step = math.floor(low / width)
    last_step = max(math.ceil(high / width), low // width + 1)
    steps = np.arange(first_step, last_step + 1)
    return np.round(steps * width, 2 - exponent)


def _refined(edges: Array, samples: Sequence[Weighted], are_equal: bool) -> Array:
    """Halve the crowded bins. If that takes few halvings, all bins are halved alike."""
    finest = edges
    for _ in range(_MOST_HALVINGS):
        crowded = _crowded(finest, samples)
        if not crowded.any():
            break
        finest = _halved(finest, crowded)
    first_width = edges[1] - edges[0]
    halvings = round(math.log2(first_width / np.diff(finest).min()))
    count = (len(edges) - 1) * 2**halvings
    if count <= _MOST_EQUAL_BINS or are_equal:
        return np.linspace(edges[0], edges[-1], min(count, 8 * (len(edges) - 1)) + 1)
    # Widths that change gradually keep the flanks of a peak.
    is_abrupt = _is_abrupt(np.diff(finest))
    while is_abrupt.any():
        finest = _halved(finest, is_abrupt)
        is_abrupt = _is_abrupt(np.diff(finest))
    return finest


def _crowded(edges: Array, samples: Sequence[Weighted]) -> Array:
    """The bins that hold much of a sample, or a peak that is far narrower than they are."""
    crowded = np.zeros(len(edges) - 1, bool)
    for sample in samples:
        sizes = Weighted(sample.values, np.abs(sample.weights))
        sums = np.histogram(sizes.values, edges, weights=sizes.weights)[0]
        for index in np.flatnonzero(sums > _PEAK_SHARE * sizes.weights.sum()):
            low, high = edges[index : index + 2]
            inside = sizes.where((sizes.values >= low) & (sizes.values < high))
            if inside.effective_events < _LEAST_EVENTS_TO_HALVE:
                continue
            # No width resolves a spike at one value, such as a default.
            _, repetitions = np.unique(inside.values, return_counts=True)
            if repetitions.max() > len(inside.values) / 4:
                continue
            is_narrow = np.ptp(_quantiles(inside, 0.25, 0.75)) < _PEAK_WIDTH * (high - low)
            crowded[index] |= is_narrow or sums[index] > _CROWDED_SHARE * sizes.weights.sum()
    return crowded


def _halved(edges: Array, chosen: Array) -> Array:
    centres = (edges[1:] + edges[:-1]) / 2
    return np.union1d(edges, centres[chosen])


def _is_abrupt(widths: Array) -> Array:
    """Mark the bins that are more than twice as wide as a neighbour."""
    padded = np.pad(widths, 1, "edge")
    return widths > 2.1 * np.minimum(padded[:-2], padded[2:])
