"""From a file's columns to selected events: one matrix of inputs, a weight and an id each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, blaming, suggest
from tfpipe.events.expressions.binding import Binder, naming_the_depth_limit
from tfpipe.events.expressions.parsing import is_pattern, parse, parse_if_possible
from tfpipe.events.expressions.terms import Scope, Term, columns_behind
from tfpipe.events.expressions.values import truth
from tfpipe.events.reading.folds import combined_id
from tfpipe.events.reading.inputs import Input, InputTerms, event_ids, per_event, spectator
from tfpipe.events.reading.request import Request, expand_patterns
from tfpipe.events.settings.data import MAX_INPUTS
from tfpipe.sources.friends import JoinedSource, with_friends
from tfpipe.sources.listing import Listing, list_file
from tfpipe.sources.opening import open_files
from tfpipe.sources.pairing import check_pairing
from tfpipe.sources.paths import DataFile, natural_key
from tfpipe.sources.threads import read_ahead

# [cut, events, summed weight] for all events and after each cut.
CutFlow: TypeAlias = list[list[Any]]

_SCAN_BYTES = 2**23
_NONE = np.empty(0, np.int64)


class Events(NamedTuple):
    """A block of selected events.

    A `Reading` adds the `fold` whose model scores each. Only an input file has their `rows`.
    """

    features: Array
    weight: Array
    event_id: Array
    spectators: dict[str, Array]
    fold: Array = _NONE
    rows: Array = _NONE


@dataclass
class Tally:
    """What is known of a file once it has been read. The sums are over all its events."""

    inputs: list[Input]
    spectators: list[str]
    cut_flow: CutFlow
    nonfinite: dict[str, int] = field(default_factory=dict)
    matches: dict[str, list[str]] = field(default_factory=dict)
    defaults_used: list[str] = field(default_factory=list)
    weight_columns: list[str] = field(default_factory=list)
    nonfinite_weights: int = 0
    generator_sum: float | None = None
    stored_sum: float | None = None

    def count(self, step: int, weights: Array) -> None:
        self.cut_flow[step][1] += len(weights)
        total = weights.sum()
        self.cut_flow[step][2] += float(
            total if np.isfinite(total) else weights[np.isfinite(weights)].sum()
        )


def extract_file(request: Request, files: Sequence[DataFile], engine: str = "auto") -> "Extraction":
    """`files` are the file itself, and then one for each friend."""
    texts = [*request.texts(), *request.define.values()]
    parsed = (parse_if_possible(text) for text in texts if not text.isidentifier())
    hints = [*texts, *(name for expression in parsed if expression for name in expression.names)]
    main = list_file(files[0], request.group, engine, hints, request.csv)
    friends = [
        (list_file(file, group, engine, hints, None), prefix)
        for file, (group, prefix) in zip(files[1:], request.friends, strict=True)
    ]
    for friend, prefix in friends:
        check_pairing(main, friend, bool(prefix), request.event_id)
    extraction = Extraction(request, main, friends)
    if stored := request.stored_sum:
        with blaming("sum_of_weights"):
            source = open_files(files[:1], [stored.column], stored.group, "h5py")
            column = source.take(np.arange(len(source)))[stored.column]
            extraction.tally.stored_sum = float(per_event(stored.column, column).sum(dtype=float))
    return extraction


class Extraction:
    """Iterates over the selected events of one table, block by block, and keeps a tally."""

    def __init__(
        self, request: Request, main: Listing, friends: Sequence[tuple[Listing, str]] = ()
    ) -> None:
        self._request, self._name = request, main.name
        table = with_friends(main, friends, request.defaults)
        binder = Binder(table.columns, request.define, request.shifts, table.holds)
        with blaming(self._name), naming_the_depth_limit():
            matches = self._bind(binder, table)
        terms = [self._weight, *self._cuts.values(), *self._inputs.terms, *self._ids.values()]
        terms += [*self._spectators.values(), *filter(None, [self._generator_weight])]
        self.source = table.open(columns_behind(terms) or list(main.columns)[:1])
        with blaming(self._name):
            inputs = self._inputs.inputs(Scope(self.source.blank().__getitem__, np.arange(0)))
            if len(inputs) > MAX_INPUTS:
                raise DataError(f"{len(inputs)} inputs exceed the limit of {MAX_INPUTS}.")
        steps = ["all events", *(text for _, text in self._cuts)]
        steps += ["finite inputs"] if request.nonfinite == "drop" else []
        self.tally = Tally(
            inputs,
            list(self._spectators),
            [[step, 0, 0.0] for step in steps],
            matches=matches,
            defaults_used=list(self.source.constants) if type(self.source) is JoinedSource else [],
            weight_columns=columns_behind([self._weight]),
            generator_sum=0.0 if self._generator_weight else None,
        )

    def _bind(self, binder: Binder, table: Listing) -> dict[str, list[str]]:
        """Resolve every name, and return what each pattern among the features matches."""
        request = self._request

        def is_stored(term: Term) -> bool:
            return all(map(table.holds, columns_behind([term])))

        matches = {
            pattern: _matching(pattern, [*table.columns, *request.define])
            for pattern in request.features
            if is_pattern(pattern) and not binder.knows(pattern)
        }
        cuts = (cut for text in request.selection for cut in parse(text).terms())
        self._cuts = {(step, cut.text): binder.term(cut) for step, cut in enumerate(cuts, 1)}
        self._weight = binder.term("1")
        with suppress(DataError) if request.is_data else nullcontext():
            if is_stored(weight := binder.term(request.weight or "1")) or not request.is_data:
                self._weight = weight
        self._inputs = InputTerms(request, expand_patterns(request, matches), binder)
        self._ids = {name: binder.named(name) for name in request.event_id}
        self._spectators = {}
        for name in request.spectators:
            # Collision data lack the truth that a spectator may show.
            with suppress(DataError) if request.is_data else nullcontext():
                if is_stored(term := binder.named(name)) or not request.is_data:
                    self._spectators[name] = term
        # A file may lack it: whether its process needs it is known only from the others.
        generator = binder.term(request.generator_weight) if request.generator_weight else None
        self._generator_weight = generator if generator and is_stored(generator) else None
        if unused := binder.unused_shifts:
            raise DataError(f"no selection, input or weight reads the shifted {unused[0]!r}.")
        return matches

    def __iter__(self) -> Iterator[Events]:
        """Reading and selecting run ahead."""
        for scope, weight in read_ahead(self._selected()):
            # A few stored bytes can become thousands of inputs, as the slots of an empty list do.
            step = max(1, _SCAN_BYTES // (4 * len(self.tally.inputs)))
            for first in range(0, max(1, len(weight)), step):
                piece = slice(first, first + step)
                with blaming(self._name):
                    extracted = self._extract(scope.sliced(piece), weight[piece])
                yield extracted

    def _selected(self) -> Iterator[tuple[Scope, Array]]:
        scanned = read_ahead(self.source.scan(_SCAN_BYTES))
        for start, table in scanned if len(self.source) else [(0, self.source.blank())]:
            rows = np.arange(start, start + len(next(iter(table.values()))))
            with blaming(self._name):
                selected = self._select(Scope(table.__getitem__, rows))
            yield selected

    def _select(self, scope: Scope) -> tuple[Scope, Array]:
        """The events that pass the cuts, and their weights."""
        tally = self.tally
        weight = per_event("weight", scope.value(self._weight)).astype(np.float64)
        tally.count(0, weight)
        tally.nonfinite_weights += int(np.count_nonzero(~np.isfinite(weight)))
        if self._generator_weight and tally.generator_sum is not None:
            generated = per_event("generator_weight", scope.value(self._generator_weight))
            tally.generator_sum += float(generated.sum(dtype=np.float64))
        if self._cuts:
            passed = np.ones(len(weight), bool)
            for (step, text), cut in self._cuts.items():
                passed &= truth(per_event(f"selection {text!r}", scope.value(cut)))
                tally.count(step, weight[passed])
            scope, weight = scope.subset(passed), weight[passed]
        return scope, weight

    def _extract(self, scope: Scope, weight: Array) -> Events:
        request = self._request
        features = self._inputs.matrix(scope, len(self.tally.inputs))
        keep = self._treat_nonfinite(features, weight, scope.rows)
        if keep is not None:
            scope, weight, features = scope.subset(keep), weight[keep], features[keep]
        if request.nonfinite == "drop":
            self.tally.count(-1, weight)
        if request.parameters:
            features[:, -len(request.parameters) :] = np.array(
                [*request.parameters.values()], float
            )
        spectators = {name: spectator(name, scope.value(t)) for name, t in self._spectators.items()}
        return Events(features, weight, self._event_ids(scope), spectators, rows=scope.rows)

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
        """Raise, fill in place, or return the events to keep."""
        if np.isfinite(features).all() and np.isfinite(weight).all():
            return None
        bad, rule = ~np.isfinite(np.column_stack([features, weight])), self._request.nonfinite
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
        counts = Counter(dict(zip(names, bad.sum(axis=0).tolist(), strict=True)))
        self.tally.nonfinite = dict(Counter(self.tally.nonfinite) + counts)
        if rule == "drop":
            return ~bad.any(axis=1)
        features[bad[:, :-1]] = self._request.fill_value
        return None


def _matching(pattern: str, names: list[str]) -> list[str]:
    """In natural order, since files may differ in theirs."""
    found = sorted({name for name in names if fnmatchcase(name, pattern)}, key=natural_key)
    if not found:
        raise DataError(
            f"no column matches the feature {pattern!r}; write a product with spaces. "
            f"{suggest(pattern, names)}"
        )
    return found
