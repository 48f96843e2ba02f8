"""Bringing a task's raw rows into the columns of the mixture: the user's map, and padding."""

import inspect
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import ConfigError, DataError, blaming, check_integer
from tfpipe.multitask.cloze import is_cloze, select_answer
from tfpipe.order.hashing import derive_key
from tfpipe.pipeline.gather import assemble
from tfpipe.pipeline.readers import Reader
from tfpipe.sources.base import Source
from tfpipe.sources.located import Piece
from tfpipe.sources.memory import as_column
from tfpipe.sources.schema import ColumnType

Map: TypeAlias = Callable[..., Mapping[str, Any]]

# A map that draws at random gets the rows of a task's stream in blocks of this size, each with its
# own generator. Its draws therefore do not depend on shards, or on where the stream has started.
BLOCK = 64


class Padding(NamedTuple):
    """The length that a column of lists is cut or padded to, and the value that fills it."""

    length: int
    value: Any  # any kind of number

    @classmethod
    def checked(cls, name: str, given: object) -> "Padding":
        """Read an entry of `pad`, which is a length, or a pair of a length and a value."""
        if isinstance(given, tuple | list) and len(given) == 2:
            length, value = given
        else:
            length = given
            value = 0
        if not isinstance(value, int | float | np.number):
            raise ConfigError(f"pad[{name!r}] must be a length or (length, number), got {given!r}.")
        return cls(check_integer(f"pad[{name!r}]", length, 1, 2**24), value)


