"""Rows that have been chosen but not yet copied, so that they can be copied once, to their slot."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column
from tfpipe.sources.schema import ColumnType


@dataclass(eq=False, slots=True)
class Located:
    """Rows of a column, given by where they lie in memory.

    Row `i` starts at the address `origin + rows[i] * stride`. Its items lie `step` bytes apart.
    `owner` keeps that memory alive.
    """

    type: ColumnType
    rows: Array
    origin: int
    stride: int
    step: int
    owner: object

    @classmethod
    def at_addresses(cls, type_: ColumnType, addresses: Array, owner: object) -> Located:
        """Rows that are each in one piece, anywhere in memory."""
        return cls(type_, addresses, 0, 1, type_.dtype.itemsize, owner)

    def __len__(self) -> int:
        return len(self.rows)

    def item(self, index: Array) -> Located:
        """One item of each row `i`, namely `row[index[i]]`. The indices must be in range."""
        shape = self.type.shape[1:]
        item_stride = math.prod(shape) * self.step
        offsets = self.rows * self.stride + index.astype(np.int64) * item_stride
        type_ = ColumnType(self.type.dtype, shape)
        return Located(type_, offsets, self.origin, 1, self.step, self.owner)

    def repeated(self, length: int) -> Located:
        """Each row, which is a single number, `length` times over."""
        return replace(self, type=ColumnType(self.type.dtype, (length,)), step=0)


LazyColumn: TypeAlias = Column | Located
LazyColumns: TypeAlias = dict[str, LazyColumn]


class Piece(NamedTuple):
    """Some of the rows that were asked for, and their rising `places` among them."""

    places: Array | slice
    columns: LazyColumns

    @classmethod
    def whole(cls, columns: Mapping[str, LazyColumn]) -> Piece:
        return cls(slice(None), dict(columns))


def locate(column: Column, rows: Array) -> LazyColumn:
    """Choose rows, which must be in range. Lists, text and nulls are copied at once."""
    if type(column) is not np.ndarray or column.dtype.hasobject:
        return arrays.take(column, rows)
    if column[:1].flags.c_contiguous:
        step = column.itemsize
    elif column.ndim == 2:  # as a data frame's values
        step = column.strides[1]
    else:
        return arrays.take(column, rows)
    type_ = ColumnType(column.dtype, column.shape[1:])
    return Located(type_, rows, column.ctypes.data, column.strides[0], step, column)


def locate_all(table: arrays.Columns, rows: Array) -> LazyColumns:
    """Choose the same rows of every column, as `locate` does."""
    return {name: locate(column, rows) for name, column in table.items()}
