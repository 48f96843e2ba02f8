"""`tfpipe check` for events: what a training would see, without TensorFlow."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.base.summary import Summary
from tfpipe.events.analysis import fold_rule
from tfpipe.events.preparing.extraction import CutFlow, Extraction
from tfpipe.events.preparing.inputs import Input
from tfpipe.events.preparing.normalisation import InputLayout, InputStatistics
from tfpipe.events.preparing.prepared import add_cut_flows, check_same_inputs, physics_scale
from tfpipe.events.processes import training_shares
from tfpipe.events.settings import EventSettings, ProcessSettings
from tfpipe.sources.paths import DataFile

# A warning is due when at most this many events, and under a tenth of all, carry half the weight.
_HEAVY_EVENTS = 10


class ProcessCensus:
    """Sums over the selected events of one process."""

    def __init__(self, process: ProcessSettings, settings: EventSettings) -> None:
        self.process, self._rule = process, fold_rule(settings)
        self.cut_flows: list[CutFlow] = []
        self.nonfinite: Counter[str] = Counter()
        self.negative = self.training = 0
        self.squares = self.magnitude = 0.0
        self.heaviest: list[float] = []
        self.ids: list[Array] = []

    def add(self, weights: Array, ids: Array) -> None:
        self.negative += int((weights < 0).sum())
        self.training += int(self._rule.members(ids, 0, "train").sum())
        self.squares += float(np.square(weights).sum())
        self.magnitude += float(np.abs(weights).sum())
        largest = np.sort(np.abs(weights))[-_HEAVY_EVENTS:].tolist()
        self.heaviest = heapq.nlargest(_HEAVY_EVENTS, self.heaviest + largest)
        self.ids.append(ids.astype(np.int64))

    @property
    def cut_flow(self) -> CutFlow:
        """The cut flow in physics weights."""
        flow = add_cut_flows(self.cut_flows)
        return [
            [cut, events, weight * physics_scale(self.process, flow)]
            for cut, events, weight in flow
        ]

    def warnings(self, has_ids: bool) -> Iterator[str]:
        name, (_, events, total) = self.process.name, self.cut_flow[-1]
        if total <= 0:
            yield f"{name}: the weights sum to {total:.4g}."
        heavy = int(np.searchsorted(np.cumsum(self.heaviest), self.magnitude / 2, "right")) + 1
        if heavy <= min(len(self.heaviest), events / 10):
            share = sum(self.heaviest[:heavy]) / self.magnitude
            yield f"{name}: {heavy} of {events:,} events carry {share:.0%} of the weight."
        values, counts = np.unique(np.concatenate(self.ids), return_counts=True)
        if has_ids and len(values) < events:
            yield (
                f"{name}: {events - len(values):,} duplicate event ids, such as "
                f"{values[counts > 1][0]}. Is a file included twice?"
            )
        if self.nonfinite:
            counts_by_input = (f"{column} {count:,}" for column, count in self.nonfinite.items())
            yield f"{name}: non-finite values in {listing(counts_by_input)}."


def check_events(
    settings: EventSettings, files: Sequence[tuple[ProcessSettings, DataFile]]
) -> tuple[list[Summary], list[str]]:
    """Read every file once, and return tables and warnings."""
    censuses: dict[str, ProcessCensus] = {}
    inputs: dict[str, list[Input]] = {}
    statistics = None
    for process, file in files:
        census = censuses.setdefault(process.name, ProcessCensus(process, settings))
        extraction = Extraction(settings.data, process, file, engine="h5py")
        inputs = dict(list(inputs.items())[:1]) | {str(file.path): extraction.inputs}
        statistics = statistics or InputStatistics(InputLayout(extraction.inputs, settings.data))
        check_same_inputs(inputs)
        for events in extraction:
            statistics.add(events.features)
            census.add(events.weight, events.event_id)
        census.cut_flows.append(extraction.tally.cut_flow)
        census.nonfinite += extraction.tally.nonfinite
    assert statistics is not None
    return summarise(settings, list(censuses.values()), statistics)


def summarise(
    settings: EventSettings, censuses: Sequence[ProcessCensus], statistics: InputStatistics
) -> tuple[list[Summary], list[str]]:
    for census in censuses:
        if not census.training:
            flow = listing(f"{cut}: {count}" for cut, count, _ in census.cut_flow)
            raise DataError(f"Process {census.process.name!r} has no training events ({flow}).")
    training = settings.training
    shares = training_shares(settings.data, [census.cut_flow[-1][2] for census in censuses])
    steps = training.steps_per_epoch or -(-sum(c.training for c in censuses) // training.batch_size)
    rows, flows = [], []
    for census, share in zip(censuses, shares, strict=True):
        name, (_, events, total) = census.process.name, census.cut_flow[-1]
        unscaled = add_cut_flows(census.cut_flows)[-1][2]
        rows.append(
            {
                "process": name,
                "class": census.process.class_name,
                "events": events,
                "sum of weights": total,
                "negative fraction": census.negative / events,
                "effective events": unscaled**2 / census.squares if census.squares else 0.0,
                "rows per batch": share * training.batch_size,
                "repeats per epoch": steps * share * training.batch_size / census.training,
            }
        )
        for cut, passed, weight in census.cut_flow:
            flows.append({"process": name, "cut": cut, "events": passed, "sum of weights": weight})
    warnings = [
        f"{input_.name} is constant, so the model cannot use it."
        for input_, std in zip(statistics.layout.inputs, statistics.moments.std, strict=True)
        if not std and input_.role != "mask"
    ]
    warnings += [
        line for census in censuses for line in census.warnings(bool(settings.data.event_id))
    ]
    title = f"Processes, with {steps:,} batches of {training.batch_size:,} per epoch in fold 0"
    return [Summary("Cut flow", flows), Summary(title, rows)], warnings
