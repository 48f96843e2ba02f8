"""The truths of one file: the targets of a regression, or the variables to stay flat in."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np

from tfpipe.base.arrays import Array, Column, Columns, Jagged
from tfpipe.base.errors import DataError, blaming, listing
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.missing import blanked, declared_for
from tfpipe.events.expressions.operations import FUNCTIONS
from tfpipe.events.expressions.terms import Amendment, Scope, Term, columns_behind, terms_behind
from tfpipe.events.reading.inputs import per_event
from tfpipe.events.reading.normalisation import LARGEST
from tfpipe.events.reading.request import Truth


class TruthTerms:
    """How each truth follows from the columns of a file. One that is not needed may be absent."""

    def __init__(self, truths: Sequence[Truth], binder: Binder) -> None:
        self._truths = truths
        self._terms: dict[int, Term] = {}
        for place, truth in enumerate(truths):
            tolerance = nullcontext() if truth.is_needed else suppress(DataError)
            with tolerance, blaming(truth.setting):
                term = binder.named(truth.text)
                if truth.is_needed or all(map(binder.names.holds, columns_behind([term]))):
                    self._terms[place] = term
        self._defined = binder.defined_terms()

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
        """The truths in the shape (events, truths), with NaN where an event has none."""
        values = np.full((len(scope.rows), len(self._truths)), np.nan)
        for place, term in self._terms.items():
            truth = self._truths[place]
            value = _without_missing(scope, term, truth, self._defined).value(term)
            column = per_event(f"{truth.setting} {truth.text!r}", value)
            is_known = np.abs(column.astype(np.float64)) < LARGEST
            values[is_known, place] = column[is_known]
        return values

    def lacking(self, values: Array, trainable: Array) -> Array:
        """Mark the truths of each event that the training needs, and that have no value."""
        needed = np.array([truth.is_needed for truth in self._truths], bool)
        return np.isnan(values) & needed & trainable[:, None]

    def refuse_lacking(self, lacking: Array, rows: Array) -> None:
        if not lacking.any():
            return
        event, place = np.argwhere(lacking)[0]
        truth = self._truths[place]
        raise DataError(
            f"{truth.setting}: {truth.text!r} is not finite, or has a `missing` value, in row "
            f"{rows[event]} (counted from 0, below any header). Keep such events out with "
            "data.training_selection, or set data.nonfinite to drop."
        )


def _without_missing(scope: Scope, term: Term, truth: Truth, defined: Mapping[str, Term]) -> Scope:
    """A scope with NaN for each `missing` value that a truth is computed from.

    One example is `pt` in `gen_pt / pt`. The condition of a `where` sees them as they are, so that
    it can deal with them.
    """
    behind = terms_behind([term])
    named = [(each.column, each) for each in behind if each.column]
    named += [(name, each) for name, each in defined.items() if each in behind]
    declared: dict[Term, list[float]] = defaultdict(list)
    for name, each in [*named, (truth.text, term)]:
        declared[each] += declared_for(name, truth.missing)
    amendments: dict[Term, Amendment] = {
        each: partial(blanked, declared=values) for each, values in declared.items() if values
    }
    if not amendments:
        return scope
    for each in behind:
        if each.operation is FUNCTIONS["where"].operation:
            amendments[each.operands[0]] = partial(_replaced, scope.unfilled(each.operands[0]))
    return scope.amending(amendments)


def _replaced(new: Column, _: Column) -> Column:
    return new
