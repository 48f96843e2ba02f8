"""The names and types of a source's columns."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Column, DType, Jagged
from tfpipe.base.errors import DataError, suggest

MAX_NESTING = 32


@dataclass(frozen=True)
class ColumnType:
    """The type of a column: `depth` levels of lists around values of a `dtype` and `shape`.

    Text has dtype `object`. `has_nulls` is true where nulls are known before the values are read.
    `is_void` says that there is no value at all, so that the type is only a writer's guess.
    """

    dtype: DType
    shape: tuple[int, ...] = ()
    depth: int = 0
    has_nulls: bool = field(default=False, compare=False)
    is_void: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, column: Column) -> "ColumnType":
        depth = 0
        has_nulls = False
        while isinstance(column, Jagged):
            depth = depth + 1
            has_nulls = has_nulls or column.nulls is not None
            column = column.values
        return cls(column.dtype, column.shape[1:], depth, has_nulls or np.ma.is_masked(column))

    @property
    def varies(self) -> bool:
        """Whether rows differ in size."""
        return self.depth > 0 or self.dtype.hasobject

    @property
    def row_bytes(self) -> int:
        """The memory of a row, or where rows vary, of one item."""
        return self.dtype.itemsize * math.prod(self.shape)

    def blank(self, rows: int = 0) -> Column:
        """A column of zeros or of empty lists."""
        column: Column = np.zeros((0 if self.depth else rows, *self.shape), self.dtype)
        for level in reversed(range(self.depth)):
            column = Jagged(column, np.zeros(1 if level else rows + 1, np.int64))
        return column

    def __str__(self) -> str:
        text = "text" if self.dtype.hasobject else self.dtype.name
        if self.shape:
            text += str(list(self.shape))
        return "list<" * self.depth + text + ">" * self.depth


class Entry(NamedTuple):
    """One column of a file, as `tfpipe inspect` shows it."""

    group: str
    name: str
    type: str
    rows: int | None
    compression: str


def select_columns(
    place: object, wanted: Sequence[str] | None, present: Collection[str], any_case: bool = False
) -> dict[str, str]:
    """Map each wanted name to the stored one. The name of a table or struct selects its fields."""
    if wanted is None:
        return {name: name for name in present}
    chosen: dict[str, str] = {}
    for name in wanted:
        if name in present:
            chosen[name] = name
            continue
        fields = [found for found in present if found.startswith((f"{name}/", f"{name}."))]
        alike = [found for found in present if found.casefold() == name.casefold()]
        if fields:
            chosen.update(zip(fields, fields, strict=True))
        elif any_case and len(alike) == 1:
            chosen[name] = alike[0]
        else:
            raise DataError(f"{place} has no column {name!r}. {suggest(name, alike or present)}")
    return chosen
