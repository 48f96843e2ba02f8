"""Scoring every row of a table, with the selection, definitions and fold rule of a version."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, listing
from tfpipe.events.models.interface import read_interface
from tfpipe.events.reading.extraction import Extraction
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.parameters import Point, at_point, scored_points
from tfpipe.events.reading.reader import Reading, read_as_process
from tfpipe.events.reading.recognition import named_process, unknown_process
from tfpipe.events.results.prediction_inputs import EventInput
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor
from tfpipe.recipes.record import Record
from tfpipe.sources.listing import Listing, list_arrays
from tfpipe.sources.opening import Tabular
from tfpipe.sources.paths import DataFile, Finder

_ROWS_PER_TABLE = 2**17


class _Scored(NamedTuple):
    """Selected rows, in rising order, and their values."""

    rows: Array
    columns: dict[str, Array]

    def where(self, chosen: slice) -> "_Scored":
        columns = {name: values[chosen] for name, values in self.columns.items()}
        return _Scored(self.rows[chosen], columns)


class EventPredictor(TablePredictor):
    """Gives each row of a table its fold and scores, or marks it as not selected."""

    def __init__(self, settings: EventSettings, record: Record, find: Finder) -> None:
        self._settings = settings
        self._record = record
        self._find = find
        fold_folders = record.fold_folders
        self._interface = read_interface(fold_folders[0])
        self._models = FoldModels(fold_folders, settings)
        self._objective = settings.objective()
        self._points = scored_points(settings.data)
        # A pattern stands for the columns that it matched in training, whatever this file has.
        self._features = self._interface.features if self._interface else settings.data.features

    def _read(self, file: ProcessFile, table: Listing | None = None) -> Reading:
        file = file._replace(find=self._find_as_trained)
        return read_as_process(self._settings, file, model_features=self._features, table=table)

    def _find_as_trained(self, patterns: Sequence[str], setting: str) -> list[DataFile]:
        """Find files, and raise if one has changed since the training.

        Another correction would give the model other inputs than it has learnt from.
        """
        files = self._find(patterns, setting)
        for file in files:
            if self._record.has_changed(file.path):
                raise DataError(
                    f"{setting}: {file.path} has changed since {self._record.name} was trained. "
                    "Restore it, or train a new version."
                )
        return files

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        assert isinstance(source, EventInput)
        readings = [self._read(file) for file in source.readers]
        return self._tables(readings, source.at)

    def predict_arrays(self, table: Tabular, choices: Choices) -> Iterator[pa.Table]:
        if choices.friends:
            raise ConfigError("friends go with files. Add their columns to the table instead.")
        data = self._settings.data
        process = named_process(data, choices.process) or unknown_process(data)
        file = ProcessFile(process, [], "The table", first_id=0, find=self._find)
        reading = self._read(file, table=list_arrays(table))
        return self._tables([reading], choices.at)

    def _tables(
        self, readings: Sequence[Reading], at: Mapping[str, float] | None
    ) -> Iterator[pa.Table]:
        """Yield a row for each of the file's, with the scores of any reading that selects it."""
        point = self._point(at)
        assert isinstance(readings[0].origin, Extraction)
        count = len(readings[0].origin.source)
        outputs = self._objective.outputs
        names = [
            at_point(output.name, each) for each in (None, *self._points) for output in outputs
        ]
        streams = [_in_ranges(self._scored(each, point), count) for each in reversed(readings)]
        for start in range(0, max(1, count), _ROWS_PER_TABLE):
            size = min(_ROWS_PER_TABLE, count - start)
            table = {"selected": np.zeros(size, bool), "fold": np.full(size, -1, np.int32)}
            table |= {name: np.full(size, self._objective.unselected, np.float32) for name in names}
            for stream in streams:  # the first process that selects a row has the last word
                for rows, columns in next(stream):
                    table["selected"][rows - start] = True
                    for name, values in columns.items():
                        table[name][rows - start] = values
            yield pa.table(table)

    def _point(self, at: Mapping[str, float] | None) -> Point | None:
        if not at:
            return None
        parameters = self._settings.data.parameters
        if set(at) != set(parameters):
            raise ConfigError(
                f"`at` names {listing(at)}, but the parameters are: {listing(parameters)}."
            )
        return Point(tuple(parameters), tuple(float(at[name]) for name in parameters))

    def _scored(self, reading: Reading, point: Point | None) -> Iterator[_Scored]:
        """Yield the selected rows block by block, with their fold and scores."""
        names = [each.name for each in reading.tally.inputs]
        width = self._models.models[0].input_shape[1]
        if len(names) != width or (self._interface and names != self._interface.inputs):
            raise DataError(
                f"{reading.file.label} gives the inputs {listing(names)}, but the model takes "
                f"{listing(self._interface.inputs) if self._interface else width}."
            )
        draw = self._interface.draw if self._interface else None
        for events in reading:
            features = events.features
            if draw:
                features = draw.filled_by_id(features, events.event_id)
            if point:
                features = point.filled_in(features)
            scorer = np.maximum(events.fold, 0)  # a single model also scores what it has seen
            columns = self._models.columns(features, scorer, self._objective.outputs, self._points)
            yield _Scored(events.rows, {"fold": events.fold, **columns})


def _in_ranges(pieces: Iterator[_Scored], count: int) -> Iterator[list[_Scored]]:
    """Cut the pieces where the tables end, and yield those of each table."""
    piece = next(pieces, None)
    for stop in range(_ROWS_PER_TABLE, max(1, count) + _ROWS_PER_TABLE, _ROWS_PER_TABLE):
        found = []
        while piece is not None:
            cut = int(np.searchsorted(piece.rows, stop))
            found.append(piece.where(slice(cut)))
            if cut < len(piece.rows):
                piece = piece.where(slice(cut, None))
                break
            piece = next(pieces, None)
        yield found
