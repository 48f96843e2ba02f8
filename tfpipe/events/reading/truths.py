"""The truths of one file: the targets of a regression, or the variables to stay flat in."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError, blaming, listing
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.operations import FUNCTIONS
from tfpipe.events.expressions.terms import Scope, Term, columns_behind, terms_behind
from tfpipe.events.reading.inputs import per_event
from tfpipe.events.reading.normalisation import LARGEST
from tfpipe.events.reading.request import Truth


class TruthTerms:
    """How each truth follows from the columns of a file, unless it may lack it and does."""

    def __init__(self, truths: Sequence[Truth], binder: Binder) -> None:
        self._truths = truths
        self._terms: dict[int, Term] = {}
        for place, truth in enumerate(truths):
            with nullcontext() if truth.is_needed else suppress(DataError), blaming(truth.setting):
                term = binder.named(truth.text)
                if truth.is_needed or all(map(binder.names.holds, columns_behind([term]))):
                    self._terms[place] = term

    @property
    def terms(self) -> list[Term]:
        return list(self._terms.values())

    def refuse_among(self, inputs: Sequence[Term], blank: Columns) -> None:
        """Raise if the model would be shown a target, or all that it is computed from.

        Other items of a list than the target's may be inputs, so a list counts only as a whole.
        """

        def is_number(name: str) -> bool:
            return not isinstance(blank[name], Jagged) and blank[name].ndim == 1

        shown = {*filter(is_number, columns_behind(inputs)), *(term.column for term in inputs)}
        for place, term in self._terms.items():
            truth = self._truths[place]
            behind = columns_behind([term])
            is_given_away = term in inputs or (behind and shown.issuperset(behind))
            if is_given_away and truth.is_needed and not truth.may_be_input:
                raise DataError(
                    f"{truth.setting}: {truth.text!r} is among the inputs, which read "
                    f"{listing(behind)}. The model would only learn to repeat it. Remove that "
                    "input, or keep a pattern from matching it by listing it in data.spectators."
                )

    def matrix(self, scope: Scope) -> Array:
        """Of shape (events, truths), with NaN where an event has none."""
        values = np.full((len(scope.rows), len(self._truths)), np.nan)
        for place, term in self._terms.items():
            truth = self._truths[place]
            column = per_event(
                f"{truth.setting} {truth.text!r}", _without_missing(scope, term, truth).value(term)
            )
            is_known = np.abs(column.astype(np.float64)) < LARGEST
            known = np.where(is_known, column, 0).astype(np.float32)
            is_known &= ~np.isin(known, _declared(truth, truth.text))
            values[is_known, place] = column[is_known]
        return values

    def lacking(self, values: Array, trainable: Array) -> Array:
        """For each event and truth, whether the training needs it and it has no value."""
        needed = np.array([truth.is_needed for truth in self._truths], bool)
        return np.isnan(values) & needed & trainable[:, None]

    def refuse_lacking(self, lacking: Array, rows: Array) -> None:
        for event, place in np.argwhere(lacking)[:1]:
            truth = self._truths[place]
            raise DataError(
                f"{truth.setting}: {truth.text!r} is not finite, or has a `missing` value, in row "
                f"{rows[event]} (counted from 0, below any header). Keep such events out with "
                "data.training_selection, or set data.nonfinite to drop."
            )


def _declared(truth: Truth, name: str) -> Array:
    return np.array([*truth.missing.get("*", ()), *truth.missing.get(name, ())], np.float32)


def _without_missing(scope: Scope, term: Term, truth: Truth) -> Scope:
    """With NaN for each `missing` value that a truth is computed from, as in `gen_pt / pt`.

    An expression with `where` is taken to deal with those itself.
    """
    behind = terms_behind([term])
    if term.column or any(each.operation is FUNCTIONS["where"][1] for each in behind):
        return scope
    blanked: dict[str, Column] = {}
    for each in behind:
        if each.column and (declared := _declared(truth, each.column)).size:
            blanked[each.column] = _blanked(scope.value(each), declared)
    return scope.with_columns(blanked) if blanked else scope


def _blanked(column: Column, declared: Array) -> Column:
    if isinstance(column, Jagged):
        return replace(column, values=_blanked(column.values, declared))
    if column.dtype.kind not in "iuf":
        return column
    is_missing = np.isin(column.astype(np.float32), declared)
    if not is_missing.any():
        return column
    numbers = column.astype(np.float64)
    numbers[is_missing] = np.nan
    return numbers
