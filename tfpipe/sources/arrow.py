"""From Arrow arrays to our columns. Parquet, ROOT and CSV all arrive this way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError
from tfpipe.sources.schema import MAX_NESTING, ColumnType


class Leaf(NamedTuple):
    """A column of a file: the top-level field or branch that holds it, and its type."""

    holder: str
    type: ColumnType


def leaves(name: str, array: pa.Array, depth: int = 0) -> Iterator[tuple[str, Column]]:
    """Yield the columns in an array: itself, or each field of its structs as `name.field`."""
    if depth > MAX_NESTING:
        raise DataError(f"Column {name!r} is nested deeper than the limit of {MAX_NESTING}.")
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    type_ = array.type
    types = pa.types
    if isinstance(type_, pa.BaseExtensionType):
        yield from leaves(name, array.storage, depth)
    elif types.is_dictionary(type_):
        yield from leaves(name, array.dictionary_decode(), depth)
    elif types.is_struct(type_):
        for field, child in zip(type_, array.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", child, depth + 1)
    elif types.is_map(type_):
        pair = pa.struct([type_.key_field, type_.item_field])
        yield from leaves(name, array.cast(pa.list_(pair)), depth)
    elif types.is_fixed_size_list(type_):
        yield from _fixed_lists(name, array, depth)
    elif types.is_list(type_) or types.is_large_list(type_):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        for leaf, values in leaves(name, array.flatten(), depth + 1):
            yield leaf, Jagged.from_lengths(values, lengths, _nulls(array))
    else:
        yield name, _values(array)


def table_columns(table: pa.Table) -> Columns:
    """All columns in a table, with the fields of its structs as `leaves` names them."""
    named = zip(table.column_names, table.columns, strict=True)
    return {leaf: column for name, array in named for leaf, column in leaves(name, array)}


def leaf_types(schema: pa.Schema, place: object) -> dict[str, Leaf]:
    """Describe each column that a schema gives. `place` names the file in errors."""
    found = {}
    for field in schema:
        inner = field.type
        while pa.types.is_list(inner) or pa.types.is_large_list(inner):
            inner = inner.value_type
        for name, column in leaves(field.name, pa.nulls(0, field.type)):
            if name in found:
                raise DataError(f"{place} has two columns named {name!r}. Rename one.")
            type_ = replace(ColumnType.of(column), is_void=inner == pa.null())
            found[name] = Leaf(field.name, type_)
    return found


def nulls_of(type_: ColumnType, like: Column) -> Column:
    """A column of this type that lacks values wherever `like`, which has none, does."""
    if isinstance(like, Jagged):
        values = nulls_of(replace(type_, depth=type_.depth - 1), like.values)
        return Jagged(values, like.offsets, like.nulls)
    blank = type_.blank(len(like))
    if isinstance(blank, Jagged):
        return Jagged.from_lengths(blank.values, blank.lengths, np.ones(len(like), bool))
    return masked(blank, np.ones(blank.shape, bool))


def _fixed_lists(name: str, array: pa.Array, depth: int) -> Iterator[tuple[str, Column]]:
    """Yield the columns in lists of one size, which become a further axis where they can."""
    size = array.type.list_size
    nulls = _nulls(array)
    items = array.values.slice(array.offset * size, len(array) * size)
    for leaf, values in leaves(name, items, depth + 1):
        if isinstance(values, Jagged):
            yield leaf, Jagged.from_lengths(values, np.full(len(array), size), nulls)
            continue
        values = values.reshape(len(array), size, *values.shape[1:])
        if nulls is not None:
            mask = np.ma.getmaskarray(values).copy()
            mask[nulls] = True
            values = masked(np.ma.getdata(values), mask)
        yield leaf, values


def _values(array: pa.Array) -> Array:
    """A flat array in NumPy's types, masked where it is null."""
    type_ = array.type
    types = pa.types
    if types.is_null(type_):
        array = array.cast(pa.float64())
    elif types.is_decimal(type_):
        array = array.cast(pa.string())  # a float would lose digits
    elif types.is_time(type_):
        array = array.cast(pa.time64("ns")).view(pa.duration("ns"))
    nulls = _nulls(array)
    if nulls is None:
        return array.to_numpy(zero_copy_only=False)
    # Arrow would turn integers with nulls into floats.
    present = array.drop_null().to_numpy(zero_copy_only=False)
    values = np.empty(len(array), present.dtype)
    values[~nulls] = present
    return masked(values, nulls)


def masked(values: Array, mask: Array) -> Array:
    """Hide the nulls, over a value that is not taken for a zero should the mask be lost."""
    kind = values.dtype.kind
    values = values.copy()
    if kind in "iu":
        limits = np.iinfo(values.dtype)
        values[mask] = limits.min or limits.max  # the least of an unsigned type is zero
    else:
        values[mask] = {"f": np.nan, "M": "NaT", "m": "NaT", "b": False}.get(kind)
    return np.ma.array(values, mask=mask)


def _nulls(array: pa.Array) -> Array | None:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
