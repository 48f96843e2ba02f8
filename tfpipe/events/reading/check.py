"""`tfpipe check` for events: what a training would see, without TensorFlow."""

from collections.abc import Iterable, Iterator
from itertools import combinations

import numpy as np

from tfpipe.base.errors import DataError, listing
from tfpipe.base.summary import Summary
from tfpipe.events.expressions.parsing import is_pattern
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.reading.census import BEYOND_CHANCE, Census, process_warnings
from tfpipe.events.reading.normalisation import InputLayout, InputStatistics
from tfpipe.events.reading.overview import Overview
from tfpipe.events.reading.reader import Reading
from tfpipe.events.reading.repeats import repeats_to_drop, shared_rows
from tfpipe.events.reading.samples import Totals, check_same_inputs
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.whole import EventSettings


class Findings:
    """Reads every file once, and reports what it has found as tables and warnings.

    Attributes:
        processes: a table with a row for each process.
        cut_flow: a table with a row for each process and cut.
    """

    def __init__(self, settings: EventSettings, readings: Iterable[Reading]) -> None:
        self._settings = settings
        self._censuses: dict[str, Census] = {}
        # The processes that read the same events, by the file's label, the group and the cuts.
        self._readers: dict[tuple[object, ...], list[ProcessSettings]] = {}
        self._statistics = self._read(readings)
        censuses = self._censuses.values()
        totals = [Totals(settings.data, census.process, census.tallies) for census in censuses]
        self._overview = Overview(settings, totals)
        self._refuse_empty_classes()
        plan = resolved_training(settings, self._overview.training_events)
        training_events = sum(self._censuses[p.name].training for p in self._overview.trained)
        steps = plan.steps_per_epoch or -(-training_events // plan.batch_size)
        collisions = [census.keys for census in censuses if census.process.role == "data"]
        repeats = repeats_to_drop(settings.data, collisions)
        self._dropped = {name: int(dropped.sum()) for name, dropped in repeats.items()}
        rows = [self._row(process, plan.batch_size, steps) for process in totals]
        title = "Processes"
        if self._overview.classes:
            title += f", with {steps:,} batches of {plan.batch_size:,} per epoch in fold 0"
        self.processes = Summary(title, rows)
        self.cut_flow = Summary("Cut flow", [row for p in totals for row in self._flow(p)])

    def _refuse_empty_classes(self) -> None:
        """Raise if a class has no events to train on in fold 0."""
        overview = self._overview
        filled = {
            overview.class_index(process)
            for process in overview.trained
            if self._censuses[process.name].training
        }
        for process in overview.trained:
            if overview.class_index(process) not in filled:
                flow = process.describe_flow()
                cause = overview.fold_rule.explain_empty(0, self._censuses[process.name].held_out)
                raise DataError(f"Process {process.name!r} has no training events ({flow}).{cause}")

    def _read(self, readings: Iterable[Reading]) -> InputStatistics:
        """Take the census of each process, and return the statistics of the trained inputs."""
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
        """The row of a process in the table of processes."""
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
        """The rows of a process in the table of the cut flow."""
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
        """The tables to print. Those of inputs and defaults appear only where they apply."""
        tables = []
        if any(map(is_pattern, self._settings.data.features)):
            names = dict.fromkeys(each.origin for each in self._overview.layout.inputs)
            tables.append(Summary("Inputs", [{"count": len(names), "names": listing(names, 200)}]))
        tables += [self.cut_flow, self.processes]
        uses = list(self._uses_of_defaults())
        if uses:
            tables.append(Summary("Defaults used, before the selection", uses))
        return tables

    def _uses_of_defaults(self) -> Iterator[dict[str, object]]:
        """A row for each process and each column that some of its files lack."""
        for process in self._overview.processes:
            if self._settings.hides(process.settings):
                continue
            tallies = process.tallies.values()
            for column in self._settings.data.defaults:
                lacking = [tally for tally in tallies if column in tally.defaults_used]
                if lacking:
                    yield {
                        "process": process.name,
                        "column": column,
                        "files": len(lacking),
                        "events": sum(tally.cut_flow[0][1] for tally in lacking),
                    }

    def warnings(self) -> list[str]:
        """A line for each thing in the events that is likely to be a mistake."""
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
                is_hidden = self._settings.hides(process.settings)
                found = process_warnings(process, census, row, is_hidden)
                lines += [f"{process.name}: {line}" for line in found]
        return lines + list(self._overlaps())

    def _overlaps(self) -> Iterator[str]:
        """A warning for each pair of processes that have events in common."""
        censuses = list(self._censuses.values())
        told: set[tuple[str, str]] = set()
        for (label, *_), processes in self._readers.items():
            for earlier, later in combinations(processes, 2):
                if earlier.define == later.define and (earlier.name, later.name) not in told:
                    told.add((earlier.name, later.name))
                    yield f"{earlier.name} and {later.name} both read {label}, with one selection."
        hashes = (census.keys.rows.values for census in censuses)
        for (first, second), count in shared_rows(hashes).items():
            one = censuses[first]
            other = censuses[second]
            pairs = len(one.keys.rows.values) * len(other.keys.rows.values)
            by_chance = pairs * min(one.keys.rows.chance(), other.keys.rows.chance())
            names = one.process.name, other.process.name
            are_data = one.process.role == other.process.role == "data"
            is_handled = are_data and (one.process.drop_repeats or other.process.drop_repeats)
            if count > BEYOND_CHANCE * by_chance and names not in told and not is_handled:
                is_blind = self._settings.hides(one.process) or self._settings.hides(other.process)
                shared = "some" if is_blind else f"{count:,}"
                yield f"{names[0]} and {names[1]} share {shared} events that are exactly the same."
