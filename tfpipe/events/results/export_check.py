"""Whether each export, reloaded, reproduces the held-out scores."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.scoring import BATCH, stored_events

# For a probability. Any other output may differ by more, in units of its size.
TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 1e-4
_SPACED_EVENTS = 4096

# From features and event ids to scores.
Scorer: TypeAlias = Callable[[Array, Array], Array]


class Probes(NamedTuple):
    """Some held-out events, with their scores and the labels of their files.

    `spread` is the standard deviation of each score over all held-out events.
    """

    features: Array
    event_id: Array
    scores: Array
    file: Array
    spread: Array


def choose_probes(analysis: Analysis, scores: Array) -> Probes:
    """Evenly spaced events, and from each block of a file one of each fold and the most extreme.

    `scores` are those of all held-out events.
    """
    stride = -(-len(scores) // _SPACED_EVENTS)
    pieces = []
    done = 0
    for events in stored_events(analysis):
        held_out = np.flatnonzero(events.fold >= 0)
        if not len(held_out):
            continue
        own = scores[done : done + len(held_out)]
        spaced = np.arange(-done % stride, len(own), stride)
        _, of_each_fold = np.unique(events.fold[held_out], return_index=True)
        largest_input = np.abs(events.features[held_out]).argmax() // events.features.shape[1]
        extremes = [largest_input, *own.argmin(axis=0), *own.argmax(axis=0)]
        chosen = np.unique(np.concatenate([spaced, of_each_fold, extremes]))
        rows = held_out[chosen]
        ids = events.event_id[rows].astype(np.int64)
        labels = np.full(len(rows), events.file.label, object)
        pieces.append((events.features[rows], ids, own[chosen], labels))
        done += len(own)
    features, ids, own, labels = map(np.concatenate, zip(*pieces, strict=True))
    return Probes(features, ids, own, labels, scores.std(axis=0, dtype=float))


def verify(analysis: Analysis, probes: Probes, scorers: Mapping[str, Scorer]) -> dict[str, float]:
    """Return the largest deviation of each export, or raise if one is too large."""
    tolerance = TOLERANCE
    sizes = np.ones(())
    if not all(output.class_name for output in analysis.objective.outputs):
        # Near zero, the spread of a column stands in for the size of a value.
        spreads = np.maximum(probes.spread, np.finfo(np.float32).tiny)
        tolerance = RELATIVE_TOLERANCE
        sizes = np.abs(probes.scores) + spreads
    batches = [slice(start, start + BATCH) for start in range(0, len(probes.scores), BATCH)]
    largest = {}
    for name, score in scorers.items():
        found = [score(probes.features[rows], probes.event_id[rows]) for rows in batches]
        deviations = (np.abs(np.concatenate(found) - probes.scores) / sizes).max(axis=1)
        worst = deviations.argmax()  # or the first that is not a number
        if not deviations[worst] <= tolerance:
            raise DataError(
                f"{name} differs from the evaluation by {deviations[worst]:.2g} on "
                f"{probes.file[worst]}, above the {tolerance:g} allowed. Nothing was exported."
            )
        largest[name] = float(deviations[worst])
    return largest
