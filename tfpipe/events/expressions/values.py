"""What expressions compute with: a number, text or list per event, in int64 and float64.

A masked item of a list is absent. A masked number of an event is NaN to all but `&`, `|`, `~` and
`[]`, which need to know that it is an integer or a condition.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array, Column, Jagged
from tfpipe.base.errors import DataError

Value: TypeAlias = Column  # a constant is an array without axes
Operation: TypeAlias = Callable[..., Any]


class Function(Protocol):
    """An operation that a config has added, such as a correction."""

    @property
    def parameters(self) -> Sequence[str]: ...

    @property
    def forgiving(self) -> Operation:
        """The same, but with NaN for a value outside its range, in place of an error."""

    def __call__(self, *operands: Value) -> Value: ...


class EventError(DataError):
    """A `problem` with one `event`, by its place in a column. Only a scope knows its row."""

    def __init__(self, problem: str, event: int, remedy: str = "") -> None:
        super().__init__(problem)
        self._event = event
        self._remedy = remedy

    def among(self, rows: Array) -> str:
        """The message, given the rows of the file that the column holds."""
        if not len(rows):  # constants are at fault
            return f"{self}. {self._remedy}".strip()
        row = rows[self._event]
        return f"{self} in row {row} (counted from 0, below any header). {self._remedy}".strip()


def as_lists(column: Column) -> Column:
    """View a column with a fixed number of values per event as lists."""
    if isinstance(column, Jagged) or column.ndim != 2:
        return column
    return Jagged(column.reshape(-1), np.arange(len(column) + 1) * column.shape[1])


def require_numbers(column: Column) -> None:
    if column.dtype.kind not in "biuf":
        found = "text" if column.dtype.hasobject else column.dtype.name
        raise DataError(f"numbers are needed, but it holds {found}")


def widen(column: Column) -> Value:
    """A stored column as an operand. A null list is empty."""
    column = as_lists(column)
    values = column.values if isinstance(column, Jagged) else column
    if isinstance(values, Jagged) or values.ndim > 1:
        raise DataError("a column may hold one number or one list per event, but not nested lists")
    nulls = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    values = np.ma.filled(values, "" if values.dtype.hasobject else 0)
    if values.dtype == np.uint64 and len(values) and values.max() >= 2**63:
        raise DataError(f"{values.max()} is too large for 64-bit signed arithmetic")
    if values.dtype.kind in "iuf":
        values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    values = with_absent(values, nulls)
    return Jagged(values, column.offsets) if isinstance(column, Jagged) else values


def items(lists: Jagged) -> Array:
    """The items of all events as one array."""
    assert not isinstance(lists.values, Jagged), "nested lists have been refused"
    return lists.values


def with_absent(values: Array, absent: Array | None) -> Array:
    return values if absent is None else np.ma.array(values, mask=absent)


def absent_of(values: Column) -> Array | None:
    return np.ma.getmaskarray(values) if isinstance(values, np.ma.MaskedArray) else None


def nan_if_absent(values: Array) -> Array:
    if not isinstance(values, np.ma.MaskedArray) or values.dtype.hasobject:
        return values
    return np.ma.filled(values.astype(np.float64), np.nan)


def truth(values: Array) -> Array:
    """Which values count as true: those that are not zero, not NaN and not absent."""
    require_numbers(values)
    values = np.ma.filled(values, 0)
    return values if values.dtype == bool else (values != 0) & (values == values)


def keeping(lists: Jagged, keep: Array) -> Jagged:
    """The items for which `keep` is true."""
    places = np.flatnonzero(keep)
    return Jagged(lists.values[places], np.searchsorted(places, lists.offsets))


def present_items(lists: Jagged) -> Jagged:
    absent = absent_of(lists.values)
    if absent is None:
        return lists
    return keeping(Jagged(np.ma.getdata(items(lists)), lists.offsets), ~absent)


def line_up(one: Array, other: Array) -> bool:
    """Whether two lists, given by their offsets, have the same length in every event."""
    return one is other or np.array_equal(one, other)


def itemwise(function: Operation, prepare: Callable[[Array], Array] = nan_if_absent) -> Operation:
    """Extend a function to lists; a value of the event applies to each of its items."""

    def apply(*operands: Any) -> Value:
        operands = tuple(each if isinstance(each, Jagged) else prepare(each) for each in operands)
        if not any(isinstance(operand, Jagged) for operand in operands):
            return np.asanyarray(function(*operands))
        if not _all_line_up(operands):  # one may be padded with nulls
            operands = tuple(
                present_items(each) if isinstance(each, Jagged) else each for each in operands
            )
        if not _all_line_up(operands):
            raise DataError("it combines lists of different lengths")
        lists = [operand for operand in operands if isinstance(operand, Jagged)]

        def flat(operand: Any) -> Array:
            if isinstance(operand, Jagged):
                return np.ma.getdata(items(operand))
            return operand.repeat(lists[0].lengths) if operand.ndim else operand

        absences = (absent_of(each.values) for each in lists)
        masks = [mask for mask in absences if mask is not None]
        values = nan_if_absent(function(*map(flat, operands)))
        absent = reduce(np.logical_or, masks) if masks else None
        return Jagged(with_absent(values, absent), lists[0].offsets)

    return apply


def _all_line_up(operands: tuple[Value, ...]) -> bool:
    first, *others = (operand.offsets for operand in operands if isinstance(operand, Jagged))
    return all(line_up(first, other) for other in others)
