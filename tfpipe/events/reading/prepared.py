"""The preprocessed HDF5 file of one input file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import listing
from tfpipe.events.reading.events import Events, Tally
from tfpipe.events.reading.extraction import Extraction
from tfpipe.events.reading.inputs import Input, slot_inputs
from tfpipe.events.reading.request import Request, expand_patterns
from tfpipe.recipes.stored import append_rows, read_header, write_header
from tfpipe.sources.base import BLOCK_BYTES
from tfpipe.sources.opening import open_source

FORMAT = ("events", 2)


class PreparedFile:
    """Iterates over the stored events, as an `Extraction` does over those of the input."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = read_header(path, *FORMAT)
        self._request = header.get("request")  # version 1 has none, and less of a tally
        self.tally = Tally.from_header(header)
        self._stored_spectators = self.tally.spectators
        self._columns: list[int] | slice = slice(None)

    def __iter__(self) -> Iterator[Events]:
        source = open_source(self.path, engine="h5py")
        numbers = {name: self._stored_spectators.index(name) for name in self.tally.spectators}
        blocks = source.scan() if len(source) else [(0, source.blank())]
        for _, block in blocks:
            table = {name: np.asarray(column) for name, column in block.items()}
            spectators = {name: table[f"spectator_{number}"] for name, number in numbers.items()}
            weight = table["weight"]
            features = table.get("features", np.empty((len(weight), 0), np.float32))
            yield Events(
                features[:, self._columns],
                weight,
                table["event_id"],
                spectators,
                trainable=table.get("trainable"),
                truths=table.get("truths"),
            )

    def narrow_to(self, request: Request) -> bool:
        """Keep only the columns of a request for the same rows, if all of them are here."""
        if self._request is None:
            return False
        stored = Request.model_validate(self._request)
        tally = self.tally
        inputs = _inputs_for(request, stored, tally)
        if (
            inputs is None
            or request.using(stored.define, stored.defaults) != request
            or request.parameters != stored.parameters
            or not set(request.spectators) <= set(stored.spectators)
        ):
            return False
        names = {"weight", *(input_.name for input_ in inputs)}
        names |= {truth.column for truth in request.truths}
        if request.nonfinite == "drop" and not tally.nonfinite.keys() <= names:
            return False  # an input that is no longer wanted has cost events
        places = {input_: place for place, input_ in enumerate(tally.inputs)}
        self._columns = [places[input_] for input_ in inputs]
        self.tally = replace(
            tally,
            inputs=inputs,
            spectators=[name for name in request.spectators if name in tally.spectators],
            nonfinite={name: count for name, count in tally.nonfinite.items() if name in names},
            matches={key: found for key, found in tally.matches.items() if key in request.features},
            defaults_used=[name for name in tally.defaults_used if name in request.defaults],
        )
        return True


def _inputs_for(request: Request, stored: Request, tally: Tally) -> list[Input] | None:
    """The inputs that a request asks for, or `None` unless the stored file has them all."""
    flat: dict[tuple[str, str], list[Input]] = {}
    for input_ in tally.inputs:
        if input_.mask is None:
            flat.setdefault((input_.role, input_.origin), []).append(input_)
    features = expand_patterns(request, tally.matches)
    keys = [("number", name) for name in features]
    keys += [("category", name) for name in request.categorical]
    if not set(keys) <= flat.keys():
        return None
    inputs = [input_ for key in keys for input_ in flat[key]]
    for name, slots in request.objects.items():
        known = stored.objects.get(name)
        if known is None or slots.model_copy(update={"fields": known.fields}) != known:
            return None
        if not set(slots.fields) <= set(known.fields):
            return None
        inputs += slot_inputs(name, slots)
    return inputs + [Input(name, "number", name) for name in request.parameters]


def write_events(
    origin: Extraction | PreparedFile, request: Request, target: Path, is_blind: bool
) -> str:
    """Stream the selected events into a file, and return the end of a line for the log.

    With `is_blind`, that line counts nothing.
    """
    rows = len(origin.source) if isinstance(origin, Extraction) else origin.tally.cut_flow[0][1]
    row_bytes = 4 * max(1, len(origin.tally.inputs))
    chunk_rows = max(1, min(rows, BLOCK_BYTES // row_bytes))
    with h5py.File(target, "w", rdcc_nbytes=0) as file:
        for events in origin:
            columns = _stored_columns(events)
            if not origin.tally.inputs:  # HDF5 has no chunks without a width
                del columns["features"]
            append_rows(file, columns, chunk_rows)
        tally = origin.tally
        write_header(file, *FORMAT, vars(tally) | {"request": request.model_dump(mode="json")})
    how = f"read with {origin.source.engine}" if isinstance(origin, Extraction) else "copied"
    return how if is_blind else f"{how}: {_describe_counts(tally)}"


def _stored_columns(events: Events) -> dict[str, Array]:
    columns = {"features": events.features, "weight": events.weight, "event_id": events.event_id}
    for number, values in enumerate(events.spectators.values()):
        columns[f"spectator_{number}"] = values
    if events.trainable is not None:
        columns["trainable"] = events.trainable
    if events.truths is not None:
        columns["truths"] = events.truths
    return columns


def _describe_counts(tally: Tally) -> str:
    line = f"{tally.cut_flow[-1][1]:,} of {tally.cut_flow[0][1]:,} events"
    if tally.nonfinite:
        counts = listing(f"{name} {count:,}" for name, count in tally.nonfinite.items())
        line += f"; non-finite: {counts}"
    if tally.defaults_used:
        line += f"; defaults for {listing(tally.defaults_used)}"
    return line
