"""`to_dataset`: any source as a dataset of dicts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tfpipe.base.arrays import Column, Columns, DType, Jagged
from tfpipe.base.errors import ConfigError, DataError, check_choice, check_integer, suggest
from tfpipe.pipeline.dataset import SourceDataset, StreamDataset
from tfpipe.pipeline.loader import null_error
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.parts import PartStream
from tfpipe.pipeline.streams import Picked
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source
from tfpipe.sources.opening import Tabular, open_source


@describe_shared_words
def to_dataset(
    source: Tabular,
    batch_size: int,
    kind: str = "train",
    seed: int | None = 0,
    *,
    start_step: int = 0,
    shard: tuple[int, int] = (0, 1),
    sharding: str = "batches",
    pad: Mapping[str, int] | None = None,
    fill: Mapping[str, object] | None = None,
    memory_budget: int = DEFAULT_MEMORY_BUDGET,
    on_error: str = "raise",
) -> StreamDataset:
    """Return a `tf.data.Dataset` of `{column: batch}`, whose batch `k` follows from `seed` and `k`.

    Args:
        source: a source, or anything that `open_source` takes.
        batch_size: the rows in a global batch.
        sharding: `"batches"` gives the same global batches for any number of workers, but each
            decodes all blocks. With `"parts"` each decodes only its own part of the rows.
        pad: jagged columns to cut or pad with zeros to a length, each with a `{name}_mask`.
            Other jagged columns become `tf.RaggedTensor`s.
        fill: what each column's nulls stand for; a null list becomes empty. Without an entry, a
            null float is NaN and any other null is an error.
        {shared words}

    Example:
        train = to_dataset(open_source("events.h5"), 4096, pad={"jet_pt": 6})
    """
    options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
    source = open_source(source)
    lengths = dict(pad or {})
    fills = dict(fill or {})
    _check_columns(source, lengths, fills)
    finish = partial(_filled_and_padded, fills, lengths)
    if check_choice("sharding", sharding, ("batches", "parts")) == "parts":
        if not len(source):
            raise DataError(f"{source.name} has no rows.")
        stream = PartStream(source, options.key("rows"), finish, options.memory_budget)
        return StreamDataset(stream, options, rows=len(source), batch_size=batch_size)
    return SourceDataset(source, options, batch_size, finish)


def _filled_and_padded(
    fills: dict[str, object], lengths: dict[str, int], picked: Picked
) -> Columns:
    table = picked.columns
    table |= {name: _filled(table[name], value) for name, value in fills.items()}
    for name, length in lengths.items():
        lists = table[name]
        if not isinstance(lists, Jagged) or lists.nulls is not None:
            raise null_error(name)
        blank = "" if lists.dtype.hasobject else 0
        table[name], table[f"{name}_mask"] = lists.pad(length, blank)
    return table


def _check_columns(source: Source, lengths: dict[str, int], fills: dict[str, object]) -> None:
    """Raise if `pad` or `fill` does not suit the source, or if a column's nulls lack a fill."""
    for name in (*lengths, *fills):
        if name not in source.schema:
            raise DataError(f"{source.name} has no column {name!r}. {suggest(name, source.schema)}")
    for name, length in lengths.items():
        check_integer(f"pad[{name!r}]", length, 1, 2**24)
        if source.schema[name].depth != 1:
            raise ConfigError(
                f"pad needs a column of lists, but {name!r} is {source.schema[name]}."
            )
        if f"{name}_mask" in source.schema:
            raise ConfigError(f"pad would overwrite the column '{name}_mask' of {source.name}.")
    for name, value in fills.items():
        if not _holds(source.schema[name].dtype, value):
            raise ConfigError(f"fill[{name!r}] is {value!r}, which is no {source.schema[name]}.")
    for name, type_ in source.schema.items():
        if type_.has_nulls and type_.dtype.kind != "f" and name not in fills:
            raise DataError(f"{source.name}: {null_error(name)}")


def _holds(dtype: DType, value: Any) -> bool:
    """Whether a column of this type can hold a value: an integer one exactly."""
    if dtype.hasobject:
        return isinstance(value, str | bytes)
    try:
        stored = np.asarray(value).astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return False
    return stored.ndim == 0 and (dtype.kind not in "biu" or stored.item() == value)


def _filled(column: Column, value: Any) -> Column:
    if isinstance(column, Jagged):
        return Jagged(_filled(column.values, value), column.offsets)
    return np.ma.filled(column, value)
