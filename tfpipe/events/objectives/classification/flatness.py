"""The penalty of `training.decorrelate`: a distance covariance whose cost is linear in the rows.

The squared distance covariance of two numbers is the squared covariance of a cut on one with a cut
on the other, integrated over both cuts. Here a fixed set of cuts stands in for each integral, so no
pairs of events are needed. The cuts on the variables lie at quantiles, so their units and tails do
not matter. Those on the score follow its spread, so no gradient leads to a shrunken score.

A narrow peak weighs little in that integral, and yet it is what a network gains most from. So the
windows in which another process peaks count once more by themselves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy.linalg import block_diag

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.models.survey import ProcessSurvey, Survey
from tfpipe.events.objectives.classification.objective import Classification
from tfpipe.order.hashing import derive_key

_SAMPLED_EVENTS = 50_000
_RANK_LEVELS = np.linspace(0, 1, 1025)
_CUTS_PER_VARIABLE = 31
_SLANTED_CUTS = 96
# The windows lie between these quantiles of another process. Each is kept only if it holds less
# than some part of the flat classes.
_WINDOWS = ((0.3, 0.7), (0.12, 0.88), (0.02, 0.98))
_WIDEST_WINDOW = 0.25
_MOST_WINDOWS = 24
# The variance of each window, beside 1 for all cuts together.
_WINDOW_VARIANCE = 1.0
# 0 would be the plain distance covariance, which hardly notices a narrow peak. At 0.5, every
# scale would count alike, and so would the noise of the finest.
_WHITENING = 0.25
# The cuts on the log-odds, and how soft they are, in its mean absolute deviations.
_SCORE_CUTS = np.linspace(-1.5, 3, 10, dtype=np.float32)
_SOFTNESS = 0.25
# From this mean absolute deviation on, a score has the full penalty.
_FULL_SPREAD = 1.0
# A cut that keeps less than about this share counts for less.
_RAREST_CUT = 0.02
# The penalty of `strength: 1` for a dependence of 1. At 30, it still pays to learn a mass peak.
_UNIT_STRENGTH = 150.0
_BINS = 2048
_WIDEST_LOG_ODDS = 16.0


class _Window(NamedTuple):
    """A range of one variable's ranks. Windows sort by their width."""

    width: int
    variable: int
    low: int
    high: int


def _log_odds(logits: tf.Tensor) -> tf.Tensor:
    """The log-odds of each class against the rest."""
    classes = logits.shape[1]
    others = logits[:, None, :] - 1e30 * tf.eye(classes)
    return logits - tf.reduce_logsumexp(others, 2)


