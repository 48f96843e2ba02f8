"""The processes and classes of an analysis, and their shares of a batch."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tfpipe.base.errors import ConfigError, DataError, suggest
from tfpipe.events.expressions.parsing import check_definitions
from tfpipe.events.reading.request import parameters_of
from tfpipe.events.settings.data import ClassSettings, DataSettings, ProcessSettings


class EventClass(NamedTuple):
    """A class of processes, with the label, colour and mix that follow from the config."""

    name: str
    label: str
    color: str | None
    mix: str


def check_processes(data: DataSettings) -> None:
    """Raise unless the processes fit together, once trees have been turned into a list."""
    processes = data.every_process()
    counts = Counter(process.name for process in processes)
    if twice := [name for name in counts if counts[name] > 1]:
        raise ConfigError(f"data.processes: {counts[twice[0]]} processes are named {twice[0]!r}.")
    classes = dict.fromkeys(process.class_name for process in processes)
    if unknown := sorted(data.classes.keys() - classes):
        name = unknown[0]
        raise ConfigError(
            f"data.classes: no process has the class {name!r}. {suggest(name, classes)}"
        )
    if not data.with_role("train", "evaluate", "data_driven"):
        raise ConfigError("data.processes: name at least one process that is simulated.")
    for estimate in data.with_role("data_driven"):
        _check_estimate(data, estimate)
    for process in processes:
        if process.define:
            check_definitions(data.define | process.define)
    _check_parameters(data)


def _check_estimate(data: DataSettings, estimate: ProcessSettings) -> None:
    if not data.with_role("data"):
        raise ConfigError(f"Process {estimate.name!r} is data_driven, but none has role: data.")
    if not estimate.define and not estimate.selection:
        raise ConfigError(
            f"Process {estimate.name!r} would estimate the data from themselves. Say in its "
            "`define` how its events differ, as define: {opposite: q_1 * q_2 > 0}."
        )
    for process in data.process_list():
        check_definitions(data.define | process.define | estimate.define)


def _check_parameters(data: DataSettings) -> None:
    values = [parameters_of(data, process) for process in data.trained_processes()]
    if data.parameters and all(None in found.values() for found in values):
        raise ConfigError(
            f"data.parameters: no process to train on defines {data.parameters[0]!r}. Give each "
            f"signal its value, as define: {{{data.parameters[0]}: 300}}."
        )


def event_classes(data: DataSettings, every_role: bool = False) -> list[EventClass]:
    """The classes to train, in order of appearance. One with a single process takes its label."""
    processes = data.every_process() if every_role else data.trained_processes()
    classes = []
    for name in dict.fromkeys(process.class_name for process in processes):
        members = [process for process in processes if process.class_name == name]
        chosen = data.classes.get(name, ClassSettings())
        members_label = members[0].label if len(members) == 1 else None
        label = chosen.label or members_label or name
        color = chosen.color or next((process.color for process in members if process.color), None)
        classes.append(EventClass(name, label, color, data.mix_of(name)))
    return classes


def training_shares(data: DataSettings, yields: Mapping[str, float]) -> dict[str, float]:
    """The share of a batch for each process in `yields`, which holds their summed weights."""
    processes = [p for p in data.process_list() if p.name in yields]
    shares: dict[str, float] = {}
    for event_class in event_classes(data):
        parts = {
            process.name: yields[process.name] if event_class.mix == "xsec" else 1.0
            for process in processes
            if process.class_name == event_class.name
        }
        if odd := [name for name, part in parts.items() if part <= 0]:
            raise DataError(
                f"Process {odd[0]!r} cannot be mixed by xsec: its weights sum to {parts[odd[0]]:g}."
            )
        shares |= {name: part / sum(parts.values()) for name, part in parts.items()}
    weighted = {process.name: shares[process.name] * process.share for process in processes}
    return {name: share / sum(weighted.values()) for name, share in weighted.items()}
