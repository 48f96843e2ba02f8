"""How much a cut on a score changes the shape of other variables, as numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import jensenshannon

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.classification.objective import Classification
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.held_out import HeldOut
from tfpipe.reporting.metrics import weighted_mean, weighted_quantile

# The cuts keep these shares of the flat classes.
KEPT = (0.5, 0.1)
# The events are halved this often, into 16 cells.
_HALVINGS = 4
_TOGETHER = "(together)"


class Flat(NamedTuple):
    """Events of the flat classes: their variables and the scores to cut on, by name.

    `peaks` has the central 68% of a variable in the class of a score, by the names of both.
    """

    variables: Mapping[str, Array]
    scores: Mapping[str, Array]
    weights: Array
    peaks: Mapping[tuple[str, str], Array]


def flat_events(
    analysis: Analysis, truth: Array, variables: Array, scores: Array, weights: Array
) -> Flat:
    """Pick the events of the flat classes from events of any class.

    The cuts are on the scores of the other classes, if there are any.
    """
    objective = analysis.objective
    assert isinstance(objective, Classification) and objective.training.decorrelate
    settings = objective.training.decorrelate
    names = [each.name for each in analysis.classes]
    is_flat = np.isin(names, settings.class_)
    rows = is_flat[truth]
    cut_on = np.flatnonzero(is_flat if is_flat.all() else ~is_flat)
    peaks = {}
    for index in np.flatnonzero(~is_flat):
        for variable, values in zip(settings.variables, variables[truth == index].T, strict=True):
            known = values[~np.isnan(values)]
            if known.size:
                peaks[names[index], variable] = np.quantile(known, [0.16, 0.84])
    return Flat(
        variables=dict(zip(settings.variables, variables[rows].T, strict=True)),
        scores={names[index]: scores[rows, index] for index in cut_on},
        weights=weights[rows],
        peaks=peaks,
    )


def held_out_flat_events(analysis: Analysis, events: HeldOut) -> Flat:
    rows = events.trained
    return flat_events(
        analysis, events.truth[rows], events.truths[rows], events.scores[rows], events.physics[rows]
    )


def of_held_out(analysis: Analysis, events: HeldOut) -> list[Json]:
    return measure(held_out_flat_events(analysis, events))


def measure(events: Flat) -> list[Json]:
    """An entry for each score, cut and variable, and for several variables together."""
    if events.weights.sum() <= 0:
        return []
    groups = {name: [values] for name, values in events.variables.items()}
    if len(groups) > 1:
        groups[_TOGETHER] = list(events.variables.values())
    cells = {name: equal_cells(columns) for name, columns in groups.items()}
    entries: list[Json] = []
    for score, values in events.scores.items():
        for kept, passed in cuts(values, events.weights):
            for name, places in cells.items():
                entry: Json = {"score": score, "kept": kept, "variable": name}
                entry |= _unevenness(places, passed, events.weights)
                entry |= _under_the_peak(events, score, name, passed)
                entries.append(entry)
    return entries


def cuts(scores: Array, weights: Array) -> Iterator[tuple[float, Array]]:
    """Each share, with the events that pass the cut that keeps it."""
    for kept in KEPT:
        yield kept, scores >= weighted_quantile(scores, weights, 1 - kept)


def equal_cells(columns: Sequence[Array]) -> Array:
    """Number the cells that halving at the median of one column after another leaves."""
    cells = np.zeros(len(columns[0]), np.int64)
    for halving in range(max(_HALVINGS, len(columns))):
        values = columns[halving % len(columns)]
        is_upper = np.zeros(len(values), bool)
        for cell in np.unique(cells):
            members = cells == cell
            inside = values[members]
            median = np.median(inside)
            is_upper[members] = inside > median if median < inside.max() else inside >= median
        cells = 2 * cells + is_upper
    return np.unique(cells, return_inverse=True)[1]


def _unevenness(cells: Array, passed: Array, weights: Array) -> Json:
    """How much the efficiency of a cut varies over the cells, and how much it would by chance."""
    totals = np.bincount(cells, weights)
    passing = np.bincount(cells, weights * passed)
    efficiency = passing.sum() / totals.sum()
    squares = np.bincount(cells, np.square(weights * (passed - efficiency)))
    filled = totals > 0
    shares = totals[filled] / totals.sum()
    deviations = passing[filled] / totals[filled] - efficiency
    by_chance = (1 - shares) * squares[filled] / np.square(totals[filled])
    shapes = [np.maximum(each, 0) for each in (passing, totals - passing)]
    divergence = None
    if all(shape.any() for shape in shapes):
        divergence = float(np.nan_to_num(jensenshannon(*shapes, base=2)) ** 2)
    return {
        "spread": float(np.sqrt(shares @ np.square(deviations)) / efficiency),
        "spread_by_chance": float(np.sqrt(shares @ np.abs(by_chance)) / efficiency),
        "jsd": divergence,
    }


def _under_the_peak(events: Flat, score: str, variable: str, passed: Array) -> Json:
    """The efficiency under the peak of the score's class, over that of all events.

    It is measured by itself since a narrow peak hardly moves a whole cell.
    """
    ratio = None
    error = None
    if (score, variable) in events.peaks:
        low, high = events.peaks[score, variable]
        rows = (low <= events.variables[variable]) & (events.variables[variable] <= high)
        if events.weights[rows].sum() > 0:
            overall = weighted_mean(passed, events.weights)[0]
            inside, inside_error = weighted_mean(passed[rows], events.weights[rows])
            ratio = inside / overall
            error = inside_error / overall
    return {"under_peak": ratio, "under_peak_error": error}


def largest(entries: Sequence[Json]) -> Json:
    """The entry whose spread lies furthest above chance."""
    return max(entries, key=lambda each: each["spread"] ** 2 - each["spread_by_chance"] ** 2)


def table(entries: Sequence[Json]) -> Summary:
    rows = [
        {
            "score for": each["score"],
            "cut keeps": f"{each['kept']:.0%}",
            "variable": each["variable"],
            "spread of the efficiency": f"{each['spread']:.1%}",
            "by chance": f"{each['spread_by_chance']:.1%}",
            "JSD in bits": each["jsd"],
            "under its peak": with_error(each["under_peak"], each["under_peak_error"]),
        }
        for each in entries
    ]
    return Summary("Held-out sculpting", rows)
