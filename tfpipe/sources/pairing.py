"""Checking that a table and its friend hold the same events in the same order."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.order.hashing import random_bits
from tfpipe.sources.listing import Listing

# A friend may be a whole copy of its table, and a few columns tell as much as all.
_MOST_COMPARED = 8
_BLOCK_ROWS = 2**20
_ENOUGH_VALUES = 100
_IDENTIFYING = re.compile(
    r"(run|event|evt|lumi(nosity)?_?block|lumi_?section)_?(id|number|num|no|nr)?", re.I
)


class _Difference(NamedTuple):
    """The first row where two columns differ, and whether only their order does."""

    row: int
    is_reordered: bool


def check_pairing(
    main: Listing, friend: Listing, has_prefix: bool, id_columns: Collection[str]
) -> None:
    """Raise if a column that both hold shows that their rows do not belong together.

    A column that numbers the events must be equal in both, unless a prefix sets the friend's
    apart. Any other may differ, as a corrected one does, but not hold the same in another order.
    """

    def identifies(name: str) -> bool:
        return name in id_columns or _IDENTIFYING.fullmatch(name) is not None

    shared = [name for name in friend.columns if main.holds(name)]
    for name in sorted(shared, key=identifies, reverse=True)[:_MOST_COMPARED]:
        difference = _compare(main, friend, name)
        if difference is None:
            continue
        row, is_reordered = difference
        if is_reordered or (identifies(name) and not has_prefix):
            cause = "the same values in another order" if is_reordered else "other values"
            raise DataError(
                f"{main.name} and its friend {friend.name} both hold {name!r}, but from row {row} "
                f"on the friend has {cause}. Rows are paired by their place, so write the friend "
                "for the same events in the same order."
            )


def _compare(main: Listing, friend: Listing, name: str) -> _Difference | None:
    """How a column differs between two tables; `None` if it does not, or cannot be compared."""
    try:
        sources = [table.open([name]) for table in (main, friend)]
    except DataError:  # an unused column need not be readable
        return None
    if len(sources[0]) != len(sources[1]):  # which joining them reports
        return None
    first_row = None
    is_telling = False
    checksums = np.zeros(2, np.uint64)  # sums, which no order changes
    for start in range(0, len(sources[0]), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(sources[0]))
        columns = [source.read(start, stop).get(name) for source in sources]
        if any(each is None or isinstance(each, Jagged) or each.ndim > 1 for each in columns):
            return None
        arrays: list[Array] = [np.ma.filled(np.ma.asarray(column), 0) for column in columns]
        hashes = np.stack([_hashed(array) for array in arrays])
        if start == 0:  # two flags that are set equally often are no sign of anything
            is_telling = len(np.unique(hashes[0])) > min(stop // 2, _ENOUGH_VALUES)
        checksums += hashes.sum(axis=1)
        if first_row is None:
            different = np.flatnonzero(hashes[0] != hashes[1])
            if different.size:
                first_row = start + int(different[0])
    if first_row is None:
        return None
    return _Difference(first_row, is_telling and checksums[0] == checksums[1])


def _hashed(values: Array) -> Array:
    """A hash of each value, which is the same for a whole number in any type."""
    if values.dtype.kind in "OSU":
        import pandas as pd  # slow to import, and few tables share a column of text

        words = pd.util.hash_array(values.astype(object))
    elif values.dtype.kind == "f":
        wide = values.astype(np.float64)
        is_whole = (wide == np.round(wide)) & (np.abs(wide) < 2.0**63)
        integers = np.where(is_whole, wide, 0).astype(np.int64)
        words = np.where(is_whole, integers, wide.view(np.int64))
    else:
        words = values.astype(np.int64)
    return random_bits(0, words.view(np.uint64))
