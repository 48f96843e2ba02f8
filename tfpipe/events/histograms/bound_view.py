"""One view of one file, with its names resolved: its events, weights and quantities."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Column, Jagged
from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions import values
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.missing import blanked, declared_for
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.shifts import binder_for
from tfpipe.events.expressions.terms import Scope, Term
from tfpipe.events.histograms.plan import Plan, Quantity
from tfpipe.events.histograms.views import View
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.inputs import per_event, spectator
from tfpipe.events.reading.parameters import Point
from tfpipe.events.reading.request import Request
from tfpipe.events.reading.selector import Selector
from tfpipe.events.settings.effects import members_name
from tfpipe.events.settings.systematics import MAX_MEMBERS
from tfpipe.sources.listing import Listing


class _BoundWeight(NamedTuple):
    """A `Weight` with its expressions resolved. Without a `term`, that of the process is taken."""

    term: Term | None
    factor: Term | None


class BoundView:
    """A view whose expressions are resolved against the columns of one file.

    Its `selector` gives the events, and its methods give their weights and quantities.
    """

    def __init__(
        self,
        plan: Plan,
        view: View,
        request: Request,
        functions: Mapping[str, values.Function],
        table: Listing,
    ) -> None:
        self.view = view
        self._plan = plan
        define = plan.settings.data.define | view.process.define
        define = {"nominal_weight": request.weight or "1"} | define
        missing = plan.settings.data.missing
        names = Names(table.columns, table.holds, define, functions=functions)
        self._binder = binder_for(names, view.shifts, missing)
        self.selector = Selector(request, self._binder)
        self._weight_binder = self._binder
        if plan.has_scores and plan.outputs.weight_columns:
            with_weights = names._replace(outputs=plan.outputs.weight_columns)
            self._weight_binder = binder_for(with_weights, view.shifts, missing)
        self._weights = {
            name: [_BoundWeight(self._term(each.text), self._term(each.factor)) for each in weights]
            for name, weights in view.weights.items()
        }
        # How many weights a list has had so far, by its variation and term.
        self._members: dict[tuple[str, Term], int] = {}
        # Only these know the outputs of the model, which its own inputs must not read.
        self._by_point: dict[Point | None, Binder] = {}
        self._quantities: dict[Quantity, Term] = {}
        self._bind_quantities(names)

    def _bind_quantities(self, names: Names) -> None:
        plan = self._plan
        view = self.view
        missing = plan.settings.data.missing
        for quantity, setting in plan.quantities.items():
            if quantity.point not in self._by_point:
                with_outputs = names._replace(outputs=plan.outputs.columns(quantity.point))
                self._by_point[quantity.point] = binder_for(with_outputs, view.shifts, missing)
            is_left_out = view.regions is not None and quantity.selects not in (None, *view.regions)
            text = "false" if is_left_out else quantity.text
            with blaming(setting):
                self._quantities[quantity] = self._by_point[quantity.point].term(text)

    def _term(self, text: str | None) -> Term | None:
        return self._weight_binder.term(text) if text else None

    @property
    def terms(self) -> list[Term]:
        """All that is computed: for the selector, the weights and the quantities."""
        of_weights: list[Term] = []
        for weights in self._weights.values():
            for weight in weights:
                of_weights += (term for term in (weight.term, weight.factor) if term)
        return [*self.selector.terms, *of_weights, *self._quantities.values()]

    @property
    def _binders(self) -> list[Binder]:
        return [self._binder, self._weight_binder, *self._by_point.values()]

    @property
    def shifts_read(self) -> set[str]:
        return {name for binder in self._binders for name in binder.shifts_read}

    @property
    def definitions_read(self) -> set[str]:
        return {name for binder in self._binders for name in binder.definitions_read}

    def columns(self, scope: Scope, outputs: Mapping[str, Array]) -> dict[str, Array]:
        """The value of each quantity. Only a split may be text."""
        plan = self._plan
        scope = scope.with_columns(outputs)
        splits = {region.split for region in plan.regions}
        own = (variable for region in plan.regions for variable in region.own.values())
        variables = {variable.quantity for variable in (*plan.variables, *own)}
        found = {}
        for quantity, term in self._quantities.items():
            with blaming(plan.quantities[quantity]):
                column = scope.value(term)
                if quantity in splits and quantity not in variables:
                    found[quantity.column] = spectator(quantity.text, column, "split")
                elif quantity in variables:
                    found[quantity.column] = self._without_missing(quantity.text, column)
                else:
                    found[quantity.column] = per_event(repr(quantity.text), column)
        return found

    def _without_missing(self, text: str, column: Column) -> Array:
        declared = declared_for(text.strip("`"), self._plan.settings.data.missing)
        return np.asarray(blanked(per_event(repr(text), column), declared))

    def weights(
        self, scope: Scope, events: Events, outputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        """The weights of each variation, of shape (events, members)."""
        if self._weight_binder is not self._binder:
            scope = scope.with_columns(outputs)
        found = {}
        for name, weights in self._weights.items():
            members = []
            for term, factor in weights:
                weight = self._matrix(name, term, scope) if term else events.weight[:, None]
                members.append(weight * self._matrix(name, factor, scope) if factor else weight)
            found[name] = _checked(name, members, events.rows)
        return found

    def _matrix(self, name: str, term: Term, scope: Scope) -> Array:
        """The values of one term of the variation `name`, of shape (events, members)."""
        column = values.as_lists(scope.value(term))
        if not isinstance(column, Jagged):
            return per_event(f"the weight of {name}", column)[:, None].astype(np.float64)
        if not name.startswith(members_name("")):
            raise DataError(
                f"the weight of {name} is a list per event. Take one item, as in [0], or use "
                "`envelope` or `rms`."
            )
        lists = values.widen(column)
        assert isinstance(lists, Jagged)
        lengths = lists.lengths
        if not len(lengths):
            return np.empty((0, 1))
        count = self._members.setdefault((name, term), int(lengths[0]))
        odd = np.flatnonzero((lengths != count) | (lengths == 0))
        if odd.size:
            which = f"which is {count} before" if count else "and at least one"
            raise DataError(
                f"{name} are {lengths[odd[0]]} in row {scope.rows[odd[0]]}, but every event needs "
                f"the same number, {which}."
            )
        return values.nan_if_absent(values.items(lists)).reshape(-1, count).astype(np.float64)


def _checked(name: str, members: Sequence[Array], rows: Array) -> Array:
    """Put the members of a variation side by side. Raises if too many, or not finite."""
    weights = np.hstack(members)
    if weights.shape[1] > MAX_MEMBERS:
        raise DataError(f"{name} are {weights.shape[1]}, above the limit of {MAX_MEMBERS}.")
    if not np.isfinite(weights).all():
        event, member = np.argwhere(~np.isfinite(weights))[0]
        raise DataError(
            f"the weight of {name} is {weights[event, member]} in row {rows[event]} (counted from "
            "0, below any header). Correct it, as with where(...), or cut that event."
        )
    return weights
