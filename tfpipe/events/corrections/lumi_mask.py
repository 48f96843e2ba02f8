"""Which luminosity blocks of which runs are good, by the golden JSON files of CMS."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.events.expressions.values import EventError, Value, require_numbers
from tfpipe.sources.locations import Location
from tfpipe.sources.text import read_json

# Runs and blocks are below this, so that a pair of them fits into one number.
_LIMIT = 2**32


class LumiMask:
    """A function of expressions: whether any of the files lists a block of a run."""

    parameters = ("run", "luminosityBlock")

    def __init__(self, paths: Iterable[Location]) -> None:
        ranges = np.array([each for path in paths for each in _ranges(path)], np.uint64)
        runs, firsts, lasts = ranges.T
        self._firsts = np.sort(_joined(runs, firsts))
        self._lasts = np.sort(_joined(runs, lasts))

    @property
    def forgiving(self) -> "LumiMask":
        return self

    def __call__(self, *operands: Value) -> Array:
        blocks = _joined(*map(_checked, self.parameters, operands))
        begun = np.searchsorted(self._firsts, blocks, "right")
        ended = np.searchsorted(self._lasts, blocks, "left")
        return np.asarray(begun > ended)


def _joined(runs: Array, blocks: Array) -> Array:
    return runs.astype(np.uint64) * np.uint64(_LIMIT) + blocks.astype(np.uint64)


def _checked(name: str, column: Value) -> Array:
    require_numbers(column)
    if not isinstance(column, np.ndarray):
        raise DataError(f"{name} is a list per event")
    values = np.ma.filled(column.astype(np.float64), np.nan)
    is_valid = (values >= 0) & (values < _LIMIT) & (values == np.round(values))
    wrong = np.flatnonzero(~is_valid)
    if wrong.size:
        problem = f"{name} is {values.flat[wrong[0]]:g}"
        raise EventError(problem, wrong[0], "It must be a whole number from 0 to 2**32 - 1.")
    return values


def _ranges(path: Location) -> Iterator[tuple[int, int, int]]:
    """The good ranges in a file, each as its run, and its first and last block."""
    form = 'A golden JSON reads like {"315257": [[1, 88], [91, 92]]}.'
    # As pairs, since a run that is listed twice has the blocks of both.
    runs = read_json(path, objects_as=tuple)
    if not isinstance(runs, tuple) or not any(ranges for _, ranges in runs):
        raise ConfigError(f"lumi_mask: {path} lists no runs. {form}")
    for run, ranges in runs:
        is_run = run.isdecimal() and int(run) < _LIMIT
        if not (is_run and isinstance(ranges, list) and all(map(_is_range, ranges))):
            raise ConfigError(f"lumi_mask: {path} has {run!r:.40}: {ranges!r:.80}. {form}")
        yield from ((int(run), first, last) for first, last in ranges)


def _is_range(ends: object) -> bool:
    if not isinstance(ends, list) or list(map(type, ends)) != [int, int]:
        return False
    return 0 <= ends[0] <= ends[1] < _LIMIT
