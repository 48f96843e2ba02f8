"""The held-out figures of a regression."""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.regression.objective import QUANTILES
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.events.results.figures import Figures, Headline, process_yield
from tfpipe.events.results.held_out import HeldOut
from tfpipe.reporting.metrics import weighted_mean, weighted_quantile

_NAMES = ("mae", "mae_error", "rmse", "bias", "resolution", "coverage", "coverage_error")


class Predicted(NamedTuple):
    """One target of some events."""

    truth: Array
    median: Array
    low: Array
    high: Array
    weights: Array

    @classmethod
    def of_target(cls, index: int, truths: Array, outputs: Array, weights: Array) -> "Predicted":
        first = index * len(QUANTILES)
        median, low, high = outputs[:, first : first + len(QUANTILES)].T.astype(np.float64)
        return cls(truths[:, index], median, low, high, weights)

    def where(self, rows: Array) -> "Predicted":
        return Predicted(*(column[rows] for column in self))

    @property
    def is_covered(self) -> Array:
        # An end of an interval may be the very value that many events have, but in float32.
        truth = self.truth.astype(np.float32)
        return (self.low <= truth) & (truth <= self.high)


def bias_and_resolution(residuals: Array, weights: Array) -> tuple[float, float]:
    """The median of the residuals, and half the width of their central 68%."""
    median, low, high = (weighted_quantile(residuals, weights, q) for q in QUANTILES.values())
    return median, (high - low) / 2


def figures(events: Predicted) -> Json:
    """The figures of the events that have a truth; all `None` unless their weight is positive."""
    events = events.where(~np.isnan(events.truth))
    if events.weights.sum() <= 0:
        return dict.fromkeys(_NAMES)
    residuals = events.median - events.truth
    mae, mae_error = weighted_mean(np.abs(residuals), events.weights)
    mean_square, _ = weighted_mean(np.square(residuals), events.weights)
    bias, resolution = bias_and_resolution(residuals, events.weights)
    coverage, coverage_error = weighted_mean(events.is_covered, events.weights)
    return {
        "mae": mae,
        "mae_error": mae_error,
        "rmse": max(0.0, mean_square) ** 0.5,
        "bias": bias,
        "resolution": resolution,
        "coverage": coverage,
        "coverage_error": coverage_error,
    }


def measure(analysis: Analysis, events: HeldOut) -> Json:
    """The content of `metrics.json`.

    All but `by_process` count only the processes and the selection that were trained on.
    """
    names = list(analysis.settings.data.target or {})

    def by_target(rows: Array, weights: Array) -> Json:
        columns = events.truths[rows], events.scores[rows], weights[rows]
        return {name: figures(Predicted.of_target(i, *columns)) for i, name in enumerate(names)}

    def of_process(process: PreparedProcess) -> Json:
        rows = events.of(process.name) & events.trainable
        return process_yield(events, process) | {"targets": by_target(rows, events.physics)}

    folds = (events.trained & (events.fold == k) for k in range(analysis.fold_rule.folds))
    simulated = [process for process in analysis.processes if process.settings.role != "data"]
    return {
        "events": int(events.trained.sum()),
        "targets": by_target(events.trained, events.mix),
        "by_fold": [by_target(rows, events.mix) for rows in folds],
        "physics": by_target(events.trained, events.physics),
        "by_process": {process.name: of_process(process) for process in simulated},
    }


def table_row(found: Json) -> Json:
    return {
        "mean absolute error": with_error(found["mae"], found["mae_error"]),
        "bias": found["bias"],
        "resolution": found["resolution"],
        "coverage": with_error(found["coverage"], found["coverage_error"]),
    }


def tables(results: Json) -> list[Summary]:
    rows = [{"target": name, **table_row(found)} for name, found in results["targets"].items()]
    return [Summary("Held-out predictions", rows)]


def _headline(results: Json) -> Headline:
    return {
        f"{label} {name}": (found[key], found[f"{key}_error"])
        for name, found in results["targets"].items()
        for key, label in (("mae", "MAE"), ("coverage", "coverage"))
    }


FIGURES = Figures(measure, tables, _headline)
