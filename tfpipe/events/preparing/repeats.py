"""Finding rows that are exact repeats of others, by a hash of their values."""

from collections.abc import Iterable

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.preparing.extraction import Events
from tfpipe.order.hashing import random_bits

_SAMPLE_VALUES = 2**20
_MOST_SAMPLED = 4096


class RowHashes:
    """Of the inputs and numeric spectators. The last `parameters` inputs are left out."""

    def __init__(self, parameters: int) -> None:
        self._parameters = parameters
        self._pieces, self._sample = [np.empty(0, np.uint64)], list[Array]()

    def add(self, events: Events) -> None:
        features = events.features[:, : events.features.shape[1] - self._parameters]
        numbers = [v.astype(np.float64) for v in events.spectators.values() if v.dtype != object]
        hashes = np.zeros(len(features), np.uint64)
        for words in (*features.view(np.uint32).T, *(v.view(np.uint64) for v in numbers)):
            hashes = random_bits(hashes, words)
        self._pieces.append(hashes)
        room = min(_MOST_SAMPLED, _SAMPLE_VALUES // features.shape[1]) - sum(map(len, self._sample))
        if room > 0:
            self._sample.append(np.column_stack([v[:room] for v in (features, *numbers)]))

    @property
    def values(self) -> Array:
        self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0]

    def chance(self) -> float:
        """About how likely two different events are to agree in every value."""
        rows = np.unique(np.concatenate(self._sample), axis=0) if self._sample else np.empty((0, 1))
        chance = 1.0
        for column in rows.T if len(rows) > 1 else ():
            counts = np.unique(column, return_counts=True)[1]
            pairs = (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
            is_whole = (column == np.round(column)).all()
            chance *= max(pairs, 1 / len(counts) if is_whole else 2.0**-22)
        return chance


def is_repeat(keys: Array) -> Array:
    """Whether an earlier key is the same."""
    repeated = np.ones(len(keys), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def shared_rows(hashes: Iterable[Array]) -> dict[tuple[int, int], int]:
    """For each pair of these sets that has any, the values that they share."""
    sets = [np.unique(values) for values in hashes]
    values, owners = np.concatenate(sets), np.repeat(np.arange(len(sets)), list(map(len, sets)))
    order = np.argsort(values, kind="stable")
    equal = np.flatnonzero(np.diff(values[order]) == 0)
    pairs = np.column_stack([owners[order[equal]], owners[order[equal + 1]]])
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    return dict(zip(map(tuple, found.tolist()), counts.tolist(), strict=True))
