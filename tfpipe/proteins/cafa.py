"""The measures of CAFA: protein-centric Fmax and Smin, and the information of each term."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.json_types import Json
from tfpipe.proteins.ontology import Ontology

# Made as `cafaeval` makes them, since their last bits decide on a score that lies on one.
THRESHOLDS = np.arange(0.01, 1, 0.01)
_LEVELS = len(THRESHOLDS) + 1


def in_thousandths(scores: Array) -> Array:
    """Round the scores to whole thousandths, since a submission to CAFA has three decimals."""
    return np.rint(scores * 1000).astype(np.int64)


def thresholds_reached(scores: Array) -> Array:
    """How many of the thresholds each score reaches, as a submission would state it."""
    by_thousandth = np.searchsorted(THRESHOLDS, np.arange(1001) / 1000, "right")
    return by_thousandth[in_thousandths(scores)]


class Measure(NamedTuple):
    """The terms that a measure is taken over, as a mask, and what each of them weighs."""

    terms: Array
    weights: Array


class Curves:
    """Precision, recall and the two distances at each threshold, summed block by block.

    A protein counts if it has one of the measure's terms. Precision is a mean over those with a
    prediction, and the rest over all of them.
    """

    def __init__(self, measure: Measure) -> None:
        self._terms = measure.terms
        self._weights = measure.weights * measure.terms
        self.proteins = 0
        self._with_prediction = np.zeros(len(THRESHOLDS))
        self._precision = np.zeros(len(THRESHOLDS))
        self._recall = np.zeros(len(THRESHOLDS))
        self._missed = np.zeros(len(THRESHOLDS))
        self._wrong = np.zeros(len(THRESHOLDS))

    def add(self, reached: Array, labels: Jagged) -> None:
        """Add a block of proteins, given the `thresholds_reached` by their scores.

        A label beyond the columns of `reached` is always missed.
        """
        count, width = reached.shape
        terms = np.asarray(labels.values)
        owners = np.repeat(np.arange(count), labels.lengths)
        is_counted = np.bincount(owners, self._terms[terms], count) > 0

        def summed_by_threshold(rows: Array, levels: Array, weights: Array) -> Array:
            """Sum the weights of each counted protein's terms that reach each threshold."""
            cells = (rows * _LEVELS + levels).ravel()
            cell_weights = np.broadcast_to(weights, levels.shape).ravel()
            by_level = np.bincount(cells, cell_weights, count * _LEVELS).reshape(count, _LEVELS)
            from_the_top = by_level[is_counted, :0:-1]  # without level 0, which reaches none
            return from_the_top.cumsum(axis=1)[:, ::-1]

        columns = np.flatnonzero(self._weights[:width])
        every_row = np.arange(count)[:, None]
        predicted = summed_by_threshold(every_row, reached[:, columns], self._weights[columns])
        rows = owners[terms < width]
        known = terms[terms < width]
        correct = summed_by_threshold(rows, reached[rows, known], self._weights[known])
        true = np.bincount(owners, self._weights[terms], count)[is_counted, None]
        self.proteins += len(true)
        self._with_prediction += (predicted > 0).sum(axis=0)
        self._precision += _ratio(correct, predicted).sum(axis=0)
        self._recall += _ratio(correct, true).sum(axis=0)
        self._missed += (true - correct).sum(axis=0)
        self._wrong += (predicted - correct).sum(axis=0)

    @property
    def predicts(self) -> Array:
        """At which thresholds any protein has a prediction."""
        return self._with_prediction > 0

    def f_max(self) -> Json:
        """Return Fmax with its threshold, and the precision-recall curve that it lies on."""
        precision = _ratio(self._precision, self._with_prediction)
        recall = self._recall / max(self.proteins, 1)
        f1 = _ratio(2 * precision * recall, precision + recall)
        return {
            "protein_f_max": float(f1.max()) if self.proteins else None,
            "threshold": round(float(THRESHOLDS[f1.argmax()]), 2),
            "precision": precision.tolist(),
            "recall": recall.tolist(),
        }

    def s_min(self, thresholds: Array) -> float | None:
        """The least distance from the truth, among the thresholds of this mask."""
        distances = np.hypot(self._missed, self._wrong)[thresholds]
        return float(distances.min() / self.proteins) if len(distances) else None


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 where the denominator is not positive."""
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator > 0)


def information_accretion(
    labels: Iterable[Jagged], terms: Sequence[str], ontology: Ontology
) -> Array:
    """The bits that each term adds to its parents (Clark and Radivojac 2013).

    That is `-log2` of the fraction that has the term, among the proteins that have all its parents.
    Without parents, it is among those that have any term of its aspect. As in CAFA, one more
    protein has every term, so that no count is zero.
    """
    conditions = {term: ontology.parents[term] or [ontology.aspects[term]] for term in terms}
    aspects = sorted({ontology.aspects[term] for term in terms})
    numbers = {name: number for number, name in enumerate([*terms, *aspects])}
    # An aspect is numbered like a further term, which a protein has along with any of its terms.
    itself_and_aspect = [[numbers[term], numbers[ontology.aspects[term]]] for term in terms]
    with_aspect = _matrix(itself_and_aspect, len(numbers))
    numbered_conditions = [[numbers[name] for name in conditions[term]] for term in terms]
    needs = _matrix(numbered_conditions, len(numbers))
    needed = np.diff(needs.indptr)
    having = np.ones(len(terms))
    eligible = np.ones(len(terms))
    for block in labels:
        values = np.asarray(block.values)
        having += np.bincount(values, minlength=len(terms))
        has = sparse.csr_array(
            (np.ones(len(values)), values, block.offsets), (len(block), len(terms))
        )
        met = (has @ with_aspect).sign() @ needs.T
        meets_all = met.data == needed[met.indices]
        eligible += np.bincount(met.indices, meets_all, len(terms))
    return np.log2(eligible / having)


def _matrix(rows: list[list[int]], width: int) -> sparse.csr_array:
    """Return a sparse matrix that has ones in the columns that each row lists."""
    columns = np.concatenate(rows)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(rows), width))
