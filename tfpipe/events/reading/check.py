"""`tfpipe check` for events: what a training would see, without TensorFlow."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations

import numpy as np

from tfpipe.base.errors import DataError, listing
from tfpipe.base.summary import Summary
from tfpipe.events.expressions.parsing import is_pattern, parse
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.reading.normalisation import InputLayout, InputStatistics
from tfpipe.events.reading.overview import Overview
from tfpipe.events.reading.reader import Reading, fold_rule
from tfpipe.events.reading.repeats import EventKeys, is_repeat, repeats_to_drop, shared_rows
from tfpipe.events.reading.samples import Totals, check_same_inputs
from tfpipe.events.reading.selector import Events, Tally
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.whole import EventSettings

# A warning is due when at most this many events, and under a tenth of all, carry half the weight.
_HEAVY_EVENTS = 10
_MANY_REPEATS = 20
# Equal rows are reported once they outnumber those that chance would give by this much.
_BEYOND_CHANCE = 10


class Census:
    """Sums over the selected events of one process, in its unscaled weights."""

    def __init__(self, process: ProcessSettings, settings: EventSettings) -> None:
        self.process = process
        self._rule = fold_rule(settings)
        self.tallies: dict[str, Tally] = {}
        self.keys = EventKeys(settings.data, process)
        self.negative = self.training = 0
        self.squares = self.magnitude = 0.0
        self.heaviest: list[float] = []
        self.held_out = np.zeros(self._rule.folds, np.int64)

    def add(self, events: Events) -> None:
        weights = events.weight
        self.negative += int((weights < 0).sum())
        self.training += int(
            self._rule.members(events.event_id, 0, "train", events.trainable).sum()
        )
        folds = events.fold if events.trainable is None else events.fold[events.trainable]
        self.held_out += np.bincount(folds[folds >= 0], minlength=len(self.held_out))
        self.squares += float(np.square(weights).sum())
        self.magnitude += float(np.abs(weights).sum())
        largest = np.sort(np.abs(weights))[-_HEAVY_EVENTS:].tolist()
        self.heaviest = heapq.nlargest(_HEAVY_EVENTS, self.heaviest + largest)
        self.keys.add(events)


class Findings:
    """Reads every file once. `processes` and `cut_flow` are tables."""

    def __init__(self, settings: EventSettings, readings: Iterable[Reading]) -> None:
        self._settings = settings
        self._censuses: dict[str, Census] = {}
        self._readers: dict[tuple[object, ...], list[ProcessSettings]] = {}
        self._statistics = self._read(readings)
        totals = [Totals(settings.data, c.process, c.tallies) for c in self._censuses.values()]
        self._overview = Overview(settings, totals)
        training = {p.name: self._censuses[p.name].training for p in self._overview.trained}
        class_index = self._overview.class_index
        classes = {class_index(p) for p in self._overview.trained if training[p.name]}
        if lacking := [p for p in self._overview.trained if class_index(p) not in classes]:
            flow = lacking[0].describe_flow()
            cause = self._overview.fold_rule.explain_empty(
                0, self._censuses[lacking[0].name].held_out
            )
            raise DataError(f"Process {lacking[0].name!r} has no training events ({flow}).{cause}")
        plan = resolved_training(settings, self._overview.training_events)
        steps = plan.steps_per_epoch or -(-sum(training.values()) // plan.batch_size)
        collisions = [c.keys for c in self._censuses.values() if c.process.role == "data"]
        repeats = repeats_to_drop(settings.data, collisions)
        self._dropped = {name: int(dropped.sum()) for name, dropped in repeats.items()}
        rows = [self._row(process, plan.batch_size, steps) for process in totals]
        title = f"Processes, with {steps:,} batches of {plan.batch_size:,} per epoch in fold 0"
        title = title if self._overview.classes else "Processes"
        self.processes = Summary(title, rows)
        self.cut_flow = Summary("Cut flow", [row for p in totals for row in self._flow(p)])

    def _read(self, readings: Iterable[Reading]) -> InputStatistics:
        statistics = None
        first = ""
        for reading in readings:
            process = reading.file.process
            label = reading.file.label
            data = self._settings.data
            census = self._censuses.setdefault(process.name, Census(process, self._settings))
            statistics = statistics or InputStatistics(InputLayout(reading.tally.inputs, data))
            first = first or label
            check_same_inputs(first, statistics.layout.inputs, label, reading.tally.inputs)
            for events in reading:
                census.add(events)
                if data.is_trained(process):
                    trainable = slice(None) if events.trainable is None else events.trainable
                    statistics.add(events.features[trainable])
            census.tallies[label] = reading.tally
            same_events = (label, process.group or data.group, *process.selection)
            self._readers.setdefault(same_events, []).append(process)
        assert statistics is not None
        return statistics

    def _row(self, process: Totals, batch_size: int, steps: int) -> dict[str, object]:
        census = self._censuses[process.name]
        dropped = self._dropped.get(process.name, 0)
        share = self._overview.shares.get(process.name)
        total = process.cut_flow[-1][2]
        role = "evaluate" if process.settings.role == "train" else process.settings.role
        is_trained = self._settings.data.is_trained(process.settings)
        class_name = self._overview.objective.class_of(process.settings)
        row: dict[str, object] = {
            "process": process.name,
            "class": class_name if is_trained else f"({role})",
            "events": process.events - dropped,
            "sum of weights": process.total_weight - dropped,
            "negative fraction": census.negative / max(1, process.events),
            "effective events": total**2 / census.squares - dropped if census.squares else 0.0,
            "rows per batch": share and share * batch_size,
            "repeats per epoch": share and steps * share * batch_size / max(1, census.training),
        }
        if self._settings.hides(process.settings):
            row |= dict.fromkeys(("events", "sum of weights", "effective events"), "hidden")
        if not self._overview.classes:
            del row["rows per batch"], row["repeats per epoch"]
        return row

    def _flow(self, process: Totals) -> Iterator[dict[str, object]]:
        flow = [(cut, events, weight * process.scale) for cut, events, weight in process.cut_flow]
        if self._settings.hides(process.settings):
            hidden = dict.fromkeys(("events", "sum of weights"), "hidden")
            yield {"process": process.name, "cut": "(the analysis is blind)", **hidden}
            return
        data = self._settings.data
        if data.is_trained(process.settings) and data.training_selection:
            events, weight = process.trainable
            flow.append(("training_selection", events, weight * process.scale))
        if process.name in self._dropped:
            left = process.events - self._dropped[process.name]
            flow.append((f"without {self._dropped[process.name]:,} repeats", left, float(left)))
        for cut, events, weight in flow:
            yield {"process": process.name, "cut": cut, "events": events, "sum of weights": weight}

    def tables(self) -> list[Summary]:
        tables = [self.cut_flow, self.processes]
        if any(map(is_pattern, self._settings.data.features)):
            names = dict.fromkeys(each.origin for each in self._overview.layout.inputs)
            tables.insert(
                0, Summary("Inputs", [{"count": len(names), "names": listing(names, 200)}])
            )
        uses = [
            {"process": process.name, "column": column, "files": len(counts), "events": sum(counts)}
            for process in self._overview.processes
            if not self._settings.hides(process.settings)
            for column in self._settings.data.defaults
            if (
                counts := [
                    t.cut_flow[0][1] for t in process.tallies.values() if column in t.defaults_used
                ]
            )
        ]
        return tables + ([Summary("Defaults used, before the selection", uses)] if uses else [])

    def warnings(self) -> list[str]:
        layout = self._statistics.layout
        spreads = self._statistics.moments.std
        lines = [
            f"{input_.name} is constant, so the model cannot use it."
            for input_, spread in zip(layout.inputs, spreads, strict=True)
            if not spread and input_.role != "mask" and self._overview.classes
        ]
        lines += self._overview.emptied()
        held_out = sum(self._censuses[process.name].held_out for process in self._overview.trained)
        if self._overview.classes:
            lines += self._overview.fold_rule.unused_folds(np.asarray(held_out))
        for process, row in zip(self._overview.processes, self.processes.rows, strict=True):
            if process.events:
                census = self._censuses[process.name]
                found = []
                if not self._settings.hides(process.settings):
                    found = [*_of_weights(process, census), *_of_events(process, census, row)]
                elif _repeats(process, census):
                    found = ["some events are exact repeats of others. Set drop_repeats: true."]
                lines += [f"{process.name}: {line}" for line in found]
        return lines + list(self._overlaps())

    def _overlaps(self) -> Iterator[str]:
        censuses = list(self._censuses.values())
        told: set[tuple[str, str]] = set()
        for (label, *_), processes in self._readers.items():
            for a, b in combinations(processes, 2):
                if a.define == b.define and (a.name, b.name) not in told:
                    told.add((a.name, b.name))
                    yield f"{a.name} and {b.name} both read {label}, with one selection."
        for (first, second), count in shared_rows(c.keys.rows.values for c in censuses).items():
            one = censuses[first]
            other = censuses[second]
            pairs = len(one.keys.rows.values) * len(other.keys.rows.values)
            by_chance = pairs * min(one.keys.rows.chance(), other.keys.rows.chance())
            names = one.process.name, other.process.name
            are_data = one.process.role == other.process.role == "data"
            is_handled = are_data and (one.process.drop_repeats or other.process.drop_repeats)
            if count > _BEYOND_CHANCE * by_chance and names not in told and not is_handled:
                is_blind = self._settings.hides(one.process) or self._settings.hides(other.process)
                shared = "some" if is_blind else f"{count:,}"
                yield f"{names[0]} and {names[1]} share {shared} events that are exactly the same."


def _of_weights(process: Totals, census: Census) -> Iterator[str]:
    data = process.data
    settings = process.settings
    if process.total_weight <= 0:
        yield f"the weights sum to {process.total_weight:.4g}."
    heavy = int(np.searchsorted(np.cumsum(census.heaviest), census.magnitude / 2, "right")) + 1
    if heavy <= min(len(census.heaviest), process.events / 10):
        share = sum(census.heaviest[:heavy]) / census.magnitude
        yield f"{heavy} of {process.events:,} events carry {share:.0%} of the weight."
    weight = settings.weight or data.weight
    if settings.xsec and weight and settings.sum_of_weights is None and not data.generator_weight:
        columns = max(len(tally.weight_columns) for tally in process.tallies.values())
        if columns > 1 or not parse(weight).is_name:
            yield (
                f"xsec divides by the sum of the whole weight ({weight}), so a luminosity or scale "
                "factor in it cancels. Set data.generator_weight or sum_of_weights."
            )
    if (
        data.lumi != 1
        and settings.role != "data"
        and not (settings.xsec or settings.sum_of_weights or settings.lumi)
    ):
        yield f"it has no xsec, so its weights are multiplied by lumi ({data.lumi:g}) alone."


def _repeats(process: Totals, census: Census) -> str | None:
    """Words for the events that repeat others, if there are any that will not be dropped."""
    if process.settings.drop_repeats:
        return None
    ids = census.keys.ids
    if len(twice := ids[is_repeat(ids)]):
        example = f", such as {twice.min()}" if len(process.data.id_columns) == 1 else ""
        return f"{len(twice):,} duplicate event ids{example}."
    repeats = int(is_repeat(census.keys.rows.values).sum())
    if repeats > _BEYOND_CHANCE * census.keys.repeats_by_chance():
        return f"{repeats:,} of {process.events:,} rows are exact repeats of others."
    return None


def _of_events(process: Totals, census: Census, row: Mapping[str, object]) -> Iterator[str]:
    if repeats := _repeats(process, census):
        is_data = process.settings.role == "data"
        yield f"{repeats} {'Set drop_repeats: true.' if is_data else 'Is a file included twice?'}"
    if isinstance(passes := row.get("repeats per epoch"), float) and passes >= _MANY_REPEATS:
        yield (
            f"its {census.training:,} training events are repeated {passes:,.0f} times per epoch, "
            "and will be learnt by heart. Lower its share, or merge it with another process."
        )
    nonfinite = sum(
        (Counter(tally.nonfinite) for tally in process.tallies.values()), Counter[str]()
    )
    if nonfinite:
        yield f"non-finite values in {listing(f'{name} {n:,}' for name, n in nonfinite.items())}."
