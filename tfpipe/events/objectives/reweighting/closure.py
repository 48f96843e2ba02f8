"""Whether two weighted samples can be told apart: in one variable, or by a fresh classifier."""

import math
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from tfpipe.base.arrays import Array
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.trees import tree_inputs
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.reporting import metrics

# The mean of Kolmogorov's distribution.
_TYPICAL_DISTANCE = 0.87
_LEAST_PER_SIDE = 20


class Compared(NamedTuple):
    """One variable of both sides, with their signed weights before and after."""

    values: Array
    is_to: Array
    before: Array
    after: Array

    def where(self, rows: Array) -> "Compared":
        return Compared(*(column[rows] for column in self))

    @property
    def has_both_sides(self) -> bool:
        sides = (self.is_to, ~self.is_to)
        return all(each[side].sum() > 0 for each in (self.before, self.after) for side in sides)

    def distance(self, weights: Array) -> float:
        """The largest difference between the two cumulated shapes, as Kolmogorov and Smirnov's."""
        places = np.unique(self.values, return_inverse=True)[1]
        signed = np.where(self.is_to, 1, -1) * balanced(self.is_to, weights)
        return float(np.abs(np.cumsum(np.bincount(places, signed))).max())

    def distance_by_chance(self) -> float:
        """The typical `distance` after reweighting, if both samples had one distribution."""
        return _TYPICAL_DISTANCE * float(np.linalg.norm(balanced(self.is_to, self.after)))


def balanced(is_to: Array, weights: Array) -> Array:
    """The weights, scaled so that each side sums to 1."""
    return metrics.mix_weights(weights, is_to.astype(np.int64), [1.0, 1.0])


def fresh_auc(
    analysis: Analysis, sample: Sample, weights: Array
) -> tuple[float, float] | tuple[None, None]:
    """The AUC and its error for trees that learn on one half of the events and judge the other.

    The halves go by id, so that an event which is on both sides stays in one of them.
    """
    is_to = sample.truth == 1
    weights = balanced(is_to, weights)
    # Trees take no negative weights. Such an event speaks for the other side just as well.
    labels = is_to != (weights < 0)
    first = random_uniform(derive_key("halves"), sample.event_id) < 0.5
    aucs = []
    for half in (first, ~first):
        rows = half & (weights != 0)
        if np.bincount(labels[rows], minlength=2).min() < _LEAST_PER_SIDE:
            return None, None
        features = tree_inputs(analysis, sample, rows)
        sizes = np.abs(weights[rows])
        with threadpool_limits(1):  # its threads mostly wait on a sample this small
            trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
            trees.fit(features[rows], labels[rows], sizes / sizes.mean())
            scores = trees.decision_function(features[~half])
        auc = metrics.auc_with_error(is_to[~half], scores, weights[~half])
        if auc[0] is None:
            return None, None
        aucs.append(auc)
    first_auc, first_error = aucs[0]
    second_auc, second_error = aucs[1]
    return (first_auc + second_auc) / 2, math.hypot(first_error, second_error) / 2
