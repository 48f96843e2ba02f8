"""The index of a data frame that pandas saved through Arrow."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Columns
from tfpipe.sources.schema import ColumnType, select_columns

ROW_NUMBER = ColumnType(np.dtype(np.int64))


class FrameIndex:
    """Gives a frame's named index as a column, also where only its range is stored.

    An unnamed index is no column.
    """

    def __init__(self, schema: pa.Schema, rows: int) -> None:
        described = (schema.pandas_metadata or {}).get("index_columns", [])
        self._rows = rows
        self._ranges: dict[str, range] = {}
        for index in described:
            if not isinstance(index, dict) or index["name"] in (None, *schema.names):
                continue
            span = range(index["start"], index["stop"], index["step"])
            # Arrow copies the metadata into each slice of a table, where it no longer holds.
            if len(span) == rows:
                self._ranges[str(index["name"])] = span

    def select(
        self, place: object, wanted: Sequence[str] | None, stored: Sequence[str]
    ) -> dict[str, str]:
        """Choose among the index and the stored columns, as `select_columns` does.

        A job that had no rows may not have known their columns either, so its file is taken
        to have the wanted ones.
        """
        if wanted is None:
            stored = [name for name in stored if not name.startswith("__index_level_")]
        elif not self._rows and not stored:
            stored = wanted
        return select_columns(place, wanted, [*self._ranges, *stored])

    def read(self, start: int, stop: int) -> Columns:
        spans = self._ranges.items()
        return {name: np.arange(start, stop) * span.step + span.start for name, span in spans}
