"""From a block of a file's columns to selected events: inputs, a weight and an id for each."""

from collections import Counter
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError, suggest
from tfpipe.events.expressions.binding import Binder, naming_the_depth_limit
from tfpipe.events.expressions.parsing import is_pattern, parse
from tfpipe.events.expressions.terms import Scope, Term, columns_behind
from tfpipe.events.expressions.values import truth
from tfpipe.events.reading.events import Events, Tally
from tfpipe.events.reading.folds import combined_id
from tfpipe.events.reading.inputs import InputTerms, event_ids, per_event, spectator
from tfpipe.events.reading.request import Request, expand_patterns
from tfpipe.events.reading.truths import TruthTerms
from tfpipe.events.settings.data import MAX_INPUTS
from tfpipe.sources.paths import natural_key


class Selector:
    """Carries out a request on blocks of one table, which the caller reads, and keeps a tally."""

    def __init__(self, request: Request, binder: Binder) -> None:
        self._request = request
        self._functions = list(binder.names.functions.values())
        with naming_the_depth_limit():
            self._matches = self._bind(binder)

    def _bind(self, binder: Binder) -> dict[str, list[str]]:
        """Resolve every name, and return what each pattern among the features matches."""
        request = self._request

        def is_stored(term: Term) -> bool:
            return all(map(binder.names.holds, columns_behind([term])))

        matches = {
            pattern: _matching(pattern, [*binder.names.columns, *request.define])
            for pattern in request.features
            if is_pattern(pattern) and not binder.knows(pattern)
        }
        cuts = (cut for text in request.selection for cut in parse(text).terms())
        # By their step in the cut flow, and their text.
        self._cuts = {(step, cut.text): binder.term(cut) for step, cut in enumerate(cuts, 1)}
        self._weight = binder.term("1")
        with suppress(DataError) if request.is_data else nullcontext():
            weight = binder.term(request.weight or "1")
            if is_stored(weight) or not request.is_data:
                self._weight = weight
        self.features = expand_patterns(request, matches)
        self._inputs = InputTerms(request, self.features, binder)
        self._truths = TruthTerms(request.truths, binder)
        self._ids = {name: binder.named(name) for name in request.event_id}
        self._spectators = {}
        for name in request.spectators:
            # Collision data lack the truth that a spectator may show.
            with suppress(DataError) if request.is_data else nullcontext():
                term = binder.named(name)
                if is_stored(term) or not request.is_data:
                    self._spectators[name] = term
        # A file may lack it: whether its process needs it is known only from the others.
        generator = binder.term(request.generator_weight) if request.generator_weight else None
        self._generator_weight = generator if generator and is_stored(generator) else None
        self._training_cuts = {text: binder.term(text) for text in request.training_selection}
        return matches

    @property
    def terms(self) -> list[Term]:
        terms = [self._weight, *self._cuts.values(), *self._inputs.terms, *self._ids.values()]
        terms += [*self._spectators.values(), *self._training_cuts.values(), *self._truths.terms]
        if self._generator_weight:
            terms.append(self._generator_weight)
        return terms

    def begin(self, blank: Columns) -> Tally:
        """Start the tally, given the columns of the `terms` without any row."""
        inputs = self._inputs.inputs(Scope(blank.__getitem__, np.arange(0)))
        if len(inputs) > MAX_INPUTS:
            raise DataError(f"{len(inputs)} inputs exceed the limit of {MAX_INPUTS}.")
        self._truths.refuse_among(self._inputs.terms, blank)
        steps = ["all events", *(text for _, text in self._cuts)]
        if self._request.nonfinite == "drop":
            steps.append("finite inputs")
        self.tally = Tally(
            inputs,
            list(self._spectators),
            [[step, 0, 0.0] for step in steps],
            matches=self._matches,
            weight_columns=columns_behind([self._weight]),
            generator_sum=0.0 if self._generator_weight else None,
            trainable=[0, 0.0] if self._training_cuts else None,
        )
        return self.tally

    def is_trainable(self, scope: Scope) -> Array:
        """Which of these rows pass the training selection."""
        passed = np.ones(len(scope.rows), bool)
        for text, cut in self._training_cuts.items():
            passed &= truth(per_event(f"training_selection {text!r}", scope.value(cut)))
        return passed

    def select(self, scope: Scope) -> tuple[Scope, Array]:
        """The events that pass the cuts, and their weights."""
        tally = self.tally
        weight, is_forgiven = self._value("weight", self._weight, scope)
        weight = weight.astype(np.float64)
        tally.count(0, weight)
        tally.nonfinite_weights += int(np.count_nonzero(~np.isfinite(weight)))
        if self._generator_weight and tally.generator_sum is not None:
            generated = per_event("generator_weight", scope.value(self._generator_weight))
            tally.generator_sum += float(generated.sum(dtype=np.float64))
        if self._cuts:
            passed = np.ones(len(weight), bool)
            for (step, text), cut in self._cuts.items():
                values, is_cut_forgiven = self._value(f"selection {text!r}", cut, scope)
                if is_cut_forgiven:
                    scope.subset(passed).value(cut)  # which raises if a remaining event is to blame
                passed &= truth(values)
                tally.count(step, weight[passed])
            scope = scope.subset(passed)
            weight = weight[passed]
        if is_forgiven:
            scope.value(self._weight)  # which raises if a selected event is to blame
        return scope, weight

    def _value(self, what: str, term: Term, scope: Scope) -> tuple[Array, bool]:
        """The value of a term, and whether a correction in it was forgiven its range.

        That is no error yet, since a cut may still remove the event.
        """
        try:
            return per_event(what, scope.value(term)), False
        except DataError:
            if not self._functions:
                raise
        return per_event(what, scope.forgiving(self._functions).value(term)), True

    def extract(self, scope: Scope, weight: Array) -> tuple[Events, Scope]:
        """The events of rows that passed the cuts, and those rows, less any that are dropped."""
        request = self._request
        features = self._inputs.matrix(scope, len(self.tally.inputs))
        keep = self._treat_nonfinite(features, weight, scope.rows)
        if keep is not None:
            scope = scope.subset(keep)
            weight = weight[keep]
            features = features[keep]
        truths = None
        if request.truths:
            truths, keep = self._known_truths(scope)
            scope = scope.subset(keep)
            weight = weight[keep]
            features = features[keep]
            truths = truths[keep]
        if request.nonfinite == "drop":
            self.tally.count(-1, weight)
        if request.parameters:
            parameters = np.array(list(request.parameters.values()), float)  # NaN for a background
            features[:, -len(parameters) :] = parameters
        spectators = {
            name: spectator(name, scope.value(term)) for name, term in self._spectators.items()
        }
        events = Events(
            features, weight, self._event_ids(scope), spectators, rows=scope.rows, truths=truths
        )
        if self.tally.trainable is None:
            return events, scope
        trainable = self.is_trainable(scope)
        self.tally.trainable[0] += int(trainable.sum())
        self.tally.trainable[1] += float(weight[trainable].sum())
        return events._replace(trainable=trainable), scope

    def _known_truths(self, scope: Scope) -> tuple[Array, Array]:
        """The truths of some rows, and which of those to keep. Filling one in would falsify it."""
        truths = self._truths.matrix(scope)
        lacking = self._truths.lacking(truths, self.is_trainable(scope))
        if self._request.nonfinite != "drop":
            self._truths.refuse_lacking(lacking, scope.rows)
        self._count_nonfinite([truth.column for truth in self._request.truths], lacking)
        return truths, ~np.any(lacking, axis=1)

    def _count_nonfinite(self, names: list[str], bad: Array) -> None:
        counts = Counter(dict(zip(names, bad.sum(axis=0).tolist(), strict=True)))
        self.tally.nonfinite = dict(Counter(self.tally.nonfinite) + counts)

    def _event_ids(self, scope: Scope) -> Array:
        parts = [event_ids(name, scope.value(term), scope.rows) for name, term in self._ids.items()]
        if not parts:
            return scope.rows + self._request.first_id
        if not self._request.modulo:
            return combined_id(parts)
        if (parts[-1].astype(np.int64) < 0).any():
            raise DataError("fold_rule: modulo needs event numbers from 0 to 2**63 - 1.")
        return parts[-1]

    def _treat_nonfinite(self, features: Array, weight: Array, rows: Array) -> Array | None:
        """Follow `data.nonfinite`: raise, fill in place, or return the events to keep."""
        if np.isfinite(features).all() and np.isfinite(weight).all():
            return None
        bad = ~np.isfinite(np.column_stack([features, weight]))
        rule = self._request.nonfinite
        names = [*(input_.name for input_ in self.tally.inputs), "weight"]
        if rule == "error" or (rule == "fill" and bad[:, -1].any()):
            bad[:, :-1] &= rule == "error"
            event, column = np.argwhere(bad)[0]
            is_weight = column == features.shape[1]
            value = weight[event] if is_weight else features[event, column]
            raise DataError(
                f"{names[column]!r} is {value} in row {rows[event]} (counted from 0, below any "
                "header). Correct it, cut it in the selection, or set data.nonfinite to "
                f"{'drop' if is_weight else 'drop or fill'}."
            )
        self._count_nonfinite(names, bad)
        if rule == "drop":
            return ~bad.any(axis=1)
        features[bad[:, :-1]] = self._request.fill_value
        return None


def _matching(pattern: str, names: list[str]) -> list[str]:
    """The names that a pattern matches, in natural order, since files may differ in theirs."""
    found = sorted({name for name in names if fnmatchcase(name, pattern)}, key=natural_key)
    if not found:
        raise DataError(
            f"no column matches the feature {pattern!r}; write a product with spaces. "
            f"{suggest(pattern, names)}"
        )
    return found
