"""Reading the arrays of one process of a `MultiDataset`, whatever holds them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfpipe.base.errors import DataError, suggest
from tfpipe.pipeline.dataset import Batch
from tfpipe.sources.base import Source
from tfpipe.sources.located import LazyColumns
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.schema import MAX_NESTING

# Tuples and dicts, with a column name in place of each array.
Layout: TypeAlias = "str | tuple[Layout, ...] | dict[str, Layout]"

FIELDS = ("features", "target", "train_weights")


class ProcessData(NamedTuple):
    """The arrays of one process, as one flat source.

    Attributes:
        source: has a column for each array.
        layout: `(features, target, weights)`, with a column name in place of each array.
        weights: the column of the source that the layout's "train_weights" stands for.
    """

    source: Source
    layout: tuple[Layout, ...]
    weights: str

    def with_weights(self, columns: LazyColumns) -> LazyColumns:
        return columns | {"train_weights": columns[self.weights]}


def read_process(name: str, data: object, validating: bool) -> ProcessData:
    """View a source, a mapping or an object with the three fields as one flat source."""
    what = f"Process {name!r}"
    weights = "train_weights"
    if validating and _has_validation_weights(data):
        weights = "validation_weights"
    fields = ("features", "target", weights)
    if isinstance(data, Source):
        source = data
        layout = tuple(_source_layout(what, data, field) for field in fields)
    else:
        columns: dict[str, Any] = {}
        layout = tuple(_collect(field, _field(what, data, field), columns) for field in fields)
        source = ArraySource(columns, what)
    if not len(source):
        raise DataError(f"{what} has no rows. Leave it out, or loosen its selection.")
    of_features, of_target, of_weights = layout
    if not isinstance(of_weights, str):
        raise DataError(f"{what}: {weights} must be one array.")
    return ProcessData(source, (of_features, of_target, "train_weights"), weights)


def _has_validation_weights(data: Any) -> bool:
    if isinstance(data, Source):
        return "validation_weights" in data.schema
    if hasattr(data, "keys") and "validation_weights" in data.keys():  # noqa: SIM118
        return data["validation_weights"] is not None
    return getattr(data, "validation_weights", None) is not None


def map_layout(function: Callable[[str], tf.Tensor], layout: Layout) -> Batch:
    """Replace each column name in a layout."""
    if isinstance(layout, dict):
        return {key: map_layout(function, inner) for key, inner in layout.items()}
    if isinstance(layout, tuple):
        return tuple(map_layout(function, inner) for inner in layout)
    return function(layout)


def layout_columns(layout: Layout) -> Iterator[str]:
    """Yield the column names in a layout."""
    if isinstance(layout, str):
        yield layout
        return
    inner_layouts = layout.values() if isinstance(layout, dict) else layout
    for inner in inner_layouts:
        yield from layout_columns(inner)


def _field(what: str, data: Any, field: str) -> Any:
    if hasattr(data, field):
        return getattr(data, field)
    if hasattr(data, "keys"):
        if field in data.keys():  # noqa: SIM118  (a DotDict or NpzFile may lack __contains__)
            return data[field]
        raise DataError(f"{what} has no {field!r}. {suggest(field, map(str, data.keys()))}")
    raise DataError(f"{what} has no {field!r}: it is a {type(data).__name__}, and needs {FIELDS}.")


def _collect(name: str, value: Any, columns: dict[str, Any], depth: int = 0) -> Layout:
    """Add each array within a value to `columns` under its path, and return the value's layout."""
    if depth > MAX_NESTING:
        raise DataError(f"{name} is nested deeper than the limit of {MAX_NESTING}.")
    if isinstance(value, Mapping):
        return {
            key: _collect(f"{name}/{key}", inner, columns, depth + 1)
            for key, inner in value.items()
        }
    if isinstance(value, tuple):
        return tuple(
            _collect(f"{name}/{index}", inner, columns, depth + 1)
            for index, inner in enumerate(value)
        )
    columns[name] = value
    return name


def _source_layout(what: str, source: Source, field: str) -> Layout:
    """The layout of a field within a source. A group or struct of that name becomes a dict."""
    if field in source.schema:
        return field
    inner = [name for name in source.schema if name.startswith((f"{field}/", f"{field}."))]
    if not inner:
        raise DataError(f"{what}: {source.name} has no {field!r}. {suggest(field, source.schema)}")
    return {name[len(field) + 1 :]: name for name in inner}
