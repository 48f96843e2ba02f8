"""The processes and classes of an analysis, from the YAML list or from `order.Process` trees."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import order
from pydantic import ValidationError

from tfpipe.errors import ConfigError, DataError, suggest
from tfpipe.events.settings import ClassSettings, DataSettings, ProcessSettings
from tfpipe.training.user_code import load_object

_FROM_AUX = ("files", "share", "selection", "group")


class EventClass(NamedTuple):
    name: str
    label: str
    color: str | None
    mix: str


def resolve_processes(data: DataSettings) -> DataSettings:
    """Return the settings with their processes as a checked list."""
    if isinstance(data.processes, str):
        data = _from_trees(data, load_object("data.processes", data.processes))
    processes = process_list(data)
    for name, count in Counter(process.name for process in processes).items():
        if count > 1:
            raise ConfigError(f"data.processes: {count} processes are named {name!r}.")
    classes = list(dict.fromkeys(process.class_name for process in processes))
    if len(classes) < 2:
        raise ConfigError(f"data.processes: a classifier needs two classes or more, got {classes}.")
    for name in data.classes.keys() - set(classes):
        raise ConfigError(
            f"data.classes: no process has the class {name!r}. {suggest(name, classes)}"
        )
    return data


def process_list(data: DataSettings) -> list[ProcessSettings]:
    assert not isinstance(data.processes, str), "resolve_processes comes first"
    return data.processes


def event_classes(data: DataSettings) -> list[EventClass]:
    """The classes in order of appearance. One with a single process takes its label."""
    classes = []
    for name in dict.fromkeys(process.class_name for process in process_list(data)):
        members = [process for process in process_list(data) if process.class_name == name]
        own = data.classes.get(name, ClassSettings())
        label = own.label or (members[0].label if len(members) == 1 else None) or name
        color = own.color or next((process.color for process in members if process.color), None)
        classes.append(EventClass(name, label, color, own.mix or data.mix))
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


def _from_trees(data: DataSettings, trees: Any) -> DataSettings:
    """Each listed process, or each child of a single one, is a class; its leaves have files."""
    trees = trees() if callable(trees) else trees
    if isinstance(trees, order.Process):
        trees = trees.processes.values()
    trees = list(trees) if isinstance(trees, Iterable) else [trees]
    if not all(isinstance(tree, order.Process) for tree in trees):
        raise ConfigError(f"data.processes: {data.processes} must hold order.Process objects.")
    try:
        leaves = [leaf for tree in trees for leaf in _leaves(tree, {"class": tree.name})]
    except ValidationError as error:
        problem = error.errors()[0]
        raise ConfigError(f"{data.processes}: {problem['loc'][0]}: {problem['msg']}") from None
    used = {leaf.class_name for leaf in leaves}
    classes = {tree.name: ClassSettings(**_looks(tree)) for tree in trees if tree.name in used}
    return data.model_copy(update={"processes": leaves, "classes": classes | data.classes})


def _leaves(process: Any, inherited: dict[str, Any]) -> Iterator[ProcessSettings]:
    # Children inherit no `aux`, so what holds for a whole branch is handed down here.
    inherited = inherited | {
        key: process.x(key) for key in ("class", "group") if process.has_aux(key)
    }
    for child in process.processes.values():
        yield from _leaves(child, inherited)
    if process.has_processes:
        return
    values = {key: process.x(key) for key in _FROM_AUX if process.has_aux(key)}
    if "files" not in values:
        raise ConfigError(f"data.processes: the order.Process {process.name!r} needs x.files.")
    files = values["files"]
    values["files"] = list(map(str, files)) if isinstance(files, list | tuple) else str(files)
    values.setdefault("share", process.x("ml_process_weight", 1))
    energy = process.x("ecm", next(iter(process.xsecs), None))
    if len(process.xsecs) > 1 and not process.has_aux("ecm"):
        raise ConfigError(f"data.processes: {process.name!r} has several xsecs. Choose with x.ecm.")
    if process.xsecs:
        values["xsec"] = process.get_xsec(energy).nominal
    yield ProcessSettings.model_validate(
        {"name": process.name, **inherited, **values, **_looks(process)}
    )


def _looks(process: Any) -> dict[str, Any]:
    return {
        "label": process.label,
        "color": process.color and "#" + bytes(round(255 * part) for part in process.color).hex(),
    }
