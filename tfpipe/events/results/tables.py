"""Events as Arrow tables, under the names that the user gave."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.samples import PreparedProcess

OUR_COLUMNS = ("event_id", "file", "row", "process", "class", "fold", "weight")
TRAINABLE = "in_training_selection"


def free_name(name: str, taken: Iterable[str], prefix: str = "spectator") -> str:
    """The name for a column of the user's, with a prefix if it would replace one of ours."""
    return f"{prefix}_{name}" if name in taken else name


def event_table(
    process: PreparedProcess, file: ProcessFile, events: Events, further: Mapping[str, Array]
) -> pa.Table:
    """Our columns for some events of a file, then the `further` ones, then the spectators."""
    count = len(events.fold)
    columns = {"event_id": events.event_id, "file": pa.repeat(file.label, count)}
    if not process.data.event_id:
        columns["row"] = events.event_id - file.first_id
    columns |= {
        "process": pa.repeat(process.name, count),
        "class": pa.repeat(process.settings.class_name, count),
        "fold": events.fold.astype(np.int32),
        "weight": events.weight,
    }
    if process.data.training_selection:
        has_cuts = process.settings.role != "data" or process.data.is_trained(process.settings)
        is_cut = events.trainable is not None and has_cuts
        columns[TRAINABLE] = events.trainable if is_cut else np.zeros(count, bool)
    columns |= further
    for name, values in events.spectators.items():
        is_text = values.dtype.hasobject
        columns[free_name(name, columns)] = pa.array(values, pa.string() if is_text else None)
    return pa.table(columns)


def truth_columns(
    analysis: Analysis, process: PreparedProcess, truths: Array | None
) -> dict[str, Array]:
    """The truths of some events by their names, with NaN where an event has none."""
    if truths is None:
        return {}
    names = [truth.column for truth in analysis.objective.truths(process.settings)]
    return dict(zip(names, truths.T, strict=True))


def all_events(analysis: Analysis) -> pa.Table:
    """All selected events with their inputs. A background's parameters are NaN."""
    names = [free_name(each.name, OUR_COLUMNS, "input") for each in analysis.layout.inputs]
    tables = []
    for process in analysis.processes:
        for file, events in process.blocks():
            inputs = dict(zip(names, events.features.T, strict=True))
            inputs |= truth_columns(analysis, process, events.truths)
            tables.append(event_table(process, file, events, inputs))
    schema = common_schema(table.schema for table in tables)
    return pa.concat_tables(conformed(table, schema) for table in tables)


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """The types that hold the ids and spectators of every file."""
    try:
        return pa.unify_schemas(list(schemas), promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"A spectator differs in type between the files: {error}") from error


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A table in the common schema, with nulls for a spectator that collision data lack."""
    columns = [
        table[field.name] if field.name in table.schema.names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, names=schema.names).cast(schema)
