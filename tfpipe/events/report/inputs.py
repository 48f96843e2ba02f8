"""What the inputs of a model contribute, and how they are correlated."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.models.size import network_size
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.results.scoring import FoldModels
from tfpipe.order.hashing import derive_key, random_uniform

# The importances may score this many events in all, or spend this many products on them.
_MOST_SCORED = 1_000_000
_MOST_PRODUCTS = 10**11
_LEAST_SHUFFLED = 500
_MOST_SHUFFLED = 20_000
_MOST_SHUFFLES = 3
_MOST_RANKED = 1000


class Importances(NamedTuple):
    """The loss of quality in each shuffle, by input or collection, and the `columns` of each."""

    drops: dict[str, list[float]]
    columns: dict[str, list[int]]
    events: int

    def ranked(self) -> list[str]:
        return sorted(self.drops, key=lambda name: -np.mean(self.drops[name]))


def importances(
    analysis: Analysis,
    sample: Sample,
    models: FoldModels,
    quality: Callable[[Sample, Array], float],
) -> Importances:
    """Measure how much the quality drops when each input or collection is shuffled.

    `quality` judges the outputs for a sample, and is higher for better ones.
    """
    groups = _column_groups(analysis.layout)
    affordable = _affordable_events(analysis, models) // len(groups)
    most_events = min(max(affordable, _LEAST_SHUFFLED), _MOST_SHUFFLED)
    sample = sample.where(sample.fold >= 0).at_most(most_events)
    count = len(sample.fold)
    shuffles = min(max(affordable // count, 1), _MOST_SHUFFLES)

    def quality_with(features: Array) -> float:
        return quality(sample, models.scores(features, sample.fold))

    intact = quality_with(sample.features)
    features = sample.features.copy()
    drops: dict[str, list[float]] = {name: [] for name in groups}
    for shuffle in range(shuffles):
        rows = np.argsort(random_uniform(derive_key("shuffle", shuffle), np.arange(count)))
        for name, columns in groups.items():
            features[:, columns] = sample.features[:, columns][rows]
            drops[name].append(intact - quality_with(features))
            features[:, columns] = sample.features[:, columns]
    return Importances(drops, groups, count)


def _column_groups(layout: InputLayout) -> dict[str, list[int]]:
    """The columns that are shuffled together, by the name of their input or collection."""
    # The slots of a collection move together with their masks, or padding would pass for data.
    groups: dict[str, list[int]] = {}
    for column, mask in enumerate(layout.mask_of):
        groups.setdefault(layout.inputs[mask].origin, []).append(column)
    return dict(list(groups.items())[:_MOST_RANKED])


def _affordable_events(analysis: Analysis, models: FoldModels) -> int:
    """How many events all shuffles together may score."""
    inputs = len(analysis.layout.inputs)
    products = network_size(analysis.settings, inputs, analysis.objective.width)[0]
    products = max(products, models.models[0].count_params())
    return min(_MOST_SCORED, _MOST_PRODUCTS // products)


def leading_columns(importances: Importances, layout: InputLayout) -> list[int]:
    """The columns by importance, without masks.

    The later slots of a collection wait until after all others.
    """
    first_slots: list[int] = []
    later_slots: list[int] = []
    for name in importances.ranked():
        columns = [c for c in importances.columns[name] if layout.inputs[c].role != "mask"]
        for column in columns:
            if layout.mask_of[column] == layout.mask_of[columns[0]]:
                first_slots.append(column)
            else:
                later_slots.append(column)
    return first_slots + later_slots


def correlations(values: Array, present: Array, weights: Array) -> Array:
    """The correlation of each two columns, over the events that have both.

    Weights count by their magnitude, since signed ones could take it beyond [-1, 1].
    """
    both = present * np.abs(weights)[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.where(present, values, 0).astype(np.float64)
        values = np.where(present, values - (values * both).sum(0) / both.sum(0), 0)
        total = both.T @ present
        means = (values * both).T @ present / total
        variances = (values**2 * both).T @ present / total - means**2
        covariances = (values * both).T @ values / total - means * means.T
        return covariances / np.sqrt(variances * variances.T)
