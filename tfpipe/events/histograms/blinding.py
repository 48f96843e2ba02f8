"""`blind: true`: which bins hide the events that fall into them.

The decision rests on the prediction alone, so the hidden events cannot change it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import HiddenBins, Layout
from tfpipe.events.settings.hypotheses import Hypothesis

# The bins of a fit stay visible while they hold no more than this share of the sum of s^2 / b.
_VISIBLE_SENSITIVITY = 0.05
# A signal shows where it is more than this share of the background, or one standard deviation.
_VISIBLE_PURITY = 0.05
# But not where it is a sliver of an event.
_LEAST_SIGNAL = 0.01
_CAREFUL_ROUNDS = 6

# For each process, the sums of weights and of squares in the visible cells.
SumsOf: TypeAlias = Callable[[Layout], Mapping[str, Array]]


def with_hidden_fit_bins(
    layout: Layout, hypotheses: Sequence[Hypothesis], sums: Mapping[str, Array]
) -> Layout:
    """Hide the bins that the fit of any signal draws its sensitivity from."""
    hidden_bins = list(layout.hidden_bins)
    for hypothesis in hypotheses:
        signal, background = _yields(hypothesis, sums)
        fitted = [
            index
            for index, axis in enumerate(layout.axes)
            if axis.signal == hypothesis.name and layout.region(axis.region).is_fitted
        ]
        masks = sensitive_bins(
            [signal[layout.cells(index)] for index in fitted],
            [background[layout.cells(index)] for index in fitted],
            [layout.axes[index].is_score for index in fitted],
        )
        for index, mask in zip(fitted, masks, strict=True):
            if mask.any():
                hidden_bins.append(HiddenBins(layout.axes[index], np.flatnonzero(mask).tolist()))
    return replace(layout, hidden_bins=hidden_bins)


def sensitive_bins(
    signals: Sequence[Array], backgrounds: Sequence[Array], are_scores: Sequence[bool]
) -> list[Array]:
    """Mark the bins that are not among the least sensitive of a fit, in a mask for each region."""
    if not signals:
        return []
    purities = []
    for signal, background, is_score in zip(signals, backgrounds, are_scores, strict=True):
        unbounded = np.where(signal > 0, np.inf, 0)
        purity = np.divide(signal, background, out=unbounded, where=background > 0)
        # A higher score is never taken for safer than a lower one.
        purities.append(np.maximum.accumulate(purity) if is_score else purity)
    signal = np.concatenate(signals)
    background = np.concatenate(backgrounds)
    purity = np.concatenate(purities)
    power = np.divide(signal**2, background, out=np.zeros(len(signal)), where=background > 0)
    order = np.argsort(purity, kind="stable")
    hidden = purity > _VISIBLE_PURITY
    hidden[order] |= np.cumsum(power[order]) > _VISIBLE_SENSITIVITY * power.sum()
    region_ends = np.cumsum([len(each) for each in signals])
    return np.split(hidden, region_ends[:-1])


def with_hidden_plot_bins(
    layout: Layout, hypotheses: Sequence[Hypothesis], sums_of: SumsOf
) -> Layout:
    """Hide further bins, until no signal shows among the visible events in any histogram.

    The histogram in which it shows most goes first. Hiding a mass peak leaves little signal for
    the other variables to hide, and so most events stay visible.
    """
    rounds = 0
    clarity = _clarity(hypotheses, sums_of(layout))
    while clarity.any():
        by_axis = np.add.reduceat(clarity, layout.starts[:-1])
        is_careful = rounds < _CAREFUL_ROUNDS
        chosen = [int(by_axis.argmax())] if is_careful else np.flatnonzero(by_axis).tolist()
        further = [
            HiddenBins(layout.axes[index], np.flatnonzero(clarity[layout.cells(index)]).tolist())
            for index in chosen
        ]
        layout = replace(layout, hidden_bins=layout.hidden_bins + further)
        rounds += 1
        clarity = _clarity(hypotheses, sums_of(layout))
    return layout


def _clarity(hypotheses: Sequence[Hypothesis], sums: Mapping[str, Array]) -> Array:
    """The largest s^2 / (s + b) of a signal that shows in each cell, or 0 where none does."""
    found = []
    for hypothesis in hypotheses:
        signal, background = _yields(hypothesis, sums)
        background = np.maximum(background, 0)
        shows = (signal > _VISIBLE_PURITY * background) | (signal**2 > background)
        shows &= signal > _LEAST_SIGNAL
        nothing = np.zeros(len(signal))
        found.append(np.divide(signal**2, signal + background, out=nothing, where=shows))
    return np.max(found, axis=0)


def _yields(hypothesis: Hypothesis, sums: Mapping[str, Array]) -> tuple[Array, Array]:
    signal = np.sum([sums[name][0] for name in hypothesis.signals], axis=0)
    background = np.sum([sums[name][0] for name in hypothesis.backgrounds], axis=0)
    return signal, background
