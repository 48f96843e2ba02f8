"""A correction of correctionlib as a function of expressions, on whole columns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError, suggest
from tfpipe.events.corrections.correction_file import Description, Evaluator
from tfpipe.events.expressions.values import (
    EventError,
    Value,
    absent_of,
    itemwise,
    with_absent,
)

# How correctionlib refuses a value: for a bin, and for a category.
_REFUSALS = (RuntimeError, IndexError)


class Correction:
    """Gives a number for each event or object, and NaN where one of its arguments is absent.

    Args:
        alias: its name in expressions.
        description: as its file has it.
        forgives: whether a value outside its range gives NaN too, in place of an error.
    """

    def __init__(self, alias: str, description: Description, forgives: bool = False) -> None:
        self._alias = alias
        self._description = description
        self._forgives = forgives
        self._evaluator: Evaluator = description.evaluator(forgives)
        self._inputs = [(each.name, each.type) for each in self._evaluator.inputs]
        self.parameters = [name for name, _ in self._inputs]

    @cached_property
    def forgiving(self) -> "Correction":
        return Correction(self._alias, self._description, forgives=True)

    def __call__(self, *operands: Value) -> Value:
        lengths = [len(each) for each in operands if isinstance(each, Jagged) or each.ndim]
        if not lengths:
            constants = map(np.asarray, operands)
            return self._of_items(np.zeros(1, np.int64), *constants).reshape(())
        events = np.arange(lengths[0])
        return itemwise(self._of_items)(events, *map(_with_blanks, operands))

    def _of_items(self, events: Array, *arguments: Array) -> Array:
        """Evaluate it on flat arrays.

        `events` has the event of each item, and an argument without axes is a constant.
        """
        import pandas as pd

        self._check_types(arguments)
        is_present = np.ones(len(events), bool)
        for argument in arguments:
            is_present &= ~pd.isna(np.ma.getdata(argument)) & ~np.ma.getmaskarray(argument)
        results = np.full(len(events), np.nan)
        for items in _with_equal_texts(arguments, np.flatnonzero(is_present)):
            chosen = self._chosen(arguments, items, events)
            try:
                results[items] = self._evaluator.evaluate(*chosen)
            except _REFUSALS:
                raise self._first_refusal(chosen, events[items]) from None
        return results

    def _check_types(self, arguments: Sequence[Array]) -> None:
        for (name, type_), argument in zip(self._inputs, arguments, strict=True):
            if type_ == "string" and not argument.dtype.hasobject:
                raise DataError(f"{self._alias} takes its {name} as text, so put it in quotes.")
            if type_ != "string" and argument.dtype.hasobject:
                raise DataError(f"{self._alias} takes its {name} as a number, but got text.")

    def _chosen(self, arguments: Sequence[Array], items: Array, events: Array) -> list[Any]:
        """The arguments of some items as correctionlib takes them. Their texts are all the same."""
        chosen: list[Any] = []
        for (name, type_), argument in zip(self._inputs, arguments, strict=True):
            values = np.broadcast_to(np.ma.getdata(argument), len(events))
            if type_ == "string":
                chosen.append(values[items[0]])
                continue
            values = values[items] if len(items) < len(events) else values
            if type_ == "real":
                chosen.append(values.astype(np.float64, copy=False))
                continue
            odd = np.flatnonzero((values != values // 1) | (abs(values) >= 2**31))
            if odd.size:
                problem = f"takes its {name} as a whole number of 32 bits, but got {values[odd[0]]}"
                raise EventError(f"{self._alias} {problem}", events[items[odd[0]]])
            chosen.append(values.astype(np.int32))
        return chosen

    def _first_refusal(self, chosen: Sequence[Any], events: Array) -> EventError:
        """The error for the first refused item.

        correctionlib does not say which that is, so the items are halved until one is left.
        """

        def between(start: int, stop: int) -> list[Any]:
            return [each if isinstance(each, str) else each[start:stop] for each in chosen]

        start = 0
        stop = len(events)
        while stop - start > 1:
            middle = (start + stop) // 2
            if self._refusal(between(start, middle)):
                stop = middle
            else:
                start = middle
        refused = between(start, stop)
        shown = (repr(each) if isinstance(each, str) else f"{each[0]:.7g}" for each in refused)
        named = zip(self.parameters, shown, strict=True)
        values = ", ".join(f"{name} = {value}" for name, value in named)
        reason = f'correctionlib says of {self._description.place}: "{self._refusal(refused)}".'
        problem = f"{self._alias} has no value for {values}"
        return EventError(problem, events[start], f"{reason} {self._advice(refused)}")

    def _advice(self, refused: Sequence[Any]) -> str:
        for name, argument in zip(self.parameters, refused, strict=True):
            known = self._description.texts_of(name)
            if isinstance(argument, str) and known and argument not in known:
                return f"It has no {name} {argument!r}. {suggest(argument, known)}"
        return "Select only what it covers, or clip the argument, as in max(pt, 20)."

    def _refusal(self, arguments: Sequence[Any]) -> str | None:
        """What correctionlib says against these arguments, if anything."""
        try:
            self._evaluator.evaluate(*arguments)
        except _REFUSALS as error:
            return str(error)
        return None


def _with_blanks(operand: Value) -> Value:
    """Turn each absent item of a list into NaN, since it would reach the correction as a 0."""
    if not isinstance(operand, Jagged):
        return operand
    absent = absent_of(operand.values)
    if absent is None:
        return operand
    values = np.where(absent, np.nan, np.asarray(operand.values))
    return Jagged(with_absent(values, absent), operand.offsets)


def _with_equal_texts(arguments: Sequence[Array], items: Array) -> list[Array]:
    """The items in groups, because correctionlib takes one text for a whole column."""
    import pandas as pd

    if not len(items):
        return []
    texts = [np.ma.getdata(each)[items] for each in arguments if each.dtype.hasobject and each.ndim]
    if not texts:
        return [items]
    groups = pd.Series(items).groupby(texts, sort=False).indices
    return [items[places] for places in groups.values()]
