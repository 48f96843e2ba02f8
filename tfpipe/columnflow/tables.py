"""From columnflow's events to a table that tfpipe reads."""

from collections.abc import Iterable

import awkward as ak
import pyarrow as pa
from columnflow.columnar_util import Route, has_ak_column

from tfpipe.base.errors import DataError
from tfpipe.columnflow.description import EMPTY, SEED


def as_table(events: ak.Array, routes: Iterable[str]) -> pa.Table:
    """A column named after each route, and the seeds, which serve as the ids of the events."""
    columns = {route: column(events, route) for route in (*routes, SEED)}
    return pa.table(
        {name: ak.to_arrow(each, extensionarray=False) for name, each in columns.items()}
    )


def column(events: ak.Array, route: str) -> ak.Array:
    """Return the values of a route. An event that lacks the item that it asks for has `EMPTY`."""
    try:
        values = Route(route).apply(events, int(EMPTY))
    except (ak.errors.FieldNotFoundError, ValueError, IndexError) as error:
        raise DataError(
            f"the events have no {route}: {str(error).splitlines()[0]}. Keep that column in the "
            "reduction, or add its producer."
        ) from None
    return ak.to_packed(values)


def has_column(events: ak.Array, route: str) -> bool:
    fields = [field for field in Route(route).fields if isinstance(field, str)]
    return has_ak_column(events, fields)
