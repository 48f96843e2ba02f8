"""What the names in an expression stand for: the columns and definitions of some rows."""

from collections.abc import Callable
from functools import cache

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import blaming
from tfpipe.events.expressions.parsing import Expression, parse


class Scope:
    """Some rows of a file, on which columns and definitions are computed when first needed."""

    def __init__(
        self, stored: Callable[[str], Column], rows: Array, define: dict[str, str]
    ) -> None:
        self._stored, self.rows, self._define = stored, rows, define
        self._known: Columns = {}

    def get(self, name: str) -> Column:
        if name not in self._known:
            self._known[name] = self._defined(name) if name in self._define else self._stored(name)
        return self._known[name]

    def _defined(self, name: str) -> Column:
        return self.evaluate(
            self._define[name], lambda used: self._stored(used) if used == name else self.get(used)
        )

    def evaluate(
        self, expression: str | Expression, look_up: Callable[[str], Column] | None = None
    ) -> Column:
        expression = parse(expression) if isinstance(expression, str) else expression
        with blaming(repr(expression.text)):
            value = expression.evaluate(look_up or self.get)
        constant = not isinstance(value, Jagged) and not value.ndim
        return np.full(len(self.rows), value) if constant else value

    def sliced(self, rows: slice) -> "Scope":
        if len(self.rows[rows]) == len(self.rows):
            return self
        return Scope(lambda name: self._stored(name)[rows], self.rows[rows], self._define)

    def subset(self, keep: Array) -> "Scope":
        places = np.flatnonzero(keep)
        if len(places) == len(keep):
            return self
        stored = cache(lambda name: arrays.take(self._stored(name), places))  # once for all slices
        return Scope(stored, self.rows[places], self._define)
