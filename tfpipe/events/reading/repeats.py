"""Finding events that repeat others: by their id, or by a hash of their values."""

from collections.abc import Iterable, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.folds import combined_id
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.order.hashing import random_bits

_SAMPLE_VALUES = 2**20
_MOST_SAMPLED = 4096


def hash_rows(features: Array) -> Array:
    hashes = np.zeros(len(features), np.uint64)
    for words in features.view(np.uint32).T:
        hashes = random_bits(hashes, words)
    return hashes


class RowHashes:
    """Collects a hash of each event's inputs and numeric spectators.

    The last `parameters` inputs are left out.
    """

    def __init__(self, parameters: int) -> None:
        self._parameters = parameters
        self._pieces = [np.empty(0, np.uint64)]
        self._sample: list[Array] = []

    def add(self, events: Events) -> Array:
        """Return the hashes of these events."""
        features = events.features[:, : events.features.shape[1] - self._parameters]
        numbers = [
            values.astype(np.float64)
            for values in events.spectators.values()
            if values.dtype != object
        ]
        hashes = hash_rows(features)
        for values in numbers:
            hashes = random_bits(hashes, values.view(np.uint64))
        self._pieces.append(hashes)
        most = min(_MOST_SAMPLED, _SAMPLE_VALUES // max(1, features.shape[1]))
        room = most - sum(map(len, self._sample))
        if room > 0:
            self._sample.append(np.column_stack([each[:room] for each in (features, *numbers)]))
        return hashes

    @property
    def values(self) -> Array:
        self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0]

    def chance(self) -> float:
        """About how likely two different events are to agree in every value."""
        if not self._sample:
            return 1.0
        rows = np.unique(np.concatenate(self._sample), axis=0)
        if len(rows) <= 1:
            return 1.0
        chance = 1.0
        for column in rows.T:
            counts = np.unique(column, return_counts=True)[1]
            pairs = (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
            is_whole = (column == np.round(column)).all()
            least_chance = 1 / len(counts) if is_whole else 2.0**-22
            chance *= max(pairs, least_chance)
        return chance


class EventKeys:
    """What tells the events of a process apart: their ids, and their values."""

    def __init__(self, data: DataSettings, process: ProcessSettings) -> None:
        self.process = process
        self.rows = RowHashes(len(data.parameters))
        self.spectator_sets: set[tuple[str, ...]] = set()
        self._id_columns = data.id_columns
        self._parameters = len(data.parameters)
        self._ids = [np.empty(0, np.int64)]
        self._inputs = [np.empty(0, np.uint64)]

    def add(self, events: Events) -> None:
        self.rows.add(events)
        self.spectator_sets.add(tuple(events.spectators))
        if len(self._id_columns) > 1:
            self._ids.append(combined_id([events.spectators[name] for name in self._id_columns]))
        elif self._id_columns:
            self._ids.append(events.event_id.astype(np.int64))
        if self._id_columns and self.process.role == "data":
            width = events.features.shape[1] - self._parameters
            self._inputs.append(hash_rows(events.features[:, :width]))

    @property
    def ids(self) -> Array:
        return np.concatenate(self._ids)

    @property
    def input_hashes(self) -> Array:
        """A hash of each event's inputs, which only collision data with ids have."""
        return np.concatenate(self._inputs)

    def repeats_by_chance(self) -> float:
        return self.rows.chance() * len(self.rows.values) ** 2 / 2


def repeats_to_drop(data: DataSettings, collisions: Sequence[EventKeys]) -> dict[str, Array]:
    """Mark the events that are among the data already, for each process with `drop_repeats`.

    An event that two triggers took is in two files, and these may belong to two processes.
    """
    if not any(keys.process.drop_repeats for keys in collisions):
        return {}
    ordered = sorted(collisions, key=lambda keys: keys.process.drop_repeats)
    sizes = [len(keys.rows.values) for keys in ordered]
    may_drop = np.repeat([keys.process.drop_repeats for keys in ordered], sizes)
    if data.id_columns:
        repeated = _repeated_ids(ordered, may_drop, data)
    else:
        repeated = _repeated_rows(ordered, may_drop)
    pieces = zip(ordered, np.split(repeated, np.cumsum(sizes)[:-1]), strict=True)
    return {keys.process.name: piece for keys, piece in pieces if keys.process.drop_repeats}


def _repeated_ids(collisions: Sequence[EventKeys], may_drop: Array, data: DataSettings) -> Array:
    """Which events to drop for their id. Raises if one has other inputs than its original."""
    ids = np.concatenate([keys.ids for keys in collisions])
    inputs = np.concatenate([keys.input_hashes for keys in collisions])
    _, firsts, groups = np.unique(ids, return_index=True, return_inverse=True)
    originals = firsts[groups]
    repeated = may_drop & (originals != np.arange(len(ids)))
    different = np.flatnonzero(repeated & (inputs != inputs[originals]))
    if different.size:
        example = f", such as {ids[different[0]]}," if len(data.id_columns) == 1 else ""
        raise DataError(
            f"{_names(collisions)}: {len(different):,} events have the id of an earlier one"
            f"{example} but other inputs, so drop_repeats would drop different events. Make "
            f"data.event_id ({listing(data.id_columns)}) unique, as by adding the run."
        )
    return repeated


def _repeated_rows(collisions: Sequence[EventKeys], may_drop: Array) -> Array:
    """Which events to drop for their values. Raises if those cannot tell events apart."""
    spectator_sets = {names for keys in collisions for names in keys.spectator_sets}
    if len(spectator_sets) > 1:
        raise DataError(
            f"{_names(collisions)}: the files differ in the spectators that they hold, so "
            "drop_repeats cannot compare their events. Set data.event_id."
        )
    rows = np.concatenate([keys.rows.values for keys in collisions])
    repeated = may_drop & is_repeat(rows)
    chance = min(keys.rows.chance() for keys in collisions)
    if repeated.any() and chance * len(rows) ** 2 / 2 > 0.1:
        raise DataError(
            f"{_names(collisions)}: drop_repeats could drop different events that agree by "
            "chance. Set data.event_id, or add spectators that tell them apart."
        )
    return repeated


def _names(collisions: Sequence[EventKeys]) -> str:
    return f"Process {listing(repr(keys.process.name) for keys in collisions)}"


def is_repeat(keys: Array) -> Array:
    """Whether an earlier key is the same."""
    repeated = np.ones(len(keys), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def shared_rows(hashes: Iterable[Array]) -> dict[tuple[int, int], int]:
    """Count the values that two of these sets share, for each pair that has any."""
    sets = [np.unique(values) for values in hashes]
    values = np.concatenate(sets)
    owners = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    order = np.argsort(values, kind="stable")
    equal = np.flatnonzero(np.diff(values[order]) == 0)
    pairs = np.column_stack([owners[order[equal]], owners[order[equal + 1]]])
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    return dict(zip(map(tuple, found.tolist()), counts.tolist(), strict=True))
