"""The processes and classes of an analysis, and their shares of a batch."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfpipe.base.errors import ConfigError, DataError, suggest
from tfpipe.events.settings import ClassSettings, DataSettings, ProcessSettings


class EventClass(NamedTuple):
    name: str
    label: str
    color: str | None
    mix: str


def check_processes(data: DataSettings) -> None:
    processes = process_list(data)
    for name, count in Counter(process.name for process in processes).items():
        if count > 1:
            raise ConfigError(f"data.processes: {count} processes are named {name!r}.")
    classes = list(dict.fromkeys(process.class_name for process in processes))
    if len(classes) < 2:
        raise ConfigError(f"data.processes: a classifier needs two classes or more, got {classes}.")
    if unknown := sorted(data.classes.keys() - set(classes)):
        name = unknown[0]
        raise ConfigError(
            f"data.classes: no process has the class {name!r}. {suggest(name, classes)}"
        )


def process_list(data: DataSettings) -> list[ProcessSettings]:
    assert not isinstance(data.processes, str), "the recipe has turned trees into a list"
    return data.processes


def event_classes(data: DataSettings) -> list[EventClass]:
    """The classes in order of appearance. One with a single process takes its label."""
    classes = []
    for name in dict.fromkeys(process.class_name for process in process_list(data)):
        members = [process for process in process_list(data) if process.class_name == name]
        chosen = data.classes.get(name, ClassSettings())
        label = chosen.label or (members[0].label if len(members) == 1 else None) or name
        color = chosen.color or next((process.color for process in members if process.color), None)
        classes.append(EventClass(name, label, color, chosen.mix or data.mix))
    return classes


def training_shares(data: DataSettings, yields: Sequence[float]) -> list[float]:
    """Each process's share of a batch, given its summed physics weights."""
    processes, shares = process_list(data), {}
    for event_class in event_classes(data):
        parts = {}
        for process, total in zip(processes, yields, strict=True):
            if process.class_name == event_class.name:
                parts[process.name] = total if event_class.mix == "xsec" else 1.0
        for name, part in parts.items():
            if part <= 0:
                raise DataError(
                    f"Process {name!r} cannot be mixed by xsec: its weights sum to {part:g}."
                )
            shares[name] = part / sum(parts.values())
    weighted = [shares[process.name] * process.share for process in processes]
    return [share / sum(weighted) for share in weighted]
