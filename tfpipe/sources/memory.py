"""Arrays in memory as a source."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, ColumnLike, Columns, Jagged
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.arrow import leaves
from tfpipe.sources.base import Source
from tfpipe.sources.located import Piece, locate_all
from tfpipe.sources.schema import ColumnType


class ArraySource(Source):
    """Reads the caller's arrays in place; they must not change while it is in use."""

    random_access = True
    in_memory = True

    def __init__(self, columns: Mapping[str, ColumnLike], name: str = "the arrays") -> None:
        self._columns = {
            key: as_column(values, f"{name}, column {key!r}") for key, values in columns.items()
        }
        lengths = {key: len(column) for key, column in self._columns.items()}
        if not lengths:
            raise DataError(f"{name}: there are no columns.")
        if len(set(lengths.values())) > 1:
            found = listing(f"{key} has {length}" for key, length in lengths.items())
            raise DataError(f"{name}: all columns must have the same number of rows, but {found}.")
        schema = {key: ColumnType.of(column) for key, column in self._columns.items()}
        super().__init__(name, max(lengths.values()), schema, "numpy")

    def read(self, start: int, stop: int) -> Columns:
        return {name: column[start:stop] for name, column in self._columns.items()}

    def gather(self, rows: Array) -> Columns:
        return arrays.take_table(self._columns, rows)

    def locate(self, rows: Array) -> list[Piece]:
        return [Piece.whole(locate_all(self._columns, rows))]


def as_column(values: Any, what: str) -> Column:
    """View an array, tensor, DLPack object or list as a column, copying only where it must."""
    if isinstance(values, Jagged):
        return values
    if hasattr(values, "row_splits"):  # a tf.RaggedTensor
        return Jagged(as_column(values.values, what), np.asarray(values.row_splits))
    # NumPy would turn the integers of pandas or Arrow into floats wherever one is null.
    extension = getattr(values, "array", None)
    if hasattr(extension, "__arrow_array__"):
        values = pa.array(extension)
    awkward = sys.modules.get("awkward")  # an extra, which whoever passes its array has imported
    if awkward and isinstance(values, awkward.Array):
        values = awkward.to_arrow(values, extensionarray=False)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values, what)
    array = _as_array(values, what)
    if array.ndim == 0:
        raise DataError(f"{what} is the single value {values!r}, but needs one entry per row.")
    if array.dtype.names:
        raise DataError(f"{what} is a structured array. Pass its fields as a dict of arrays.")
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.hasobject:
        return _from_objects(array, what)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _from_arrow(values: pa.Array | pa.ChunkedArray, what: str) -> Column:
    (name, column), *others = leaves("", values)
    if name or others:
        raise DataError(f"{what} holds structs. Pass their fields as a dict of arrays.")
    return column


def _as_array(values: Any, what: str) -> Array:
    if np.ma.isMaskedArray(values):
        return values
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    try:
        return np.asarray(values)
    except ValueError:  # rows of different lengths
        return np.fromiter(values, object)
    except (TypeError, RuntimeError) as error:
        raise DataError(f"{what} cannot be read as an array: {error}") from error


def _from_objects(array: Array, what: str) -> Column:
    """An array of Python objects as text or as lists. Anything else is refused."""
    types = set(map(type, np.ma.compressed(array)))
    if all(issubclass(type_, str | bytes) for type_ in types):
        return array
    if array.ndim == 1 and all(issubclass(type_, list | tuple | np.ndarray) for type_ in types):
        filled = [as_column(row, what) for row in array if len(row)] or [np.empty(0)]
        return Jagged.from_lengths(arrays.concatenate(filled), [len(row) for row in array])
    raise DataError(
        f"{what} holds Python objects ({listing(sorted(type_.__name__ for type_ in types))}). "
        "Convert it to numbers, to text, or to a masked array where values are missing."
    )
