"""Columns in memory: NumPy arrays and jagged arrays, and the operations that both share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tfpipe.base.errors import DataError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# TensorFlow adopts a NumPy buffer without copying it only at this alignment.
ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Jagged:
    """A column whose rows are lists: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Args:
        values: the items of all rows in order; itself `Jagged` for lists of lists.
        offsets: where each row starts, and then the number of items.
        nulls: marks the rows that hold no list at all; `None` when there are none.

    Example:
        >>> Jagged.from_lengths(np.array([1, 2, 3]), [2, 0, 1]).tolist()
        [[1, 2], [], [3]]
    """

    values: Column
    offsets: Array
    nulls: Array | None = None

    def __post_init__(self) -> None:
        offsets = np.ascontiguousarray(self.offsets, np.int64)
        spans_values = len(offsets) and offsets[0] == 0 and offsets[-1] == len(self.values)
        if not spans_values or (offsets[1:] < offsets[:-1]).any():
            raise DataError(f"Jagged offsets must rise from 0 to the {len(self.values)} values.")
        object.__setattr__(self, "offsets", offsets)

    @classmethod
    def from_lengths(cls, values: Column, lengths: ArrayLike, nulls: Array | None = None) -> Jagged:
        """Build a column from all values in order and the length of each row."""
        offsets = np.zeros(np.size(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        has_nulls = nulls is not None and nulls.any()
        return cls(values, offsets, nulls if has_nulls else None)

    @property
    def lengths(self) -> Array:
        """The number of items in each row."""
        return np.diff(self.offsets)

    @property
    def dtype(self) -> DType:
        """The type of the innermost values."""
        return self.values.dtype

    @property
    def ndim(self) -> int:
        """The number of axes, those of the lists included."""
        return self.values.ndim + 1

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Any) -> Any:
        """Return one row for an integer, and a `Jagged` for a slice, indices or a mask."""
        if isinstance(rows, int | np.integer):
            row = range(len(self))[rows]
            if self.nulls is not None and self.nulls[row]:
                return None
            return self.values[self.offsets[row] : self.offsets[row + 1]]
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        if isinstance(rows, slice) and rows.step in (None, 1) and len(starts):
            values = self.values[starts[0] : starts[-1] + lengths[-1]]
        elif _are_bytes(self.values) and isinstance(rows, np.ndarray) and rows.dtype == np.int64:
            values = _take_bytes(np.asarray(self.values), self.offsets, rows % max(1, len(self)))
        else:
            values = take(self.values, expand_ranges(starts, lengths))
        nulls = None if self.nulls is None else self.nulls[rows]
        return Jagged.from_lengths(values, lengths, nulls)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def tolist(self) -> list[Any]:
        """Return the rows as Python lists, with `None` for nulls."""
        return [None if row is None else row.tolist() for row in self]

    def pad(self, length: int, value: float | str = 0) -> tuple[Array, Array]:
        """Return the first `length` items of each row, filled up with `value`, and their mask."""
        if isinstance(self.values, Jagged):
            raise DataError("Lists of lists cannot be padded; use them ragged.")
        lengths = self.lengths
        mask = np.arange(length) < lengths[:, None]
        kept = self.values
        if len(lengths) and lengths.max() > length:
            kept = kept[expand_ranges(self.offsets[:-1], np.minimum(lengths, length))]
        padded = np.full((len(self), length, *kept.shape[1:]), value, kept.dtype)
        if np.ma.isMaskedArray(kept):
            padded = np.ma.array(padded)
        padded[mask] = kept
        return padded, mask


Column: TypeAlias = Array | Jagged
Columns: TypeAlias = dict[str, Column]
# What users may pass for a column. Tensors, Arrow and DLPack objects are taken as well.
ColumnLike: TypeAlias = ArrayLike | Jagged


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Concatenate `range(start, start + length)` for each pair."""
    ends = np.cumsum(lengths)
    indices = np.repeat(starts - ends + lengths, lengths)
    indices += np.arange(len(indices))
    return indices


def _are_bytes(values: Column) -> bool:
    return type(values) is np.ndarray and values.strides == (1,) and values.itemsize == 1


def _take_bytes(values: Array, offsets: Array, rows: Array) -> Array:
    """Join the lists of bytes at these rows.

    Arrow copies each list with one `memcpy`, where NumPy needs an index for every byte.
    """
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    taken = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).take(rows)
    size = int((offsets[rows + 1] - offsets[rows]).sum())
    return np.frombuffer(taken.buffers()[2], values.dtype, size) if size else values[:0]


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return a new array that TensorFlow can adopt without a copy."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(shape, dtype)
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % ALIGNMENT)


def allocate_bytes(size: int) -> Array:
    return allocate((size,), np.uint8)


