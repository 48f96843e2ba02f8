"""The figures of `metrics.json`."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.tables import score_column
from tfpipe.recipes.stored import check_version
from tfpipe.reporting import metrics

FORMAT_VERSION = 1


Class = TypeVar("Class")


def distinct_classes(classes: Sequence[Class]) -> Sequence[Class]:
    """Those whose AUC is worth showing. Two classes have the same, but for a saturated score."""
    return classes[:1] if len(classes) == 2 else classes


def held_out_metrics(analysis: Analysis, events: HeldOut) -> Json:
    """All but `by_process` count only the processes and the selection that were trained on."""
    names, rows = [class_.name for class_ in analysis.classes], events.trained
    truth, scores, fold = events.truth[rows], events.scores[rows], events.fold[rows]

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
    return {
        "format_version": FORMAT_VERSION,
        "classes": names,
        "events": len(truth),
        **figures(mix),
        "auc_by_fold": [dict(zip(names, aucs, strict=True)) for aucs in by_fold],
        "physics": figures(events.physics[rows]),
        "by_process": {p.name: _of_process(analysis, events, p) for p in simulated},
    }


def _of_process(analysis: Analysis, events: HeldOut, process: PreparedProcess) -> Json:
    """Against the other classes in the training mix, all at the process's parameters."""
    members, index = events.of(process.name), analysis.class_index(process)
    auc = error = None
    if index >= 0:
        rows = (members & events.trainable) | (events.trained & (events.truth != index))
        scores = events.scores[:, index]
        if process.point:
            scores = events.column(score_column(process.settings.class_name, process.point))
        weights = np.where(members, events.physics, events.mix)
        auc, error = metrics.auc_with_error(members[rows], scores[rows], weights[rows])
    return {
        "class": process.settings.class_name,
        "role": process.settings.role,
        "parameters": process.point.as_dict() if process.point else {},
        "events": int(members.sum()),
        "yield": float(events.physics[members].sum()),
        "yield_error": float(np.sqrt(np.square(events.physics[members]).sum())),
        "auc": auc,
        "auc_error": error,
    }


def read_metrics(folder: Path) -> Json:
    results = json.loads((folder / "metrics.json").read_text())
    check_version(folder / "metrics.json", results["format_version"], FORMAT_VERSION)
    return results


def held_out_figures(version: Path) -> dict[str, tuple[float | None, float | None]]:
    results, figures = read_metrics(version / "EvaluateModel"), {}
    for name in results["classes"]:
        # Where no error is stored, the spread of the folds gives one.
        folds = [fold[name] for fold in results["auc_by_fold"] if fold[name] is not None]
        spread = statistics.stdev(folds) / len(folds) ** 0.5 if len(folds) > 1 else None
        figures[f"AUC {name}"] = (
            results["auc"][name],
            results.get("auc_error", {}).get(name, spread),
        )
    for name, error in results["physics"].get("auc_error", {}).items():
        figures[f"AUC {name}, physics weights"] = results["physics"]["auc"][name], error
    return figures
