"""`metrics.json` of an evaluation. Its figures are the objective's."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events.objectives.base import Objective
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.samples import PreparedProcess
from tfpipe.events.results.held_out import HeldOut
from tfpipe.recipes.stored import check_version

FORMAT_VERSION = 1

# Each figure with its error, by its name.
Headline: TypeAlias = dict[str, tuple[float | None, float | None]]


class Figures(NamedTuple):
    """How an objective judges its held-out outputs.

    Attributes:
        measure: gives the content of `metrics.json`.
        tables: of that content, for the log.
        headline: of that content, for `tfpipe compare`.
    """

    measure: Callable[[Analysis, HeldOut], Json]
    tables: Callable[[Json], list[Summary]]
    headline: Callable[[Json], Headline]


def figures_of(objective: Objective) -> Figures:
    return objective.module("figures").FIGURES


def held_out_metrics(analysis: Analysis, events: HeldOut) -> Json:
    measured = figures_of(analysis.objective).measure(analysis, events)
    return {"format_version": FORMAT_VERSION, **measured}


def process_yield(events: HeldOut, process: PreparedProcess) -> Json:
    """What each objective says of a process."""
    weights = events.physics[events.of(process.name)]
    return {
        "class": process.settings.class_name,
        "role": process.settings.role,
        "parameters": process.point.as_dict() if process.point else {},
        "events": len(weights),
        "yield": float(weights.sum()),
        "yield_error": float(np.sqrt(np.square(weights).sum())),
    }


def held_out_figures(objective: Objective, version: Path) -> Headline:
    path = version / "EvaluateModel" / "metrics.json"
    results = json.loads(path.read_text())
    check_version(path, results["format_version"], FORMAT_VERSION)
    return figures_of(objective).headline(results)
