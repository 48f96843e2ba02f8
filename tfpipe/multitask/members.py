"""The tasks as members of a mixture, each with the columns that it gives."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tfpipe.base.errors import ConfigError, DataError, blaming, listing, suggest
from tfpipe.mixture.stream import Member
from tfpipe.multitask.cloze import check_labels, is_cloze, select_answer
from tfpipe.multitask.mapping import Map, Padding, TaskRows
from tfpipe.multitask.views import task_view
from tfpipe.pipeline.options import StreamOptions
from tfpipe.sources.base import Source
from tfpipe.sources.schema import ColumnType

Schema = dict[str, ColumnType]


def task_members(
    sources: Mapping[str, Source],
    maps: object,
    pad: Mapping[str, object] | None,
    options: StreamOptions,
) -> tuple[list[Member], dict[str, Schema]]:
    """Return a member for each task, and the columns of each by what a message calls it."""
    functions = _map_of_each(list(sources), maps)
    if not isinstance(pad, Mapping | None):
        raise ConfigError(f"pad must be a dict such as {{'tokens': 128}}, got {pad!r}.")
    paddings = {name: Padding.checked(name, given) for name, given in (pad or {}).items()}
    computed = {
        name: TaskRows(name, source, functions[name], paddings, options.key("map", name))
        for name, source in sources.items()
        if functions[name] or paddings
    }
    for column in paddings:
        _add_where_lacking(column, list(computed.values()))
    members = []
    schemas = {}
    for index, (name, source) in enumerate(sources.items()):
        rows = computed.get(name)
        view = partial(task_view, name, index)
        members.append(Member(name, source, view, rows.pieces if rows else None))
        schemas[f"task {name!r}"] = rows.schema if rows else _plain_schema(name, source)
    _require_same_columns(schemas)
    return members, schemas


def _map_of_each(tasks: list[str], maps: object) -> dict[str, Map | None]:
    """Return each task's map, from one for all tasks, a list in their order, or a dict."""
    if maps is None or callable(maps):
        return dict.fromkeys(tasks, maps)
    if isinstance(maps, Sequence) and len(maps) == len(tasks):
        maps = dict(zip(tasks, maps, strict=True))
    if not isinstance(maps, Mapping) or not all(f is None or callable(f) for f in maps.values()):
        raise ConfigError(f"map needs a function, or one for each of {listing(tasks)}.")
    unknown = [name for name in maps if name not in tasks]
    if unknown:
        raise ConfigError(
            f"map names {unknown[0]!r}, which is no task. {suggest(unknown[0], tasks)}"
        )
    return {name: maps.get(name) for name in tasks}


def _add_where_lacking(column: str, tasks: Sequence[TaskRows]) -> None:
    having = [task.schema[column] for task in tasks if column in task.schema]
    if not having:
        known = dict.fromkeys(name for task in tasks for name in task.schema)
        raise DataError(f"pad: no task has a column {column!r}. {suggest(column, known)}")
    for task in tasks:
        task.add_lacking(column, having[0])


def _plain_schema(name: str, source: Source) -> Schema:
    """Return the columns of a task whose rows are copied straight into the batch."""
    with blaming(f"Task {name!r}"):
        if "task" in source.schema:
            raise DataError(
                "it has a column 'task', which the task's index would replace. Rename it."
            )
        sample = source.blank()
        if is_cloze(source.schema):
            _check_all_labels(source)
            # Items that are stored as lists show their shape in a real row.
            sample = select_answer(source.read(0, 1))
    return {key: ColumnType.of(column) for key, column in sample.items()}


def _check_all_labels(source: Source) -> None:
    if source.in_memory and source.schema["target"].shape:
        for _, table in source.scan():
            check_labels(np.asarray(table["label"]), source.schema["target"].shape[0])


def _require_same_columns(schemas: Mapping[str, Schema]) -> None:
    first, *others = schemas
    for other in others:
        odd = sorted(schemas[other].keys() ^ schemas[first].keys())
        if odd:
            raise DataError(
                f"{other} and {first} differ in their columns: only one has {listing(odd)}. Give "
                "each task a map that returns the same columns."
            )
