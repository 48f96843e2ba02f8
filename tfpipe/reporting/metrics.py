"""ROC curves, AUC, the confusion matrix, means and quantiles, all for signed weights."""

from collections.abc import Sequence

import numpy as np

from tfpipe.base.arrays import Array


def roc_curve(positive: Array, scores: Array, weights: Array) -> tuple[Array, Array] | None:
    """The false and true positive rates at each threshold, or `None` if a side has no weight.

    With negative weights the curve need not rise, nor stay within the unit square.
    """
    if not len(scores):
        return None
    order = np.argsort(-scores, kind="stable")
    last_of_each_score = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)

    def passing(side: Array) -> Array:
        """The weight of one side above each threshold, starting from 0."""
        return np.append(0, np.cumsum((weights * side)[order])[last_of_each_score])

    false_positives = passing(~positive)
    true_positives = passing(positive)
    if min(false_positives[-1], true_positives[-1]) <= 0:
        return None
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def auc(positive: Array, scores: Array, weights: Array) -> float | None:
    """The weighted fraction of pairs in which the positive event scores higher; ties count half."""
    return auc_with_error(positive, scores, weights)[0]


def auc_with_error(
    positive: Array, scores: Array, weights: Array
) -> tuple[float, float] | tuple[None, None]:
    """Return the AUC and its standard error, or `None` twice if a side has no weight.

    The standard error is that of DeLong et al. (1988), with each event's term weighted.
    """
    distinct, places = np.unique(scores, return_inverse=True)
    others = np.bincount(places, weights * ~positive, len(distinct))
    members = np.bincount(places, weights * positive, len(distinct))
    if min(others.sum(), members.sum()) <= 0:
        return None, None
    # For each score, the part of the other side that an event with it is ranked rightly against.
    beats = (others.cumsum() - others / 2) / others.sum()
    beaten = 1 - (members.cumsum() - members / 2) / members.sum()
    area = members @ beats / members.sum()
    terms = np.where(
        positive, (beats[places] - area) / members.sum(), (beaten[places] - area) / others.sum()
    )
    return float(area), float(np.linalg.norm(weights * terms))


def class_aucs(truth: Array, scores: Array, weights: Array) -> list[float | None]:
    """The AUC of each class against the rest."""
    return [auc(truth == index, scores[:, index], weights) for index in range(scores.shape[1])]


def confusion_matrix(truth: Array, scores: Array, weights: Array) -> Array:
    """The summed weight by true class (rows) and highest-scoring class (columns)."""
    classes = scores.shape[1]
    cells = np.bincount(truth * classes + scores.argmax(axis=1), weights, classes**2)
    return cells.reshape(classes, classes)


def mix_weights(weights: Array, process: Array, shares: Sequence[float]) -> Array:
    """Scale each process's signed weights to sum to its share of a training batch."""
    totals = np.bincount(process, weights, len(shares))
    # A sum that is not positive cannot be scaled to a share; the magnitudes stand in for it.
    totals = np.where(totals > 0, totals, np.bincount(process, np.abs(weights), len(shares)))
    factors = np.divide(shares, totals, out=np.zeros(len(shares)), where=totals > 0)
    return weights * factors[process]


def weighted_quantile(values: Array, weights: Array, level: float) -> float:
    """The value with the least pinball loss, which is a single one under signed weights too."""
    order = np.argsort(values, kind="stable")
    ordered = values[order].astype(np.float64)
    slopes = np.cumsum(weights[order])[:-1] - level * weights.sum()
    losses = np.append(0, np.cumsum(slopes * np.diff(ordered)))
    return float(ordered[losses.argmin()])


def weighted_mean(values: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean and its standard error."""
    mean = float(weights @ values / weights.sum())
    error = float(np.linalg.norm(weights * (values - mean)) / abs(weights.sum()))
    return mean, error


def effective_events(weights: Array) -> float:
    """The number of unweighted events that are as precise."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0