def allocate_table(
    rows: int, like: Mapping[str, Array], allocator: Callable[[int], Array] = allocate_bytes
) -> dict[str, Array]:
    """Return arrays with rows like these, in one buffer.

    NumPy asks for huge pages only from 4 MB on. Many narrow columns would each stay below that, and
    pay for it in page faults and misses of the address cache.
    """
    shapes = {name: (rows, *array.shape[1:]) for name, array in like.items()}
    sizes = [math.prod(shapes[name]) * array.itemsize for name, array in like.items()]
    aligned_sizes = [size + -size % ALIGNMENT for size in sizes]
    starts = [0, *accumulate(aligned_sizes)]
    buffer = allocator(starts[-1])
    table: dict[str, Array] = {}
    for (name, array), start in zip(like.items(), starts, strict=False):
        if array.dtype.hasobject:  # Python's objects cannot lie in a buffer of ours
            table[name] = np.ndarray(shapes[name], array.dtype)
        else:
            table[name] = np.ndarray(shapes[name], array.dtype, buffer, start)
    return table


def _is_plain(column: Column) -> TypeGuard[Array]:
    """Whether `np.take` can read a column without first copying all of it."""
    return type(column) is np.ndarray and column.flags.c_contiguous and column.flags.aligned


def take(column: Column, rows: Array) -> Column:
    """Copy rows, which must be in range, out of a column."""
    if not _is_plain(column):
        return column[rows]
    out = allocate((len(rows), *column.shape[1:]), column.dtype)
    return column.take(rows, 0, out, "wrap")  # "raise" would buffer `out`


def take_table(table: Columns, rows: Array) -> Columns:
    """Copy rows, which must be in range, out of every column of a table."""
    plain = {name: column for name, column in table.items() if _is_plain(column)}
    out = allocate_table(len(rows), plain)
    return {
        name: plain[name].take(rows, 0, out[name], "wrap") if name in plain else column[rows]
        for name, column in table.items()
    }


def concatenate(pieces: Sequence[Column]) -> Column:
    """Join columns of one type, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    lists = [piece for piece in pieces if isinstance(piece, Jagged)]
    if lists:
        nulls = [
            np.zeros(len(piece), bool) if piece.nulls is None else piece.nulls for piece in lists
        ]
        return Jagged.from_lengths(
            concatenate([piece.values for piece in lists]),
            np.concatenate([piece.lengths for piece in lists]),
            np.concatenate(nulls),
        )
    arrays: Any = pieces
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, pieces)) else np.concatenate
    return join(arrays)


def join_tables(tables: Sequence[Columns]) -> Columns:
    """Join tables with the same columns, end to end."""
    return {name: concatenate([table[name] for table in tables]) for name in tables[0]}


def merge(pieces: Sequence[Column], places: Sequence[Array]) -> Column:
    """Build a column that holds row `j` of piece `i` at `places[i][j]`."""
    count = sum(map(len, places))
    if any(isinstance(piece, Jagged) or np.ma.isMaskedArray(piece) for piece in pieces):
        origins = np.empty(count, np.int64)
        origins[np.concatenate(places)] = np.arange(count)
        return take(concatenate(pieces), origins)
    arrays: Any = pieces
    out = allocate((count, *arrays[0].shape[1:]), arrays[0].dtype)
    for piece, place in zip(arrays, places, strict=True):
        _as_records(out)[place] = _as_records(np.ascontiguousarray(piece))
    return out


def _as_records(array: Array) -> Array:
    """View each row as one opaque item, which NumPy moves with a single `memcpy`."""
    width = math.prod(array.shape[1:])
    if array.ndim == 1 or array.dtype.hasobject or not width:
        return array
    return array.reshape(len(array), width).view(f"V{width * array.itemsize}")[:, 0]


def cast(column: Column, dtype: DTypeLike, what: str) -> Column:
    """Convert a column to a wider type. Integers that a float cannot hold are an error."""
    if column.dtype == dtype:
        return column
    if isinstance(column, Jagged):
        return Jagged(cast(column.values, dtype, what), column.offsets, column.nulls)
    wide = column.astype(dtype)
    if column.dtype.kind in "iu" and wide.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            changed = np.ma.filled(wide.astype(column.dtype) != column, False)
        if changed.any():
            raise DataError(
                f"{what} mixes integers and floats, and {column[changed][0]} does not fit a "
                f"{wide.dtype}. Store the column with one type everywhere."
            )
    return wide


def byte_size(column: Column) -> int:
    """Estimate the memory that a column holds, its Python strings included."""
    if isinstance(column, Jagged):
        return byte_size(column.values) + column.offsets.nbytes
    if column.dtype.hasobject:
        texts = np.ma.compressed(column)
        return column.nbytes + 50 * len(texts) + sum(map(len, texts))
    return column.nbytes
