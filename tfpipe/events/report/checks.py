"""What a referee asks of a classifier: overtraining, a baseline, and what its inputs contribute."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from tfpipe.base.arrays import Array
from tfpipe.events.models.demands import network_size
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.plots import Scored
from tfpipe.events.report.sample import Sample
from tfpipe.events.results.scoring import FoldModels
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.reporting import metrics

# The importances may score this many events in all, or spend this many products on them.
_MOST_SCORED, _MOST_PRODUCTS = 1_000_000, 10**11
_LEAST_SHUFFLED, _MOST_SHUFFLED, _MOST_RANKED = 500, 20_000, 1000
# Values times trees per iteration that the baseline trains on, over all folds.
_BASELINE_WORK = 6_000_000
# Each leaf tries every bin of every input, however small the sample.
_TREE_BINS, _MANY_INPUTS = 255, 60

Auc = tuple[float, float] | tuple[None, None]


def class_aucs(events: Scored) -> list[Auc]:
    scores = events.scores.T
    return [
        metrics.auc_with_error(events.truth == i, s, events.weights) for i, s in enumerate(scores)
    ]


class Overtraining(NamedTuple):
    """`p_value` is the chance of such a lead of the training events, were there none."""

    training: Auc
    held_out: Auc
    p_value: float | None


def training_scores(analysis: Analysis, sample: Sample, models: FoldModels) -> tuple[Scored, Array]:
    """Score events with the model of the next fold, if it trained on them; and say on which."""
    rule = analysis.fold_rule
    trainer, trained = (sample.fold + 1) % rule.folds, np.zeros(len(sample.fold), bool)
    for fold in range(rule.folds):
        trained |= (trainer == fold) & rule.members(sample.event_id, fold, "train")
    seen = sample.where(trained)
    return Scored(
        seen.truth, seen.mix(analysis), models.scores(seen.features, trainer[trained])
    ), trained


def overtraining(
    training: Scored, trained: Array, held_out: Scored, sample: Sample
) -> list[Overtraining]:
    """Compare the AUCs of two sets without a common event. The errors hold for signed weights."""
    first_half = (sample.chance < 0.5) | (sample.fold < 0)
    one = training.where(first_half[trained])
    other = held_out.where((~first_half | ~trained)[sample.fold >= 0])
    tests = []
    for seen, unseen in zip(class_aucs(one), class_aucs(other), strict=True):
        p_value = None
        if seen[0] is not None and unseen[0] is not None:
            error = math.hypot(seen[1], unseen[1])
            p_value = float(ndtr((unseen[0] - seen[0]) / error)) if error else 1.0
        tests.append(Overtraining(seen, unseen, p_value))
    return tests


def baseline_sample(analysis: Analysis, sample: Sample) -> Sample:
    classes = len(analysis.classes)
    work = len(analysis.layout.inputs) * (classes if classes > 2 else 1) * analysis.fold_rule.folds
    return sample.at_most(max(2000, _BASELINE_WORK // work))


def boosted_trees(analysis: Analysis, sample: Sample) -> Array | None:
    """The held-out scores of scikit-learn's default trees, or `None` if a fold lacks a class."""
    features = np.where(analysis.layout.present(sample.features), sample.features, np.nan)
    magnitudes = analysis.settings.data.negative_weights == "abs"
    positive = np.abs(sample.physics) if magnitudes else np.maximum(sample.physics, 0)
    weights = sample._replace(physics=positive).mix(analysis)
    scores = np.zeros((len(features), len(analysis.classes)))
    for fold in np.unique(sample.fold[sample.fold >= 0]):
        rows = (sample.fold != fold) & (weights > 0)
        if np.bincount(sample.truth[rows], minlength=scores.shape[1]).min() < 2:
            return None
        usable = _binned(features[:, ~np.isnan(features[rows]).all(axis=0)], rows)
        with threadpool_limits(1):  # its threads mostly wait on a sample this small
            trees = HistGradientBoostingClassifier(random_state=0)
            trees.fit(usable[rows], sample.truth[rows], weights[rows] / weights[rows].mean())
            scores[sample.fold == fold] = trees.predict_proba(usable[sample.fold == fold])
    return scores[sample.fold >= 0]


def _binned(features: Array, training: Array) -> Array:
    """At the quantiles that the trees cut at anyway. With weights, finding them takes seconds."""
    bins = _TREE_BINS if features.shape[1] <= _MANY_INPUTS else _TREE_BINS // 4
    edges = np.nanquantile(features[training], np.arange(1, bins) / bins, axis=0)
    places = np.column_stack(list(map(np.searchsorted, edges.T, features.T)))
    return np.where(np.isnan(features), np.nan, places)


class Importances(NamedTuple):
    """The loss of mean AUC in each shuffle, by input or collection, and the `columns` of each."""

    drops: dict[str, list[float]]
    columns: dict[str, list[int]]
    events: int

    def ranked(self) -> list[str]:
        return sorted(self.drops, key=lambda name: -np.mean(self.drops[name]))


def importances(analysis: Analysis, sample: Sample, models: FoldModels) -> Importances:
    # The slots of a collection move together with their masks, or padding would pass for data.
    groups: dict[str, list[int]] = {}
    inputs = analysis.layout.inputs
    for column, mask in enumerate(analysis.layout.mask_of):
        groups.setdefault(inputs[mask].origin, []).append(column)
    groups = dict(list(groups.items())[:_MOST_RANKED])
    products = network_size(analysis.settings, len(inputs), len(analysis.classes))[0]
    products = max(products, models.models[0].count_params())
    each = min(_MOST_SCORED, _MOST_PRODUCTS // products) // len(groups)
    sample = sample.where(sample.fold >= 0).at_most(min(max(each, _LEAST_SHUFFLED), _MOST_SHUFFLED))
    weights, count = sample.mix(analysis), len(sample.fold)

    def mean_auc(features: Array) -> float:
        values = metrics.class_aucs(sample.truth, models.scores(features, sample.fold), weights)
        return float(np.mean([value for value in values if value is not None] or [0]))

    intact, features = mean_auc(sample.features), sample.features.copy()
    drops: dict[str, list[float]] = {name: [] for name in groups}
    for shuffle in range(min(max(each // count, 1), 3)):
        rows = np.argsort(random_uniform(derive_key("shuffle", shuffle), np.arange(count)))
        for name, columns in groups.items():
            features[:, columns] = sample.features[:, columns][rows]
            drops[name].append(intact - mean_auc(features))
            features[:, columns] = sample.features[:, columns]
    return Importances(drops, groups, count)


def correlations(values: Array, present: Array, weights: Array) -> Array:
    """Between columns, over the events that have both. Signed weights could leave [-1, 1]."""
    both = present * np.abs(weights)[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        values = np.where(present, values, 0).astype(np.float64)
        values = np.where(present, values - (values * both).sum(0) / both.sum(0), 0)
        total = both.T @ present
        means = (values * both).T @ present / total
        variances = (values**2 * both).T @ present / total - means**2
        covariances = (values * both).T @ values / total - means * means.T
        return covariances / np.sqrt(variances * variances.T)
