"""ROC curves, AUC and the confusion matrix for signed weights."""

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
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    sums = [
        np.append(0, np.cumsum((weights * side)[order])[ends]) for side in (~positive, positive)
    ]
    if min(sums[0][-1], sums[1][-1]) <= 0:
        return None
    return sums[0] / sums[0][-1], sums[1] / sums[1][-1]


def auc(positive: Array, scores: Array, weights: Array) -> float | None:
    """The weighted fraction of pairs in which the positive event scores higher; ties count half."""
    return auc_with_error(positive, scores, weights)[0]


def auc_with_error(
    positive: Array, scores: Array, weights: Array
) -> tuple[float, float] | tuple[None, None]:
    """The standard error is that of DeLong et al. (1988), with each event's term weighted."""
    distinct, places = np.unique(scores, return_inverse=True)
    others, members = (
        np.bincount(places, weights * s, len(distinct)) for s in (~positive, positive)
    )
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
    """Each class against the rest."""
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
    return weights * np.divide(shares, totals, out=np.zeros(len(shares)), where=totals > 0)[process]