class Flatness:
    """How much the scores depend on the variables, among the events of the flat classes.

    These count with their signed physics weights, whatever share of a batch they have.
    """

    def __init__(self, survey: Survey, fold: int) -> None:
        objective = survey.analysis.objective
        assert isinstance(objective, Classification) and objective.training.decorrelate
        settings = objective.training.decorrelate
        self.strength = _UNIT_STRENGTH * settings.strength
        groups = survey.analysis.fold_rule.split(fold, "train")
        flat = [p for p in survey.processes if objective.is_flat(p.prepared.settings)]
        values, weights, self._factors = _sample(flat, groups, survey.analysis.shares)
        _check_variables_vary(settings.variables, values)
        self._edges = np.quantile(values, _RANK_LEVELS, axis=0, method="lower").T
        ranks = self._ranks(values)
        directions, thresholds = _cuts(ranks)

        windows = self._windows([p for p in survey.processes if p not in flat], groups)
        # A window is the difference of two further cuts.
        unit_vectors = np.eye(len(self._edges), dtype=np.float32)
        window_directions = unit_vectors[:, [each.variable for each in windows]]
        ends = [end for each in windows for end in (each.low - 0.5, each.high + 0.5)]
        self._directions = np.hstack([directions, np.repeat(window_directions, 2, axis=1)])
        self._thresholds = np.append(thresholds, ends).astype(np.float32)

        passed = ranks @ self._directions > self._thresholds
        self._means = (weights @ passed / weights.sum()).astype(np.float32)
        of_cuts, of_ends = np.hsplit(passed - self._means, [len(thresholds)])
        cut_mixing = _whitening(of_cuts, np.abs(weights))
        window_mixing = _differences(of_ends, np.abs(weights))
        self._mixing = block_diag(cut_mixing, window_mixing).astype(np.float32)

    def _windows(self, others: list[ProcessSurvey], groups: Array) -> list[_Window]:
        """The narrowest of the windows in which the other processes peak."""
        found = set()
        for process in others:
            if not process.count(groups):
                continue
            rows = process.spaced_rows(groups, _SAMPLED_EVENTS // len(others))
            for variable, values in enumerate(process.events.take("truths", rows).T):
                known = values[~np.isnan(values)]
                if known.size:
                    ends = np.searchsorted(self._edges[variable], np.quantile(known, _WINDOWS))
                    for low, high in ends.tolist():
                        found.add(_Window(high - low, variable, low, high))
        narrow = [each for each in sorted(found) if each.width < _WIDEST_WINDOW * len(_RANK_LEVELS)]
        return narrow[:_MOST_WINDOWS]

    @property
    def width(self) -> int:
        """The number of `features`."""
        return self._mixing.shape[1]

    def _ranks(self, values: Array) -> Array:
        places = list(map(np.searchsorted, self._edges, values.T))
        return np.column_stack(places).astype(np.float32)

    def columns(self, process: ProcessSurvey, rows: Array, weights: Array) -> Array:
        """Each event's weight in a batch and among all events, and the rank of each variable.

        Other classes get zeros.
        """
        if process.name not in self._factors:
            return np.zeros((len(rows), 2 + len(self._edges)), np.float32)
        ranks = self._ranks(process.events.take("truths", rows))
        both_weights = np.outer(weights, self._factors[process.name])
        return np.column_stack([both_weights, ranks]).astype(np.float32)

    def features(self, ranks: tf.Tensor) -> tf.Tensor:
        """Mixtures of the cuts on the variables. Each has mean 0."""
        passed = tf.cast(tf.matmul(ranks, self._directions) > self._thresholds, tf.float32)
        return tf.matmul(passed - self._means, self._mixing)

    def penalty(self, columns: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The penalty of one batch. Flat scores give 0 on average, however few the rows."""
        weights = columns[:, :1]
        features = weights * self.features(columns[:, 2:])
        cuts = _soft_cuts(_log_odds(logits), tf.abs(weights))
        all_pairs = tf.reduce_sum(tf.square(tf.matmul(features, cuts, transpose_a=True)))
        # The pairs of an event with itself would add a dependence that is only noise.
        with_itself = tf.reduce_sum(tf.square(features), 1) * tf.reduce_sum(tf.square(cuts), 1)
        rows = tf.cast(tf.shape(columns)[0], tf.float32)
        pairs = tf.maximum(rows * (rows - 1), 1.0)
        return self.strength * (all_pairs - tf.reduce_sum(with_itself)) / pairs / cuts.shape[1]


def _check_variables_vary(names: Sequence[str], values: Array) -> None:
    for name, column in zip(names, values.T, strict=True):
        if column.min() == column.max():
            raise DataError(
                f"training.decorrelate: {name!r} is {column[0]:g} for all training events of "
                "that class, so no score can depend on it."
            )


def _sample(
    processes: list[ProcessSurvey], groups: Array, shares: dict[str, float]
) -> tuple[Array, Array, dict[str, Array]]:
    """The variables and physics weights of some events, and two factors for each process.

    With the first, the weights of a batch sum to its number of rows, on average. With the second,
    those of all events sum to 1.
    """
    values = []
    weights = []
    factors = {}
    for process in processes:
        count = process.count(groups)
        if not count:
            continue
        rows = process.spaced_rows(groups, _SAMPLED_EVENTS // len(processes))
        scale = process.prepared.scale
        values.append(process.events.take("truths", rows))
        weights.append(process.events.take("weight", rows) * scale * count / len(rows))
        factors[process.name] = scale * np.array([count / shares[process.name], 1])
    total = sum(each.sum() for each in weights)
    if total <= 0:
        raise DataError(f"training.decorrelate: the weights of that class sum to {total:g}.")
    factors = {name: factor / total for name, factor in factors.items()}
    return np.concatenate(values), np.concatenate(weights), factors


def _cuts(ranks: Array) -> tuple[Array, Array]:
    """Directions of shape (variables, cuts), and the threshold of each.

    Slanted cuts find a dependence on several variables together that none shows alone.
    """
    variables = ranks.shape[1]
    directions = np.repeat(np.eye(variables), _CUTS_PER_VARIABLE, axis=1)
    levels = np.tile(np.arange(1, _CUTS_PER_VARIABLE + 1) / (_CUTS_PER_VARIABLE + 1), variables)
    if variables > 1:
        random = np.random.default_rng(derive_key("slanted cuts"))
        directions = np.hstack([directions, random.normal(size=(variables, _SLANTED_CUTS))])
        levels = np.append(levels, np.linspace(0.03, 0.97, _SLANTED_CUTS))
    # Whole numbers give the same sums in any order, so that no tie depends on the rounding.
    directions = np.round(16 * directions).astype(np.float32)
    ordered = np.sort(ranks @ directions, axis=0)
    thresholds = ordered[(levels * len(ranks)).astype(int), np.arange(len(levels))]
    return directions, np.minimum(thresholds, ordered[-1] - 1) + np.float32(0.5)


def _whitening(centred: Array, weights: Array) -> Array:
    """The matrix that evens out the variances of the cuts' mixtures in part, and sums them to 1."""
    covariance = (centred.T * weights) @ centred / weights.sum()
    variances, mixtures = np.linalg.eigh(covariance)
    kept = variances > 1e-5 * variances.max()
    gains = variances[kept] ** -_WHITENING
    total = np.sum(variances[kept] * gains**2)
    return (mixtures[:, kept] * gains / np.sqrt(total)).astype(np.float32)


def _differences(centred: Array, weights: Array) -> Array:
    """The matrix that makes a window of each two cuts, and scales it."""
    pairs = np.kron(np.eye(centred.shape[1] // 2), [[1.0], [-1.0]])
    variances = weights @ np.square(centred @ pairs) / weights.sum()
    return pairs * np.sqrt(_WINDOW_VARIANCE / (variances + _RAREST_CUT / 4))


def _soft_cuts(odds: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """How far each row passes each cut on each score, with mean 0 and a variance of up to 1.

    The cuts on a narrow score count for less, which no gradient sees. Their noise would otherwise
    grow as the score shrinks, drown the cross-entropy, and leave the score constant.
    """
    shares = tf.math.divide_no_nan(sizes, tf.reduce_sum(sizes))

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.matmul(shares, values, transpose_a=True)

    centred = odds - mean(odds)
    spread = mean(tf.abs(centred)) + 1e-3
    standard = centred / spread
    passed = tf.sigmoid((standard[:, :, None] - _SCORE_CUTS) / _SOFTNESS)
    passed = tf.reshape(passed, (-1, odds.shape[1] * len(_SCORE_CUTS)))
    kept = mean(passed)
    importance = tf.repeat(tf.minimum(spread / _FULL_SPREAD, 1.0), len(_SCORE_CUTS), axis=1)
    gain = tf.sqrt(importance / (kept * (1 - kept) + _RAREST_CUT))
    return (passed - kept) * tf.stop_gradient(gain)


class ValidationPenalty(keras.Metric):
    """The penalty of all validation events together, from their sums in fine bins of each score.

    Batch by batch it would be wrong, since those hold one process after another.
    """

    def __init__(self, flatness: Flatness, classes: int) -> None:
        super().__init__(name="penalty")
        self._flatness = flatness
        self._sums = self.add_variable((classes, _BINS, 4 + flatness.width), "zeros", name="sums")

    def update_state(self, target: tf.Tensor, logits: tf.Tensor, _: tf.Tensor) -> None:
        classes = self._sums.shape[0]
        weights = target[:, classes + 1 : classes + 2]
        features = weights * self._flatness.features(target[:, classes + 2 :])
        with_itself = tf.reduce_sum(tf.square(features), 1, keepdims=True)
        terms = tf.concat([weights, tf.abs(weights), tf.square(weights), with_itself, features], 1)
        places = (_log_odds(logits) / _WIDEST_LOG_ODDS + 1) * _BINS / 2
        bins = tf.unstack(tf.cast(tf.clip_by_value(places, 0, _BINS - 1), tf.int32), axis=1)
        sums = [tf.math.unsorted_segment_sum(terms, each, _BINS) for each in bins]
        self._sums.assign_add(tf.stack(sums))

    def result(self) -> float:
        centres = ((np.arange(_BINS, dtype=np.float32) + 0.5) * 2 / _BINS - 1) * _WIDEST_LOG_ODDS
        dependences = []
        for sums in self._sums.numpy():
            weights, sizes, squares, with_itself = sums[:, :4].T
            cuts = _soft_cuts(centres[:, None], sizes[:, None]).numpy()
            pairs = weights.sum() ** 2 - squares.sum()
            of_pairs = np.square(sums[:, 4:].T @ cuts).sum(0) - with_itself @ np.square(cuts)
            dependences.append(of_pairs.mean() / pairs if pairs > 0 else 0.0)
        return self._flatness.strength * max(0.0, float(np.mean(dependences)))
