"""The one place where rows are copied into a batch."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Columns
from tfpipe.base.compiled import (
    CACHE_LINE,
    NUMBER,
    TABLE,
    finish_streaming,
    inlined,
    kernel,
    move_bytes,
    number_at,
    prefetch,
    stream_line,
)
from tfpipe.sources.located import LazyColumn, Located, Piece, locate
from tfpipe.sources.schema import ColumnType

# A random row takes some 100 ns to arrive, so this many lines are kept on their way.
_LINES_AHEAD = 96
# Beyond this, the processor notices by itself that a row is being read in sequence.
_PREFETCHED_BYTES = 1024
# A column this large has left the cache by the time it is used, and so may as well bypass it.
_STREAMED_BYTES = 2**21
# Pieces take turns after about this many rows each, so that a batch is written front to back.
_ROWS_PER_TURN = 64


def assemble(
    schema: Mapping[str, ColumnType],
    count: int,
    pieces: Sequence[Piece],
    allocator: Callable[[int], Array] = arrays.allocate_bytes,
) -> Columns:
    """Return a new table of `count` rows, from pieces that cover each place once."""
    places = [_as_numbers(piece.places, count) for piece in pieces]
    columns = {name: [piece.columns[name] for piece in pieces] for name in schema}
    plain = {
        name: np.asarray(type_.blank())
        for name, type_ in schema.items()
        if not type_.varies and not any(map(np.ma.isMaskedArray, columns[name]))
    }
    table: Columns = dict(arrays.allocate_table(count, plain, allocator))
    for name, parts in columns.items():
        if name in plain:
            _fill(np.asarray(table[name]), parts, places)
        else:  # lists, text and nulls
            values = list(map(copied, parts))
            table[name] = values[0] if len(values) == 1 else arrays.merge(values, places)
    return {name: table[name] for name in schema}


def copied(column: LazyColumn) -> Column:
    """The values of a column, for whoever must compute with them."""
    if not isinstance(column, Located):
        return column
    values = arrays.allocate((len(column), *column.type.shape), column.type.dtype)
    _fill(values, [column], [np.arange(len(column))])
    return values


def _as_numbers(places: Array | slice, count: int) -> Array:
    return np.arange(*places.indices(count)) if isinstance(places, slice) else places


def _fill(target: Array, parts: Sequence[LazyColumn], places: Sequence[Array]) -> None:
    """Set `target[places[i]] = parts[i]`. The target is from `arrays.allocate`, and so aligned."""
    items = math.prod(target.shape[1:])
    item_bytes = target.itemsize
    type_ = ColumnType(target.dtype, target.shape[1:])
    descriptions = []
    kept_alive = []
    for part, slots in zip(parts, places, strict=True):
        if not isinstance(part, Located):
            has_no_gaps = slots[-1] - slots[0] < len(slots)
            if has_no_gaps:
                target[slots[0] : slots[-1] + 1] = part
                continue
            part = locate(np.ascontiguousarray(part), np.arange(len(part)))
        # The kernel checks nothing, and would write past the end.
        assert isinstance(part, Located) and (part.type, len(part)) == (type_, len(slots))
        rows = np.ascontiguousarray(part.rows, np.int64)
        slots = np.ascontiguousarray(slots, np.int64)
        kept_alive.append((part, rows, slots))
        is_row_in_one_piece = part.step == item_bytes
        runs = 1 if is_row_in_one_piece else items
        run_bytes = items * item_bytes if is_row_in_one_piece else item_bytes
        # In the order in which `_copy` unpacks them.
        lists = (rows.ctypes.data, slots.ctypes.data, len(rows))
        descriptions.append((*lists, part.origin, part.stride, part.step, runs, run_bytes))
    if descriptions:
        spare = np.empty(CACHE_LINE, np.uint8)
        _copy(np.array(descriptions, np.int64), target.ctypes.data, len(target), spare.ctypes.data)


@inlined
def _fetch_row(source: int, size: int) -> None:
    for offset in range(0, size - 1, CACHE_LINE):
        prefetch(source + offset)
    prefetch(source + size - 1)  # a row rarely starts where a line does


@inlined
def _move_runs(target: int, source: int, step: int, runs: int, size: int) -> None:
    for run in range(runs):
        move_bytes(target + run * size, source + run * step, size)


@inlined
def _move_row(target: int, source: int, step: int, runs: int, size: int) -> None:
    if size == 4:
        _move_runs(target, source, step, runs, 4)
    elif size == 8:
        _move_runs(target, source, step, runs, 8)
    else:
        _move_runs(target, source, step, runs, size)


@inlined
def _stream_row(target: int, source: int, runs: int, size: int, spare_line: int) -> None:
    """Write whole cache lines, of a row that is in one piece or repeats one number."""
    if runs > 1:
        _move_row(spare_line, source, 0, CACHE_LINE // size, size)
    for offset in range(0, runs * size, CACHE_LINE):
        stream_line(target + offset, spare_line if runs > 1 else source + offset)


@kernel(TABLE, NUMBER, NUMBER, NUMBER)
def _copy(descriptions: Array, target: int, target_rows: int, spare_line: int) -> None:
    """Copy the rows of each described part to their slots of the target.

    A row is `runs` runs of `size` bytes, which lie `step` bytes apart in its source.
    """
    done = np.zeros(len(descriptions), np.int64)
    turn = _ROWS_PER_TURN * len(descriptions) if len(descriptions) > 1 else max(target_rows, 1)
    for stop in range(turn, target_rows + turn, turn):
        for part in range(len(descriptions)):
            rows, slots, count, origin, stride, step, runs, size = descriptions[part]
            at = done[part]
            row_bytes = runs * size
            fetched = min(size, _PREFETCHED_BYTES)
            ahead = _LINES_AHEAD // (fetched // CACHE_LINE + 1)
            is_large = target_rows * row_bytes >= _STREAMED_BYTES
            streams = is_large and row_bytes % CACHE_LINE == 0 and (runs == 1 or step == 0)
            while at < count and number_at(slots, at) < stop:
                _fetch_row(origin + number_at(rows, min(at + ahead, count - 1)) * stride, fetched)
                row = target + number_at(slots, at) * row_bytes
                source = origin + number_at(rows, at) * stride
                if streams:
                    _stream_row(row, source, runs, size, spare_line)
                else:
                    _move_row(row, source, step, runs, size)
                at += 1
            done[part] = at
    finish_streaming()
