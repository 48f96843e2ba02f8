"""The model's inputs, and the other values of an event, as checked arrays."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Column, Jagged
from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions import operations
from tfpipe.events.expressions.scope import Scope
from tfpipe.events.settings import DataSettings, ObjectSettings

MAX_CATEGORY = 2**24  # the inputs are float32

_STACK_BYTES = 2**18


class Input(NamedTuple):
    """A column of the input matrix. `role` is "number", "category" or "mask".

    `origin` is its name in the config, and `mask` the input that says whether its slot is filled.
    """

    name: str
    role: str
    origin: str
    mask: str | None = None


def input_groups(data: DataSettings, scope: Scope) -> Iterator[tuple[list[Input], Array]]:
    """Yield neighbouring inputs and their values, of shape (events, inputs)."""
    for name in data.features:
        values = _fixed_size(f"feature {name!r}", scope.get(name))
        places = product(*map(range, values.shape[1:]))
        names = [f"{name}{list(place) or ''}" for place in places]
        yield [Input(item, "number", name) for item in names], values.reshape(-1, len(names))
    for name in data.categorical:
        values = _categories(name, scope.get(name), scope.rows)
        yield [Input(name, "category", name)], values[:, None]
    for name, settings in data.objects.items():
        with blaming(f"objects.{name}"):
            yield from _slots(name, settings, scope)


def stack(groups: list[Array], width: int) -> Array:
    """Join columns as float32, a few rows at a time so that the writes stay in the cache."""
    out = np.empty((len(groups[0]), width), np.float32)
    step = max(1024, _STACK_BYTES // (4 * width))
    with np.errstate(over="ignore"):
        for start in range(0, len(out), step):
            pieces = [group[start : start + step] for group in groups]
            np.concatenate(pieces, axis=1, out=out[start : start + step], casting="unsafe")
    return out


def _fixed_size(what: str, column: Column) -> Array:
    if isinstance(column, Jagged):
        raise DataError(
            f"{what} is a list per event. Reduce it with count, sum, min, max, any or [0] in "
            "`define`, or put it under `objects`."
        )
    with blaming(what):
        return np.asarray(operations.without_nulls(column))


def per_event(what: str, column: Column) -> Array:
    return _fixed_size(what, operations.as_lists(column))


def _categories(name: str, column: Column, rows: Array) -> Array:
    values = per_event(f"categorical {name!r}", column)
    wide = values.astype(np.float64)
    wrong = np.isfinite(wide) & ((wide != np.round(wide)) | (np.abs(wide) > MAX_CATEGORY))
    if wrong.any():
        raise DataError(
            f"categorical {name!r} is {values[wrong][0]} in row {rows[wrong][0]}, but categories "
            f"are whole numbers within ±{MAX_CATEGORY}."
        )
    return values


def event_ids(name: str, column: Column, rows: Array) -> Array:
    values = per_event(f"event_id {name!r}", column)
    if values.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        wrong = ~(np.abs(values) < exact) | (values != np.round(values))
        if wrong.any():
            raise DataError(
                f"event_id {name!r} is {values[wrong][0]} in row {rows[wrong][0]}, which is no "
                "exact integer. Store it as an integer column."
            )
    return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)


def spectator(name: str, column: Column) -> Array:
    if not isinstance(column, Jagged) and column.ndim == 1 and column.dtype.hasobject:
        return np.ma.filled(column, "")
    return per_event(f"spectator {name!r}", column)


def _slots(
    name: str, settings: ObjectSettings, scope: Scope
) -> Iterator[tuple[list[Input], Array]]:
    fields = {field: scope.get(field) for field in settings.fields}
    if settings.sort_by:
        fields[f"sort_by {settings.sort_by}"] = scope.evaluate(settings.sort_by)
    lists: list[Jagged] = []
    for field, column in fields.items():
        column = operations.as_lists(operations.without_nulls(column))
        if not isinstance(column, Jagged) or column.ndim != 2:
            raise DataError(f"{field!r} must be one list of numbers per event.")
        if lists and not np.array_equal(column.offsets, lists[0].offsets):
            raise DataError(f"the lists of {field!r} and {settings.fields[0]!r} differ in length.")
        lists.append(column)
    order = _sorted_items(lists.pop(), settings.ascending) if settings.sort_by else slice(None)
    masks = [f"{name}[{slot}].mask" for slot in range(settings.max)]
    for field, column in zip(settings.fields, lists, strict=True):
        with np.errstate(over="ignore"):
            items = Jagged(np.asarray(column.values, np.float32)[order], column.offsets)
        values, filled = items.pad(settings.max, settings.pad)
        inputs = [
            Input(f"{name}[{i}].{field}", "number", field, mask) for i, mask in enumerate(masks)
        ]
        yield inputs, values
    yield [Input(mask, "mask", name) for mask in masks], filled


def _sorted_items(keys: Jagged, ascending: bool) -> Array | slice:
    values = np.asarray(keys.values, np.float64) * (1 if ascending else -1)
    events = np.repeat(np.arange(len(keys)), keys.lengths)
    if ((values[1:] >= values[:-1]) | (events[1:] != events[:-1])).all():
        return slice(None)  # as most files store them
    return np.lexsort((values, events))
