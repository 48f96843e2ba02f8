"""The held-out figures of a reweighting."""

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.reweighting.objective import Reweighting
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.events.results.figures import Figures, Headline, process_yield
from tfpipe.events.results.held_out import HeldOut
from tfpipe.reporting import metrics

# A weight within this factor of `max_weight` counts as bounded, since it gets there smoothly.
_NEAR_THE_BOUND = 0.8
_LABELS = {"from": "from, before", "reweighted": "from, after", "to": "to"}


def objective_of(analysis: Analysis) -> Reweighting:
    assert isinstance(analysis.objective, Reweighting)
    return analysis.objective


def measure(analysis: Analysis, events: HeldOut) -> Json:
    """The content of `metrics.json`.

    All but `by_process` count only the processes and the selection that were trained on.
    """
    objective = objective_of(analysis)
    signs = np.array([objective.sign_of(process.settings) for process in analysis.processes])
    rows = events.trained
    before = (signs[events.process] * events.physics)[rows]
    is_to = events.truth[rows] == 1
    learnt = events.scores[rows, 0].astype(np.float64)
    after = np.where(is_to, before, before * learnt)
    sides = {"from": before[~is_to], "reweighted": after[~is_to], "to": before[is_to]}
    growth = 1.0
    if objective.settings.normalise == "to" and sides["from"].sum():
        growth = sides["to"].sum() / sides["from"].sum()
    is_bounded = learnt >= _NEAR_THE_BOUND * growth * objective.settings.max_weight
    auc_before, error_before = metrics.auc_with_error(is_to, learnt, before)
    auc_after, error_after = metrics.auc_with_error(is_to, learnt, after)
    simulated = [process for process in analysis.processes if process.settings.role != "data"]
    return {
        "events": len(before),
        **{name: _of_sample(weights) for name, weights in sides.items()},
        "lowest_weight": float(learnt.min()),
        "highest_weight": float(learnt.max()),
        "bounded_share_of_to": float(before[is_to & is_bounded].sum() / (sides["to"].sum() or 1)),
        "auc": {"before": auc_before, "after": auc_after},
        "auc_error": {"before": error_before, "after": error_after},
        "by_process": {process.name: _of_process(events, process) for process in simulated},
    }


def _of_process(events: HeldOut, process: PreparedProcess) -> Json:
    members = events.of(process.name)
    reweighted = float(events.physics[members] @ events.scores[members, 0])
    return process_yield(events, process) | {"reweighted_yield": reweighted}


def _of_sample(weights: Array) -> Json:
    return {
        "events": len(weights),
        "yield": float(weights.sum()),
        "yield_error": float(np.linalg.norm(weights)),
        "effective_events": metrics.effective_events(weights),
    }


def tables(results: Json) -> list[Summary]:
    rows = [
        {
            "sample": label,
            "events": results[name]["events"],
            "yield": with_error(results[name]["yield"], results[name]["yield_error"]),
            "effective events": results[name]["effective_events"],
        }
        for name, label in _LABELS.items()
    ]
    return [Summary("Held-out events, in physics weights", rows)]


def _headline(results: Json) -> Headline:
    return {
        "effective events": (results["reweighted"]["effective_events"], None),
        "AUC of the weight, after": (results["auc"]["after"], results["auc_error"]["after"]),
    }


FIGURES = Figures(measure, tables, _headline)
