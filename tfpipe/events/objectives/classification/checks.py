"""What a referee asks of a classifier: overtraining, and a baseline."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from tfpipe.base.arrays import Array
from tfpipe.events.objectives.classification.plots import Scored
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.trees import tree_inputs, tree_weights
from tfpipe.events.results.scoring import FoldModels
from tfpipe.reporting import metrics

# An AUC and its error, if they are defined.
Auc = tuple[float, float] | tuple[None, None]


def class_aucs(events: Scored) -> list[Auc]:
    """The AUC of each class against the rest."""
    return [
        metrics.auc_with_error(events.truth == index, scores, events.weights)
        for index, scores in enumerate(events.scores.T)
    ]


class Overtraining(NamedTuple):
    """The test for overtraining in one class.

    `p_value` is the chance of such a lead of the training events, if there were no overtraining.
    """

    training: Auc
    held_out: Auc
    p_value: float | None


def training_scores(analysis: Analysis, sample: Sample, models: FoldModels) -> tuple[Scored, Array]:
    """Score events with the model of the next fold, if it trained on them.

    Returns those events, and a mask of them in the sample.
    """
    rule = analysis.fold_rule
    trainer = (sample.fold + 1) % rule.folds
    trained = np.zeros(len(sample.fold), bool)
    for fold in range(rule.folds):
        trained |= (trainer == fold) & rule.members(sample.event_id, fold, "train")
    seen = sample.where(trained)
    weights = seen.mix(analysis)
    scores = models.scores(seen.features, trainer[trained])
    return Scored(seen.truth, weights, scores), trained


def overtraining(
    training: Scored, trained: Array, held_out: Scored, sample: Sample
) -> list[Overtraining]:
    """Compare the AUCs of two sets without a common event. The errors hold for signed weights."""
    first_half = (sample.chance < 0.5) | (sample.fold < 0)
    training_half = training.where(first_half[trained])
    is_left_over = ~first_half | ~trained
    held_out_half = held_out.where(is_left_over[sample.fold >= 0])
    tests = []
    for seen, unseen in zip(class_aucs(training_half), class_aucs(held_out_half), strict=True):
        p_value = None
        if seen[0] is not None and unseen[0] is not None:
            error = math.hypot(seen[1], unseen[1])
            p_value = float(ndtr((unseen[0] - seen[0]) / error)) if error else 1.0
        tests.append(Overtraining(seen, unseen, p_value))
    return tests


def boosted_trees(analysis: Analysis, sample: Sample, compared: Array) -> Array | None:
    """The held-out scores that scikit-learn's default trees give to the `compared` events.

    `None` if a fold lacks a class.
    """
    weights = tree_weights(analysis, sample)
    scores = np.zeros((len(weights), len(analysis.classes)))
    for fold in np.unique(sample.fold[compared]):
        rows = (sample.fold != fold) & (weights > 0)
        if np.bincount(sample.truth[rows], minlength=scores.shape[1]).min() < 2:
            return None
        usable = tree_inputs(analysis, sample, rows)
        with threadpool_limits(1):  # its threads mostly wait on a sample this small
            trees = HistGradientBoostingClassifier(random_state=0)
            trees.fit(usable[rows], sample.truth[rows], weights[rows] / weights[rows].mean())
            scores[sample.fold == fold] = trees.predict_proba(usable[sample.fold == fold])
    return scores[compared]
