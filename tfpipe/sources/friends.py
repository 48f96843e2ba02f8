"""Tables side by side: a file, its friends with further columns, and defaults for the rest."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError
from tfpipe.sources.base import Source
from tfpipe.sources.listing import Listing
from tfpipe.sources.schema import ColumnType


def with_friends(
    main: Listing, friends: Sequence[tuple[Listing, str]], defaults: Mapping[str, float | str]
) -> Listing:
    """One listing of a table, its friends and the defaults. Each friend comes with its prefix."""
    if not friends and not defaults:
        return main
    tables = [(main, ""), *friends]
    names = [prefix + name for table, prefix in tables for name in table.columns]

    def holds(name: str) -> bool:
        return name in defaults or _any_holds(tables, name)

    return Listing(main.name, [*names, *defaults], holds, partial(_open, tables, defaults))


def _holds(table: Listing, prefix: str, name: str) -> bool:
    return name.startswith(prefix) and table.holds(name[len(prefix) :])


def _any_holds(tables: Sequence[tuple[Listing, str]], name: str) -> bool:
    return any(_holds(table, prefix, name) for table, prefix in tables)


def _open(
    tables: Sequence[tuple[Listing, str]], defaults: Mapping[str, float | str], names: Sequence[str]
) -> Source:
    """Open these columns, each from the tables that hold it, or else as its default."""
    lacking = [name for name in names if not _any_holds(tables, name)]
    parts = []
    used = []
    for index, (table, prefix) in enumerate(tables):
        chosen = [name[len(prefix) :] for name in names if _holds(table, prefix, name)]
        if index == 0:  # which then says what it lacks
            chosen += [name for name in lacking if name not in defaults]
        # A table that gives no column is opened too, so that its rows are counted.
        part = table.open(chosen or list(table.columns)[:1])
        parts.append(part)
        if chosen:
            used.append((part, prefix))
    main = parts[0]
    for part in parts:
        if len(part) != len(main):
            raise DataError(
                f"{main.name} has {len(main)} rows, but its friend {part.name} has {len(part)}."
            )
    constants = {
        name: np.asarray(defaults[name], object if isinstance(defaults[name], str) else None)
        for name in lacking
    }
    return JoinedSource(used or [(main, "")], constants)


class JoinedSource(Source):
    """Further columns for the same rows: from other sources, each with a prefix, and constants."""

    def __init__(self, parts: Sequence[tuple[Source, str]], constants: Mapping[str, Array]) -> None:
        self._parts = parts
        self.constants = constants
        main = parts[0][0]
        schema = {name: ColumnType(value.dtype) for name, value in constants.items()}
        for part, prefix in parts:
            schema = {prefix + name: type_ for name, type_ in part.schema.items()} | schema
        super().__init__(main.name, len(main), schema, main.engine)

    def read(self, start: int, stop: int) -> Columns:
        table: Columns = {
            name: np.full(stop - start, value) for name, value in self.constants.items()
        }
        for part, prefix in self._parts:
            for name, column in part.read(start, stop).items():
                known = table.setdefault(prefix + name, column)
                if known is not column and not _are_equal(known, column):
                    raise DataError(
                        f"{self.name} and its friends hold {prefix + name!r} twice, and that of "
                        f"{part.name} differs. Check that they are the same events in the same "
                        "order, or give the friend a `prefix`."
                    )
        return table

    def stored_edges(self) -> Array:
        return min((part.block_edges for part, _ in self._parts), key=len)


def _are_equal(one: Column, other: Column) -> bool:
    if isinstance(one, Jagged) and isinstance(other, Jagged):
        return np.array_equal(one.offsets, other.offsets) and _are_equal(one.values, other.values)
    if isinstance(one, Jagged) or isinstance(other, Jagged):
        return False
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
