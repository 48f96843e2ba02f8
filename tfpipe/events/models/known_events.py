"""Recognising the events of an earlier version by their inputs, whichever files now hold them."""

from typing import NamedTuple

import numpy as np

from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.repeats import RowHashes, hash_rows

_MOST_FILES = 64
_EVENTS_PER_FILE = 64
# Events count as the same once their matches outnumber those of chance by this much.
_BEYOND_CHANCE = 10


class KnownEvents(NamedTuple):
    """A hash of the inputs of some events, and the fold that has held each out."""

    hashes: list[int]
    folds: list[int]


def known_events(analysis: Analysis) -> KnownEvents:
    """The first events of files that are spread over all that are trained on."""
    readings = [reading for process in analysis.trained for reading in process.readings]
    width = len(analysis.layout.inputs) - len(analysis.settings.data.parameters)
    known = KnownEvents([], [])
    stride = -(-len(readings) // _MOST_FILES)
    for reading in readings[::stride]:
        events = next(iter(reading))
        known.hashes.extend(hash_rows(events.features[:_EVENTS_PER_FILE, :width]).tolist())
        known.folds.extend(events.fold[:_EVENTS_PER_FILE].tolist())
    return known


def file_with_moved_events(known: KnownEvents, analysis: Analysis) -> str | None:
    """The label of a file in which known events have another fold, if there is one."""
    wanted = np.array(known.hashes, np.uint64)
    places: dict[int, str] = {}  # the file that holds each hash
    folds: set[tuple[int, int]] = set()  # each hash with the folds that it has now
    by_chance = 0.0
    for process in analysis.trained:
        rows = RowHashes(len(analysis.settings.data.parameters))
        for reading in process.readings:
            for events in reading:
                hashes = rows.add(events._replace(spectators={}))
                found = np.isin(hashes, wanted)
                places |= dict.fromkeys(hashes[found].tolist(), reading.file.label)
                folds.update(zip(hashes[found].tolist(), events.fold[found].tolist(), strict=True))
        by_chance += rows.chance() * process.events * len(wanted)
    pairs = zip(known.hashes, known.folds, strict=True)
    moved = [hash_ for hash_, fold in pairs if hash_ in places and (hash_, fold) not in folds]
    return places[moved[0]] if len(moved) > _BEYOND_CHANCE * by_chance else None
