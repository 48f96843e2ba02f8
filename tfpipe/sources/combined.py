"""Sources made of other sources: many as one, and some of the rows of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Columns, DType
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.arrow import nulls_of
from tfpipe.sources.base import Source, coarsen, group_by_edges, merge_tables, touched_blocks
from tfpipe.sources.located import Piece
from tfpipe.sources.schema import ColumnType
from tfpipe.sources.threads import parallel_map


class ConcatenatedSource(Source):
    """The rows of each part in turn. With `widen`, any of their numbers may be floats."""

    def __init__(self, parts: Sequence[Source], widen: bool = False) -> None:
        # Writers give the columns of an empty part any type, so those have no say.
        self._parts = [part for part in parts if len(part)]
        deciding = self._parts or parts
        schema = common_schema({part.name: part.schema for part in deciding}, widen)
        self._edges = np.cumsum([0, *map(len, self._parts)])
        self.random_access = all(part.random_access for part in self._parts)
        self.in_memory = all(part.in_memory for part in self._parts)
        name = parts[0].name
        if len(parts) > 1:
            name += f" and {len(parts) - 1} more"
        engine = "+".join(dict.fromkeys(part.engine for part in deciding))
        super().__init__(name, int(self._edges[-1]), schema, engine)

    def read(self, start: int, stop: int) -> Columns:
        tables = []
        first, last = touched_blocks(self._edges, start, stop)
        for index in range(first, last + 1):
            part = self._parts[index]
            offset = int(self._edges[index])
            table = part.read(max(start - offset, 0), min(stop - offset, len(part)))
            tables.append(_widened(table, self.schema, part))
        return arrays.join_tables(tables)

    def gather(self, rows: Array) -> Columns:
        def pick(group: tuple[int, Array]) -> Columns:
            index, places = group
            part = self._parts[index]
            table = part.gather(rows[places] - self._edges[index])
            return _widened(table, self.schema, part)

        groups = group_by_edges(rows, self._edges)
        tables = list(map(pick, groups)) if self.in_memory else parallel_map(pick, groups)
        return merge_tables(tables, [places for _, places in groups])

    def locate(self, rows: Array) -> list[Piece]:
        if not self.in_memory or any(part.schema != self.schema for part in self._parts):
            return super().locate(rows)
        pieces = []
        for index, places in group_by_edges(rows, self._edges):
            for piece in self._parts[index].locate(rows[places] - self._edges[index]):
                pieces.append(Piece(places[piece.places], piece.columns))
        return pieces

    @cached_property
    def block_edges(self) -> Array:
        starts = zip(self._parts, self._edges, strict=False)
        return np.concatenate([[0], *(part.block_edges[1:] + start for part, start in starts)])

    def close(self) -> None:
        for part in self._parts:
            part.close()


class FilteredSource(Source):
    """The rows that a rule keeps. Only their number per block is stored, however many there are.

    `keys` has the rows of `source`, but just the columns that `keep` needs for counting.
    """

    def __init__(self, source: Source, keys: Source, keep: Callable[[Columns], Array]) -> None:
        self._source = source
        self._keep = keep
        edges = source.block_edges
        self._edges = np.zeros(len(edges), np.int64)
        for first, last in _runs(edges, 2**20):
            start = int(edges[first])
            kept = np.cumsum(keep(keys.read(start, int(edges[last]))))
            ends = edges[first + 1 : last + 1] - start - 1
            self._edges[first + 1 : last + 1] = self._edges[first] + kept[ends]
        super().__init__(source.name, int(self._edges[-1]), source.schema, source.engine)

    def read(self, start: int, stop: int) -> Columns:
        first, last = touched_blocks(self._edges, start, stop)
        source_edges = self._source.block_edges
        table = self._source.read(int(source_edges[first]), int(source_edges[last + 1]))
        offset = self._edges[first]
        rows = np.flatnonzero(self._keep(table))[start - offset : stop - offset]
        return arrays.take_table(table, rows)

    @cached_property
    def block_edges(self) -> Array:
        return np.unique(self._edges)

    @cached_property
    def row_bytes(self) -> int:
        return self._source.row_bytes


def _runs(edges: Array, rows: int) -> list[tuple[int, int]]:
    """Runs of blocks with about so many rows, as the numbers of the edges at their two ends."""
    cuts = np.searchsorted(edges, coarsen(edges, rows)).tolist()
    return list(pairwise(cuts))


def common_schema(
    schemas: Mapping[str, dict[str, ColumnType]], widen: bool
) -> dict[str, ColumnType]:
    """Return the schema that holds the values of all places, or name two that disagree."""
    first = next(iter(schemas))
    for place, other in schemas.items():
        if odd := sorted(set(other) ^ set(schemas[first])):
            raise DataError(
                f"{place} and {first} differ in their columns: only one has {listing(odd)}. "
                "Name the columns that both have."
            )
    return {
        name: _common_type(name, {place: schema[name] for place, schema in schemas.items()}, widen)
        for name in schemas[first]
    }


def _common_type(name: str, types: Mapping[str, ColumnType], widen: bool) -> ColumnType:
    """The type that holds a column's values in all places. One without values has no say."""
    first = max(types, key=lambda place: (not types[place].is_void, types[place].depth))
    common = types[first]
    for place, found in types.items():
        if found.is_void and found.depth <= common.depth:
            continue
        kinds = {common.dtype.kind, found.dtype.kind}
        are_numbers = kinds <= set("biuf")
        can_promote = are_numbers and (widen or _is_exact(common.dtype, found.dtype))
        if len(kinds) == 1 or can_promote:
            common = replace(common, dtype=np.promote_types(common.dtype, found.dtype))
            found = replace(found, dtype=common.dtype)
        if found != common:
            raise DataError(
                f"Column {name!r} is {types[place]} in {place} but {types[first]} in {first}. "
                "Give it one type and shape."
            )
    has_nulls = any(each.has_nulls or (each.is_void and not each.depth) for each in types.values())
    return replace(common, has_nulls=has_nulls)


def _is_exact(*dtypes: DType) -> bool:
    """Whether a common type holds every number of these. No float holds all 64-bit integers."""
    is_long = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return not is_long or np.result_type(*dtypes).kind != "f"


def _widened(table: Columns, schema: dict[str, ColumnType], part: Source) -> Columns:
    """Convert a part's columns to the common schema."""
    converted: Columns = {}
    for name, type_ in schema.items():
        if part.schema[name].is_void:
            converted[name] = nulls_of(type_, table[name])
        else:
            converted[name] = arrays.cast(table[name], type_.dtype, f"{part.name}: column {name!r}")
    return converted
