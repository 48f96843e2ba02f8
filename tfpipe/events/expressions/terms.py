"""Expressions with their names resolved: a graph of operations, and its values on some rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Column, Jagged, expand_ranges
from tfpipe.base.errors import DataError
from tfpipe.events.expressions.values import (
    EventError,
    Function,
    Operation,
    line_up,
    nan_if_absent,
    widen,
)

Amendment: TypeAlias = Callable[[Column], Column]


@dataclass(eq=False)
class Term:
    """A node of the graph: an operation on other terms, or the stored `column`.

    A value with several `uses` is kept. `text` is the expression that an error names.
    """

    operation: Operation | None
    operands: tuple["Term", ...] = ()
    column: str | None = None
    uses: int = 0
    text: str = ""


class Graph:
    """Makes each term once, so that a selection of jets is computed once for all their fields."""

    def __init__(self) -> None:
        self._terms: dict[object, Term] = {}

    def column(self, name: str) -> Term:
        return self._terms.setdefault(name, Term(None, column=name))

    def constant(self, value: float | str) -> Term:
        array = np.asarray(value, object if isinstance(value, str) else None)
        return self._terms.setdefault((repr(value),), Term(lambda: array))

    def apply(self, operation: Operation, *operands: Term) -> Term:
        if operation is not widen:
            operands = tuple(self.apply(widen, term) if term.column else term for term in operands)
        key = (operation, operands)
        if key not in self._terms:
            self._terms[key] = Term(operation, operands)
            for operand in operands:
                operand.uses += 1
        return self._terms[key]


def columns_behind(terms: Iterable[Term]) -> list[str]:
    """The stored columns that these terms read."""
    return [term.column for term in terms_behind(terms) if term.column]


def terms_behind(terms: Iterable[Term]) -> list[Term]:
    """These terms and all that they are computed from, depth first."""
    seen: dict[Term, None] = {}
    pending = list(reversed(list(terms)))
    while pending:
        term = pending.pop()
        if term not in seen:
            seen[term] = None
            pending += reversed(term.operands)
    return list(seen)


class _Unfinished(NamedTuple):
    """An operation that has begun, with the values of its operands so far."""

    term: Term
    operands: list[Any]


class Scope:
    """Some rows of a file, on which terms are computed when first needed."""

    def __init__(self, stored: Callable[[str], Column], rows: Array) -> None:
        self._stored = stored
        self.rows = rows
        self._amendments: Mapping[Term, Amendment] = {}
        self._stand_ins: Mapping[Operation, Operation] = {}
        self._known: dict[Term, Any] = {}

    def value(self, term: Term) -> Column:
        """A column as it is stored, or a result in which what has no value is NaN."""
        value = self.unfilled(term)
        if term.column or isinstance(value, Jagged):
            return value
        return nan_if_absent(value) if value.ndim else np.full(len(self.rows), value)

    def unfilled(self, term: Term) -> Column:
        """A value as an operation gets it: masked where absent, and one number if constant."""
        with np.errstate(all="ignore"):
            return self._computed(term)

    def _computed(self, term: Term) -> Any:
        """Compute a term without recursion, since definitions may be thousands of steps deep."""
        results: list[Any] = []
        unfinished: list[_Unfinished] = []
        self._begin(term, results, unfinished)
        while unfinished:
            current, operands = unfinished[-1]
            try:
                if len(operands) < len(current.operands):
                    self._begin(current.operands[len(operands)], operands, unfinished)
                    continue
                assert current.operation is not None
                operation = self._stand_ins.get(current.operation, current.operation)
                value = self._amended(current, operation(*operands))
            except DataError as error:
                texts = [repr(begun.term.text) for begun in unfinished if begun.term.text]
                problem = error.among(self.rows) if isinstance(error, EventError) else str(error)
                raise DataError(": ".join([*texts, problem])) from None
            if current.uses > 1:
                self._known[current] = value
            unfinished.pop()
            receiver = unfinished[-1].operands if unfinished else results
            receiver.append(value)
        return results[0]

    def _begin(self, term: Term, values: list[Any], unfinished: list[_Unfinished]) -> None:
        """Add the value of a term to `values` if it is at hand, and else start on it."""
        if term.column is not None:
            values.append(self._amended(term, self._stored(term.column)))
        elif term in self._known:
            values.append(self._known[term])
        else:
            unfinished.append(_Unfinished(term, []))

    def _amended(self, term: Term, value: Column) -> Column:
        return self._amendments[term](value) if term in self._amendments else value

    def amending(self, amendments: Mapping[Term, Amendment]) -> "Scope":
        """The same rows, on which the values of some terms change before anything uses them."""
        scope = self.afresh()
        scope._amendments = amendments
        return scope

    def forgiving(self, functions: Iterable[Function]) -> "Scope":
        """The same rows, on which these functions give NaN for what is outside their range."""
        scope = self.afresh()
        scope._stand_ins = {function: function.forgiving for function in functions}
        return scope

    def afresh(self) -> "Scope":
        """The same rows, without keeping what has been computed on them."""
        return Scope(self._stored, self.rows)

    def with_columns(self, further: Mapping[str, Column]) -> "Scope":
        """The same rows, with further columns beside or in place of the stored ones."""

        def stored(name: str) -> Column:
            return further[name] if name in further else self._stored(name)

        return Scope(stored, self.rows)

    def sliced(self, rows: slice) -> "Scope":
        if len(self.rows[rows]) == len(self.rows):
            return self
        return Scope(lambda name: self._stored(name)[rows], self.rows[rows])

    def subset(self, keep: Array) -> "Scope":
        """The rows for which `keep` is true. A column is copied only when it is first read."""
        places = np.flatnonzero(keep)
        if len(places) == len(keep):
            return self
        # For lists with some offsets, the places of the kept items. The fields of a collection
        # share them, so they are found once.
        items: list[tuple[Array, Jagged]] = []

        @cache  # once for all slices
        def stored(name: str) -> Column:
            column = self._stored(name)
            if not isinstance(column, Jagged) or column.nulls is not None:
                return arrays.take(column, places)
            kept = next((kept for offsets, kept in items if line_up(offsets, column.offsets)), None)
            if kept is None:
                lengths = column.lengths[places]
                kept = Jagged.from_lengths(expand_ranges(column.offsets[places], lengths), lengths)
                items.append((column.offsets, kept))
            return Jagged(column.values[np.asarray(kept.values)], kept.offsets)

        return Scope(stored, self.rows[places])
