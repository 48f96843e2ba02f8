"""CAFA's protein-centric Fmax over all annotations, beside its naive baseline."""

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.json_types import Json
from tfpipe.proteins.prediction import Scorer
from tfpipe.proteins.splits import Splits, blocks

THRESHOLDS = np.arange(1, 100) / 100


class PrecisionRecall:
    """Precision is a mean over the proteins with a prediction, recall over all with a label."""

    def __init__(self) -> None:
        self._sums, self._proteins = np.zeros((3, len(THRESHOLDS))), 0

    def add(self, scores: Array, labels: Jagged) -> None:
        """A label beyond the columns of `scores` is one that cannot be predicted."""
        passed, terms = np.searchsorted(THRESHOLDS, scores, "right"), np.asarray(labels.values)
        rows, kept = np.repeat(np.arange(len(labels)), labels.lengths), terms < scores.shape[1]

        def at_or_above(owners: Array, bins: Array) -> Array:
            counts = np.bincount((owners * 100 + bins).ravel(), minlength=100 * len(scores))
            return counts.reshape(-1, 100)[labels.lengths > 0, :0:-1].cumsum(axis=1)[:, ::-1]

        predicted = at_or_above(np.arange(len(scores))[:, None], passed)
        correct = at_or_above(rows[kept], passed[rows[kept], terms[kept]])
        true = labels.lengths[labels.lengths > 0, None]
        self._sums += np.sum([correct / np.maximum(predicted, 1), predicted > 0, correct / true], 1)
        self._proteins += len(true)

    def figures(self) -> Json:
        precision = self._sums[0] / np.maximum(self._sums[1], 1)
        recall = self._sums[2] / max(self._proteins, 1)
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-30)
        return {
            "protein_f_max": float(f1.max()) if self._proteins else None,
            "threshold": float(THRESHOLDS[f1.argmax()]),
            "precision": precision.tolist(),
            "recall": recall.tolist(),
        }


def evaluate(splits: Splits, scorer: Scorer) -> dict[str, Json]:
    results = {}
    for name, source in splits.held_out(all_terms=True).items():
        model, naive, novel = PrecisionRecall(), PrecisionRecall(), PrecisionRecall()
        counts = np.zeros(4, np.int64)
        for piece, scores in scorer.in_pieces(blocks(source)):
            labels, is_new = piece["labels"], ~splits.is_in_training(piece)
            model.add(scores, labels)
            naive.add(np.broadcast_to(splits.frequencies, scores.shape), labels)
            novel.add(scores[is_new], labels[is_new])
            found = labels.lengths > 0, ~is_new, labels.values < splits.width, labels.lengths
            counts += [values.sum() for values in found]
        labelled, identical, covered, annotations = counts.tolist()
        results[name] = {
            "proteins": len(source),
            "with_labels": labelled,
            "identical_to_training": identical,
            "annotations_covered": covered / max(annotations, 1),
            "model": model.figures() | {"without_identical": novel.figures()["protein_f_max"]},
            "frequencies": naive.figures(),
        }
    return results
