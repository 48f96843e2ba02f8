"""The events of one process over all its files, and their scale to physics weights."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain, islice
from typing import NamedTuple

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.events.reading.events import CutFlow, Events, Tally
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.inputs import Input
from tfpipe.events.reading.parameters import point_of
from tfpipe.events.reading.reader import Reading
from tfpipe.events.reading.repeats import EventKeys, repeats_to_drop
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.events.settings.sums import Stored, StoredBin


class Totals:
    """What follows from the tallies of a process, by the label of each file."""

    def __init__(
        self, data: DataSettings, settings: ProcessSettings, tallies: dict[str, Tally]
    ) -> None:
        self.data = data
        self.settings = settings
        self.name = settings.name
        self.tallies = tallies
        by_step = zip(*(tally.cut_flow for tally in tallies.values()), strict=True)
        self.cut_flow: CutFlow = []
        for step in by_step:
            cuts, counts, weights = zip(*step, strict=True)
            self.cut_flow.append([cuts[0], sum(counts), sum(weights)])
        self.point = point_of(data, settings)

    @property
    def events(self) -> int:
        return self.cut_flow[-1][1]

    @property
    def trainable(self) -> tuple[int, float]:
        """The number and summed weight of its events in the training selection."""
        sums = [tally.trainable for tally in self.tallies.values() if tally.trainable]
        if not sums:
            return self.events, self.cut_flow[-1][2]
        return sum(events for events, _ in sums), sum(weight for _, weight in sums)

    @cached_property
    def cross_section_scale(self) -> float:
        """The cross section over the sum of weights.

        It lacks the luminosity, which therefore moves no share even in its last bit.
        """
        if self.settings.xsec is None and self.settings.sum_of_weights is None:
            return 1.0
        total = self._sum_of_weights()
        if not 0 < total < math.inf:
            problem = f"its weights sum to {total:g}"
            stored = self.settings.sum_of_weights
            if isinstance(stored, StoredBin):
                problem += f" in bin {stored.bin!r} of {stored.histogram}, whose first bin is 1"
            raise DataError(f"Process {self.name!r} cannot be scaled to its xsec: {problem}.")
        return (self.settings.xsec or 1.0) / total

    @property
    def scale(self) -> float:
        """The factor from an event's `weight` to its physics weight."""
        if self.settings.role == "data":
            return 1.0
        return self.cross_section_scale * (self.settings.lumi or self.data.lumi)

    @property
    def total_weight(self) -> float:
        return self.scale * self.cut_flow[-1][2]

    def _sum_of_weights(self) -> float:
        """The sum before any selection: as stored or given, or else over all events read."""
        given = self.settings.sum_of_weights
        if isinstance(given, Stored):
            return sum(tally.stored_sum or 0.0 for tally in self.tallies.values())
        if given is not None:
            return given
        if self.data.generator_weight:
            lacking = [name for name, tally in self.tallies.items() if tally.generator_sum is None]
            if lacking:
                raise DataError(
                    f"Process {self.name!r}: {lacking[0]} lacks a column of data.generator_weight "
                    f"({self.data.generator_weight}). Correct it, or set its sum_of_weights."
                )
            return sum(tally.generator_sum or 0.0 for tally in self.tallies.values())
        bad = {
            name: tally.nonfinite_weights
            for name, tally in self.tallies.items()
            if tally.nonfinite_weights
        }
        if bad:
            raise DataError(
                f"Process {self.name!r} cannot be scaled to its xsec: before the selection, the "
                f"weight of {sum(bad.values()):,} events is not finite ({listing(bad, 3)}). Set "
                "data.generator_weight to the weight that every event has, such as genWeight."
            )
        return self.cut_flow[0][2]

    def describe_flow(self) -> str:
        steps = [f"{cut}: {count}" for cut, count, _ in self.cut_flow]
        if self.trainable[0] < self.events:
            steps.append(f"training_selection: {self.trainable[0]}")
        return listing(steps)


class Block(NamedTuple):
    """Events of one file, with their physics weights."""

    file: ProcessFile
    events: Events


class PreparedProcess(Totals):
    """The preprocessed files of one process.

    `repeats` gives, for each process that drops them, which of its events are repeats.
    """

    def __init__(
        self,
        data: DataSettings,
        settings: ProcessSettings,
        readings: Sequence[Reading],
        repeats: Callable[[], Mapping[str, Array]] | None = None,
    ) -> None:
        super().__init__(data, settings, {each.file.label: each.tally for each in readings})
        self.readings = readings
        self._repeats = repeats

    @property
    def dropped(self) -> Array | None:
        """Which events repeat earlier ones, if they are to be dropped."""
        return self._repeats()[self.name] if self._repeats and self.settings.drop_repeats else None

    def blocks(self, first_only: bool = False) -> Iterator[Block]:
        """Yield the events with their physics weights, and without the repeats that are dropped.

        `first_only` stops after the first block of each file, which shows its types.
        """
        done = 0
        for reading in self.readings:
            for events in islice(reading, 1 if first_only else None):
                rows = slice(done, done + len(events.weight))
                done = rows.stop
                keep = slice(None) if self.dropped is None else ~self.dropped[rows]
                kept = events.where(keep)
                yield Block(reading.file, kept._replace(weight=kept.weight * self.scale))


def gather_processes(data: DataSettings, readings: Iterable[Reading]) -> list[PreparedProcess]:
    """Group the nominal readings of all files."""
    by_name: dict[str, list[Reading]] = {process.name: [] for process in data.process_list()}
    for reading in readings:
        by_name[reading.file.process.name].append(reading)

    @cache
    def repeats() -> dict[str, Array]:
        collisions = [EventKeys(data, p) for p in data.process_list() if p.role == "data"]
        for keys in collisions:
            for events in chain.from_iterable(by_name[keys.process.name]):
                keys.add(events)
        return repeats_to_drop(data, collisions)

    return [PreparedProcess(data, p, by_name[p.name], repeats) for p in data.process_list()]


def common_inputs(processes: Sequence[Totals]) -> list[Input]:
    """The inputs that all files have. Raises if any two differ in theirs."""
    tallies = ((name, tally) for process in processes for name, tally in process.tallies.items())
    first, tally = next(tallies)
    for name, other in tallies:
        check_same_inputs(first, tally.inputs, name, other.inputs)
    return tally.inputs


def check_same_inputs(first: str, inputs: list[Input], name: str, others: list[Input]) -> None:
    if others != inputs:
        odd = sorted({found.name for found in set(others) ^ set(inputs)})
        raise DataError(f"{name} and {first} differ in shape: only one has {listing(odd)}.")
