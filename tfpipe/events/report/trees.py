"""The sample of the report, as scikit-learn's boosted trees take it."""

import math

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample

# Values times trees per iteration that a baseline trains on, over all folds.
_WORK = 6_000_000
_LEAST_EVENTS = 2000
# Each leaf tries every bin of every input, however small the sample.
_BINS = 255
_MANY_INPUTS = 60


def tree_sample(analysis: Analysis, sample: Sample, trees: int) -> Sample:
    """Thin a sample until it is small enough for so many trees per iteration, over all folds."""
    return sample.at_most(_affordable_events(analysis, trees))


def compared_folds(analysis: Analysis, sample: Sample, trees: int) -> int:
    """How many folds get a baseline with so many trees in each iteration.

    Where not all can train on the whole sample, a few get more events. As many are then held out.
    """
    folds = analysis.fold_rule.folds
    part = _affordable_events(analysis, trees * folds) / len(sample.fold)
    return min(folds, math.ceil(folds * part))


def _affordable_events(analysis: Analysis, trees: int) -> int:
    return max(_LEAST_EVENTS, _WORK // (len(analysis.layout.inputs) * trees))


def tree_weights(analysis: Analysis, sample: Sample) -> Array:
    """The weights of the training mix, without the negative ones that trees do not take."""
    magnitudes = analysis.settings.data.negative_weights == "abs"
    positive = np.abs(sample.physics) if magnitudes else np.maximum(sample.physics, 0)
    return sample._replace(physics=positive).mix(analysis)


def tree_inputs(analysis: Analysis, sample: Sample, training: Array) -> Array:
    """The inputs, binned at the quantiles of the `training` rows.

    The trees would cut there anyway, but with weights they are slow to find those.
    """
    features = np.where(analysis.layout.present(sample.features), sample.features, np.nan)
    features = features[:, ~np.isnan(features[training]).all(axis=0)]
    bins = _BINS if features.shape[1] <= _MANY_INPUTS else _BINS // 4
    edges = np.nanquantile(features[training], np.arange(1, bins) / bins, axis=0)
    places = np.column_stack(list(map(np.searchsorted, edges.T, features.T)))
    return np.where(np.isnan(features), np.nan, places)


def events_used(analysis: Analysis, sample: Sample) -> str:
    """How many of the trained events a sample holds, in words."""
    count = len(sample.fold)
    everything = analysis.training_events
    return f"{count:,} of the {everything:,}" if count < everything else f"all {everything:,}"
