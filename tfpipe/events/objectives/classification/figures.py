"""The held-out figures of a classifier."""

import statistics
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.classification import sculpting
from tfpipe.events.objectives.classification.objective import score_column
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import at_point
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.events.results.figures import Figures, Headline, process_yield
from tfpipe.events.results.held_out import HeldOut
from tfpipe.reporting import metrics

Class = TypeVar("Class")


def distinct_classes(classes: Sequence[Class]) -> Sequence[Class]:
    """The classes whose AUC is worth showing.

    Two classes have the same AUC, but for a saturated score.
    """
    return classes[:1] if len(classes) == 2 else classes


def measure(analysis: Analysis, events: HeldOut) -> Json:
    """The content of `metrics.json`.

    All but `by_process` count only the processes and the selection that were trained on.
    """
    names = [class_.name for class_ in analysis.classes]
    rows = events.trained
    truth = events.truth[rows]
    scores = events.scores[rows]
    fold = events.fold[rows]

    def figures(weights: Array) -> Json:
        aucs = [
            metrics.auc_with_error(truth == i, scores[:, i], weights) for i in range(len(names))
        ]
        return {
            "auc": {name: auc[0] for name, auc in zip(names, aucs, strict=True)},
            "auc_error": {name: auc[1] for name, auc in zip(names, aucs, strict=True)},
            "confusion": metrics.confusion_matrix(truth, scores, weights).tolist(),
        }

    mix = events.mix[rows]
    by_fold = (
        metrics.class_aucs(truth[fold == k], scores[fold == k], mix[fold == k])
        for k in range(analysis.fold_rule.folds)
    )
    simulated = [process for process in analysis.processes if process.settings.role != "data"]
    results = {
        "classes": names,
        "events": len(truth),
        **figures(mix),
        "auc_by_fold": [dict(zip(names, aucs, strict=True)) for aucs in by_fold],
        "physics": figures(events.physics[rows]),
        "by_process": {p.name: _of_process(analysis, events, p) for p in simulated},
    }
    if analysis.settings.training.decorrelate:
        results["sculpting"] = sculpting.of_held_out(analysis, events)
    return results


def _of_process(analysis: Analysis, events: HeldOut, process: PreparedProcess) -> Json:
    """The yield of a process, and its AUC against the other classes.

    Those count as in the training mix, and all are scored at the process's parameters.
    """
    members = events.of(process.name)
    index = analysis.class_index(process)
    auc = None
    error = None
    if index >= 0:
        of_other_classes = events.trained & (events.truth != index)
        rows = (members & events.trainable) | of_other_classes
        scores = events.scores[:, index]
        if process.point:
            column = score_column(process.settings.class_name)
            scores = events.column(at_point(column, process.point))
        weights = np.where(members, events.physics, events.mix)
        auc, error = metrics.auc_with_error(members[rows], scores[rows], weights[rows])
    return process_yield(events, process) | {"auc": auc, "auc_error": error}


def _tables(results: Json) -> list[Summary]:
    physics = results["physics"]
    rows = [
        {
            "class": name,
            "training mix": with_error(results["auc"][name], results["auc_error"][name]),
            "physics weights": with_error(physics["auc"][name], physics["auc_error"][name]),
        }
        for name in distinct_classes(results["classes"])
    ]
    tables = [Summary("Held-out AUC of each class against the rest", rows)]
    if results.get("sculpting"):
        tables.append(sculpting.table(results["sculpting"]))
    return tables


def _headline(results: Json) -> Headline:
    figures: Headline = {}
    for name in results["classes"]:
        # Where no error is stored, the spread of the folds gives one.
        folds = [fold[name] for fold in results["auc_by_fold"] if fold[name] is not None]
        spread = statistics.stdev(folds) / len(folds) ** 0.5 if len(folds) > 1 else None
        error = results.get("auc_error", {}).get(name, spread)
        figures[f"AUC {name}"] = results["auc"][name], error
    for name, error in results["physics"].get("auc_error", {}).items():
        figures[f"AUC {name}, physics weights"] = results["physics"]["auc"][name], error
    if results.get("sculpting"):
        figures["largest sculpting"] = sculpting.largest(results["sculpting"])["spread"], None
    return figures


FIGURES = Figures(measure, _tables, _headline)
