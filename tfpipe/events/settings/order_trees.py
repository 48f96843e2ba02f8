"""`order.Process` trees, into and out of the one form that tfpipe keeps processes in."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import order
from pydantic import ValidationError

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.settings.data import ClassSettings, DataSettings, ProcessSettings
from tfpipe.events.settings.processes import event_classes

# The settings of a process that an `order.Process` has no attribute for.
_IN_AUX = (
    "files",
    "share",
    "selection",
    "group",
    "role",
    "sum_of_weights",
    "weight",
    "define",
    "friends",
    "drop_repeats",
    "lumi",
    "subtract",
    "regions",
    "corrections",
    "lumi_mask",
)


def as_trees(data: DataSettings, energy: float) -> list[order.Process]:
    """A tree for each class, whose leaves are its processes."""
    ids = count(1)
    trees = []
    for event_class in event_classes(data, every_role=True):
        members = [found for found in data.every_process() if found.class_name == event_class.name]
        leaves = [_as_leaf(member, next(ids), energy) for member in members]
        if [member.name for member in members] == [event_class.name]:
            trees += leaves
        else:
            looks = {"label": event_class.label, "color": event_class.color}
            trees.append(order.Process(event_class.name, next(ids), processes=leaves, **looks))
    return trees


def _as_leaf(process: ProcessSettings, id_: int, energy: float) -> order.Process:
    return order.Process(
        process.name,
        id_,
        label=process.label or process.name,
        color=process.color,
        is_data=process.role == "data",
        xsecs={energy: process.xsec} if process.xsec else None,
        aux=process.model_dump(include=set(_IN_AUX), exclude_none=True),
    )


def from_trees(data: DataSettings, trees: Any) -> DataSettings:
    """The `data` section with the leaves of these trees as its processes.

    Each listed process, or each child of a single one, is a class; its leaves have files.
    """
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
        message = ": ".join(map(str, [*problem["loc"][:1], problem["msg"]]))
        raise ConfigError(f"{data.processes}: {message}") from None
    used = {leaf.class_name for leaf in leaves}
    classes = {tree.name: ClassSettings(**_looks(tree)) for tree in trees if tree.name in used}
    return data.model_copy(update={"processes": leaves, "classes": classes | data.classes})


def _leaves(process: order.Process, inherited: Json) -> Iterator[ProcessSettings]:
    """The settings of each leaf at or below a process."""
    # Children inherit no `aux`, so what holds for a whole branch is handed down here.
    inherited = inherited | _aux(process, ("class", "group"))
    for child in process.processes.values():
        yield from _leaves(child, inherited)
    if not process.has_processes:
        values = {"name": process.name, **inherited, **_own_settings(process), **_looks(process)}
        yield ProcessSettings.model_validate(values)


def _aux(process: order.Process, keys: Iterable[str]) -> Json:
    return {key: process.x(key) for key in keys if process.has_aux(key)}


def _own_settings(process: order.Process) -> Json:
    """The settings that a leaf states in its `aux` and its cross sections."""
    values = _aux(process, _IN_AUX)
    is_estimate = values.get("role") == "data_driven"
    if "files" not in values and not is_estimate:
        raise ConfigError(f"data.processes: the order.Process {process.name!r} needs x.files.")
    files = values.get("files", [])
    values["files"] = list(map(str, files)) if isinstance(files, list | tuple) else str(files)
    # Otherwise a number there means something else.
    if not is_estimate and not isinstance(values.get("weight"), str):
        values.pop("weight", None)
    values.setdefault("share", process.x("ml_process_weight", 1))
    energy = process.x("ecm", next(iter(process.xsecs), None))
    if len(process.xsecs) > 1 and not process.has_aux("ecm"):
        raise ConfigError(f"data.processes: {process.name!r} has several xsecs. Choose with x.ecm.")
    if process.xsecs:
        values["xsec"] = process.get_xsec(energy).nominal
    return values


def _looks(process: order.Process) -> Json:
    color = process.color
    if color:
        channels = bytes(round(255 * part) for part in color)
        color = f"#{channels.hex()}"
    return {"label": process.label, "color": color}