class TaskRows:
    """The rows of one task after its map, the choice of its cloze answers, and padding.

    Args:
        name: that of the task.
        source: its raw rows.
        function: the user's map, if it has one.
        paddings: by the name of a column after the map.
        key: fixes the map's draws. It is `None` in validation, which is one pass.

    Attributes:
        schema: its columns, as its first rows have them.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        function: Map | None,
        paddings: Mapping[str, Padding],
        key: int | None,
    ) -> None:
        self._place = f"Task {name!r}"
        self._source = source
        self._function = function
        self._paddings = paddings
        self._key = key
        self._draws = function is not None and _takes_a_generator(function)
        self._lock = threading.Lock()  # many tokenizers are not thread-safe
        self._has_cut: set[str] = set()
        self._lacking: dict[str, ColumnType] = {}
        with blaming(self._place):
            first_rows = source.take(np.arange(min(len(source), BLOCK)))
            sample = self._finished(first_rows, block=0)
        self.schema = {name: ColumnType.of(column) for name, column in sample.items()}

    def add_lacking(self, name: str, type_: ColumnType) -> None:
        """Give it a padded column that only other tasks have, with nothing but padding."""
        if name not in self.schema:
            mask = ColumnType(np.dtype(bool), type_.shape[:1])
            self._lacking[name] = type_
            self.schema |= {name: type_, f"{name}_mask": mask}

    def pieces(self, reader: Reader, positions: Array) -> list[Piece]:
        """Return the finished rows at these positions of the task's stream."""
        with blaming(self._place):
            if not self._draws:
                return [Piece.whole(self._checked(self._raw(reader, positions), block=0))]
            # The map gets whole blocks, from which the wanted rows are then taken.
            blocks = np.unique(positions // BLOCK)
            covered = (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()
            if self._key is None:
                covered = covered[covered < len(self._source)]
            raw = self._raw(reader, covered)
            tables = []
            for index, block in enumerate(blocks.tolist()):
                rows = slice(index * BLOCK, (index + 1) * BLOCK)
                tables.append(self._checked({name: raw[name][rows] for name in raw}, block))
        wanted = np.searchsorted(covered, positions)
        return [Piece.whole(arrays.take_table(arrays.join_tables(tables), wanted))]

    def _raw(self, reader: Reader, positions: Array) -> Columns:
        return assemble(self._source.schema, len(positions), reader.pieces(positions))

    def _checked(self, raw: Columns, block: int) -> Columns:
        """Finish the rows, add the columns that the task lacks, and hold them to its `schema`."""
        table = self._finished(raw, block)
        count = len(next(iter(raw.values())))
        for name, type_ in self._lacking.items():
            value = "" if type_.dtype.hasobject else self._paddings[name].value
            table[name] = np.full((count, *type_.shape), value, type_.dtype)
            table[f"{name}_mask"] = np.zeros((count, type_.shape[0]), bool)
        if table.keys() != self.schema.keys():
            raise DataError(f"its map gave {sorted(table)}, but at first {sorted(self.schema)}.")
        return {name: _conformed(name, table[name], type_) for name, type_ in self.schema.items()}

    def _finished(self, raw: Columns, block: int) -> Columns:
        """Apply the map, select the answers of cloze items, and pad."""
        table = self._mapped(self._function, raw, block) if self._function else dict(raw)
        if is_cloze(table):
            table = select_answer(table)
        if "task" in table:
            raise DataError("it has a column 'task', which the task's index would replace.")
        for name in [name for name in self._paddings if name in table]:
            if f"{name}_mask" in table:
                raise ConfigError(f"{self._place}: pad would overwrite its column '{name}_mask'.")
            table[name], table[f"{name}_mask"] = self._padded(name, table[name])
        return table

    def _mapped(self, function: Map, raw: Columns, block: int) -> Columns:
        """Call the user's map, with the generator of this `block` if it draws at random."""
        count = len(next(iter(raw.values())))
        with self._lock:
            if self._draws:
                generator = np.random.default_rng(derive_key(self._key or 0, block))
                result = function(raw, generator)
            else:
                result = function(raw)
        if not isinstance(result, Mapping) or not result:
            raise DataError(f"its map must return a dict of columns, but gave {result!r:.60}.")
        table = {name: as_column(values, f"its map's {name!r}") for name, values in result.items()}
        for name, column in table.items():
            if len(column) != count:
                raise DataError(
                    f"its map gave {len(column)} rows of {name!r} for {count}. It gets many rows "
                    "at once, and must keep each in its place."
                )
        return table

    def _padded(self, name: str, column: Column) -> tuple[Array, Array]:
        """Return the column cut or padded to its length, and the mask of its real entries."""
        if name == "position_id" and not isinstance(column, Jagged) and column.ndim == 3:
            padded, mask = self._padded(name, _as_lists(name, column.swapaxes(1, 2)))
            return padded.swapaxes(1, 2), mask  # a cloze item has its length last
        lists = _as_lists(name, column)
        length, value = self._paddings[name]
        if not len(lists.values) and lists.ndim == 2:  # NumPy takes empty lists for floats
            lists = Jagged(np.empty(0, np.asarray(value).dtype), lists.offsets)
        if lists.lengths.max() > length and name not in self._has_cut:
            self._has_cut.add(name)
            warnings.warn(
                f"{self._place}: pad cuts rows of {name!r} to {length}, such as one of "
                f"{lists.lengths.max()}.",
                stacklevel=1,
            )
        if lists.dtype.hasobject:
            return lists.pad(length, "")
        if np.asarray(value).astype(lists.dtype) != value and lists.dtype.kind != "f":
            raise ConfigError(f"pad[{name!r}]: {value} is no {lists.dtype}, as in {self._place}.")
        return lists.pad(length, value)


def _takes_a_generator(function: Map) -> bool:
    """Whether it needs a second argument, or calls an optional one `rng`."""
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) < 2:
        return False
    second = parameters[1]
    is_positional = second.kind <= second.POSITIONAL_OR_KEYWORD
    return is_positional and (second.default is second.empty or second.name == "rng")


def _as_lists(name: str, column: Column) -> Jagged:
    if isinstance(column, Jagged):
        if ColumnType.of(column).has_nulls:
            raise DataError(f"{name!r} has nulls. Replace them in a map.")
        return column
    if column.ndim < 2:
        raise DataError(f"pad needs a column of lists, but {name!r} has one value in each row.")
    rows, width, *item_shape = column.shape
    return Jagged.from_lengths(column.reshape(rows * width, *item_shape), np.full(rows, width))


def _conformed(name: str, column: Column, first: ColumnType) -> Column:
    """Give a column the type that it had in the `first` rows, if no value is lost by that.

    NumPy takes lists that happen to have one length for a matrix, and empty ones for floats.
    """
    if first.depth == 1 and column.ndim > 1:
        column = _as_lists(name, column)
    found = ColumnType.of(column)
    if (found.depth, found.shape) != (first.depth, first.shape):
        raise DataError(
            f"its map gave {name!r} as {found}, but at first as {first}. If its rows differ in "
            f"length, pass pad={{{name!r}: length}}."
        )
    if found.dtype == first.dtype:
        return column
    values = np.asarray(column.values if isinstance(column, Jagged) else column)
    is_text = first.dtype.hasobject or found.dtype.hasobject
    if is_text or (first.dtype.kind != "f" and (values.astype(first.dtype) != values).any()):
        raise DataError(f"its map gave {name!r} as {found}, but at first as {first}.")
    return arrays.cast(column, first.dtype, name)
