"""The events of one process over all its files, and their scale to physics weights."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.events.data_settings import DataSettings, ProcessSettings, StoredSum
from tfpipe.events.folds import combined_id
from tfpipe.events.parameters import point_of
from tfpipe.events.preparing.extraction import CutFlow, Events, Tally
from tfpipe.events.preparing.inputs import Input
from tfpipe.events.preparing.prepared import PreparedFile
from tfpipe.events.preparing.repeats import RowHashes, is_repeat


class Totals:
    """What follows from the tallies of a process, by the label of each file."""

    def __init__(
        self, data: DataSettings, settings: ProcessSettings, tallies: dict[str, Tally]
    ) -> None:
        self.data, self.settings, self.name, self.tallies = data, settings, settings.name, tallies
        steps = zip(*(tally.cut_flow for tally in tallies.values()), strict=True)
        self.cut_flow: CutFlow = [
            [step[0][0], sum(file[1] for file in step), sum(file[2] for file in step)]
            for step in steps
        ]
        self.point = point_of(data, settings)

    @property
    def events(self) -> int:
        return self.cut_flow[-1][1]

    @cached_property
    def cross_section_scale(self) -> float:
        """`xsec / S`. Without the luminosity, which then moves no share even in its last bit."""
        if self.settings.xsec is None and self.settings.sum_of_weights is None:
            return 1.0
        total = self._sum_of_weights()
        if not 0 < total < math.inf:
            raise DataError(
                f"Process {self.name!r} cannot be scaled to its xsec: its weights sum to {total:g}."
            )
        return (self.settings.xsec or 1.0) / total

    @property
    def scale(self) -> float:
        """From `weight` to the physics weight."""
        return 1.0 if self.settings.role == "data" else self.cross_section_scale * self.data.lumi

    @property
    def total_weight(self) -> float:
        return self.scale * self.cut_flow[-1][2]

    def _sum_of_weights(self) -> float:
        given = self.settings.sum_of_weights
        if isinstance(given, StoredSum):
            return sum(tally.stored_sum or 0.0 for tally in self.tallies.values())
        if given is not None:
            return given
        if self.data.generator_weight:
            if lacking := [name for name, t in self.tallies.items() if t.generator_sum is None]:
                raise DataError(
                    f"Process {self.name!r}: {lacking[0]} lacks a column of data.generator_weight "
                    f"({self.data.generator_weight}). Correct it, or set its sum_of_weights."
                )
            return sum(tally.generator_sum or 0.0 for tally in self.tallies.values())
        if bad := {name: n for name, t in self.tallies.items() if (n := t.nonfinite_weights)}:
            raise DataError(
                f"Process {self.name!r} cannot be scaled to its xsec: before the selection, the "
                f"weight of {sum(bad.values()):,} events is not finite ({listing(bad, 3)}). Set "
                "data.generator_weight to the weight that every event has, such as genWeight."
            )
        return self.cut_flow[0][2]

    def describe_flow(self) -> str:
        return listing(f"{cut}: {count}" for cut, count, _ in self.cut_flow)


class EventKeys:
    """What tells the events of a process apart: their ids, and their values."""

    def __init__(self, data: DataSettings) -> None:
        self._id_columns, self._ids = data.id_columns, [np.empty(0, np.int64)]
        self.rows = RowHashes(len(data.parameters))

    def add(self, events: Events) -> None:
        self.rows.add(events)
        if len(self._id_columns) > 1:
            self._ids.append(combined_id([events.spectators[name] for name in self._id_columns]))
        elif self._id_columns:
            self._ids.append(events.event_id.astype(np.int64))

    @property
    def ids(self) -> Array:
        return np.concatenate(self._ids)

    def repeats_by_chance(self) -> float:
        return self.rows.chance() * len(self.rows.values) ** 2 / 2

    def to_drop(self, process: str) -> Array:
        if self._id_columns:
            return is_repeat(self.ids)
        repeated = is_repeat(self.rows.values)
        if repeated.any() and self.repeats_by_chance() > 0.1:
            raise DataError(
                f"Process {process!r}: drop_repeats could drop different events that agree by "
                "chance. Set data.event_id, or add spectators that tell them apart."
            )
        return repeated


class Block(NamedTuple):
    """Events of one file, with their physics weights."""

    file: str
    events: Events


class PreparedProcess(Totals):
    """The preprocessed files of one process, by their labels."""

    def __init__(
        self, data: DataSettings, settings: ProcessSettings, files: dict[str, PreparedFile]
    ) -> None:
        super().__init__(data, settings, {label: file.tally for label, file in files.items()})
        self.files = files

    @cached_property
    def dropped(self) -> Array | None:
        """Which events repeat earlier ones, if they are to be dropped."""
        if not self.settings.drop_repeats:
            return None
        keys = EventKeys(self.data)
        for file in self.files.values():
            for events in file:
                keys.add(events)
        return keys.to_drop(self.name)

    def blocks(self, first_only: bool = False) -> Iterator[Block]:
        """`first_only` stops after the first of each file, which shows its types."""
        done = 0
        for label, file in self.files.items():
            for features, weight, ids, spectators in islice(file, 1 if first_only else None):
                done += len(ids)
                keep = (
                    slice(None) if self.dropped is None else ~self.dropped[done - len(ids) : done]
                )
                kept = {name: values[keep] for name, values in spectators.items()}
                yield Block(
                    label, Events(features[keep], weight[keep] * self.scale, ids[keep], kept)
                )


def common_inputs(processes: Sequence[Totals]) -> list[Input]:
    tallies = ((name, tally) for process in processes for name, tally in process.tallies.items())
    first, tally = next(tallies)
    for name, other in tallies:
        check_same_inputs(first, tally.inputs, name, other.inputs)
    return tally.inputs


def check_same_inputs(first: str, inputs: list[Input], name: str, others: list[Input]) -> None:
    if others != inputs:
        odd = sorted({found.name for found in set(others) ^ set(inputs)})
        raise DataError(f"{name} and {first} differ in shape: only one has {listing(odd)}.")
