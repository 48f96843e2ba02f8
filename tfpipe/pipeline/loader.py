"""Loading a span of steps as the flat arrays that TensorFlow takes."""

import warnings
from collections.abc import Iterator

import numpy as np

from tfpipe.base.arrays import Array, Column, Columns, DType, Jagged, join_tables
from tfpipe.base.errors import DataError
from tfpipe.order.schedule import NO_ROWS, Schedule
from tfpipe.pipeline.streams import Stream
from tfpipe.sources.schema import ColumnType

MAX_SKIPS_IN_A_ROW = 100

_SPAN_ROWS = 2**17


class SpanLoader:
    """Reads many steps in one call. With `skip_errors`, a step that cannot be read is left out."""

    def __init__(self, stream: Stream, schedule: Schedule, skip_errors: bool) -> None:
        self._stream = stream
        self._schedule = schedule
        self._skip_errors = skip_errors
        self._blank = stream.read(NO_ROWS)
        self.schema = {name: ColumnType.of(column) for name, column in self._blank.items()}
        fixed = sum(type_.row_bytes for type_ in self.schema.values())
        rows = min(_SPAN_ROWS, stream.span_bytes // max(fixed, stream.row_bytes))
        self.steps_per_span = max(1, rows // max(1, len(schedule.slots)))
        self.skipped_steps: set[int] = set()
        # Only the text: a traceback would hold the iterator, which must not die on its own thread.
        self.last_error: str | None = None

    def flat_types(self) -> list[DType]:
        """The type of each array that `load` returns."""
        return [array.dtype for array in self._flatten(self._blank, 0, 0)]

    def load(self, first_step: int) -> list[Array]:
        """Return (steps, rows), and then each column: (steps, rows, ...), or offsets and values."""
        span = self._schedule.span(first_step, self.steps_per_span)
        try:
            return self._flatten(self._stream.read(span), len(span.steps), len(span.slots))
        except DataError as error:
            if not self._skip_errors:
                self.last_error = str(error)
                raise
        tables = [table for step in span.steps for table in self._read_or_skip(step)]
        return self._flatten(join_tables(tables or [self._blank]), len(tables), len(span.slots))

    def _read_or_skip(self, step: int) -> Iterator[Columns]:
        """Yield the batch of one step, or nothing, with a warning, if it cannot be read."""
        try:
            yield self._stream.read(self._schedule.span(step, 1))
        except DataError as error:
            self.skipped_steps.add(step)
            if all(step - back in self.skipped_steps for back in range(MAX_SKIPS_IN_A_ROW)):
                message = f"Gave up after {MAX_SKIPS_IN_A_ROW} skipped batches in a row: {error}"
                self.last_error = message
                raise DataError(message) from error
            warnings.warn(f"Skipped the batch of step {step}: {error}", stacklevel=1)

    def _flatten(self, table: Columns, steps: int, rows: int) -> list[Array]:
        flat = [np.array([steps, rows])]
        for name, type_ in self.schema.items():
            parts = _plain_arrays(name, table[name])
            if type_.depth:
                flat += parts
            else:
                flat.append(parts[0].reshape(steps, rows, *type_.shape))
        return flat


def null_error(name: str) -> DataError:
    return DataError(
        f"Column {name!r} has nulls, which TensorFlow cannot hold. Say what they stand for, as in "
        f"to_dataset(..., fill={{{name!r}: value}})."
    )


def _plain_arrays(name: str, column: Column) -> list[Array]:
    """A column as arrays that TensorFlow can hold: the offsets of each level, then the values."""
    if isinstance(column, Jagged):
        if column.nulls is not None:
            raise null_error(name)
        return [column.offsets, *_plain_arrays(name, column.values)]
    if column.dtype.type in (np.longdouble, np.clongdouble):
        raise DataError(
            f"Column {name!r} is {column.dtype}, which TensorFlow cannot hold. Convert it to "
            "double precision, or leave it out."
        )
    if np.ma.is_masked(column) and column.dtype.kind != "f":
        raise null_error(name)
    values = np.ma.filled(column, np.nan) if np.ma.is_masked(column) else np.asarray(column)
    return [values.view(np.int64) if values.dtype.kind in "Mm" else values]
