"""Scoring every row of a table, with the selection, definitions and fold rule of a version."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, listing
from tfpipe.events.analysis import fold_rule
from tfpipe.events.data_settings import ProcessSettings
from tfpipe.events.folds import first_id
from tfpipe.events.models.interface import read_interface
from tfpipe.events.parameters import Point, scored_points
from tfpipe.events.preparing.extraction import Extraction, extract_file
from tfpipe.events.preparing.request import Request, request_for
from tfpipe.events.processes import event_classes
from tfpipe.events.results import prediction_inputs as inputs
from tfpipe.events.results.held_out import score_column
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings import EventSettings
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor
from tfpipe.recipes.results import Recorded
from tfpipe.sources.listing import list_arrays
from tfpipe.sources.opening import Tabular

_ROWS_PER_TABLE = 2**17


class _Scored(NamedTuple):
    """Selected rows, in rising order, and their values."""

    rows: Array
    columns: dict[str, Array]


class EventPredictor(TablePredictor):
    def __init__(self, settings: EventSettings, data_dir: Path, version: Recorded) -> None:
        self._settings, self._data_dir, self._version = settings, data_dir, version
        self._interface = read_interface(version.fold_folders[0])
        self._models = FoldModels(version.fold_folders, settings)
        self._classes = [class_.name for class_ in event_classes(settings.data)]
        self._points = scored_points(settings.data)

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        data, main = self._settings.data, source.files[0]
        name = inputs.name_in_version(main.path, self._data_dir, self._version.inputs)
        named = [p for p in data.process_list() if p.name in source.settings["processes"]]
        processes = named or inputs.processes_reading(data, name) or [inputs.unknown_process(data)]
        if len({process.group or data.group for process in processes}) > 1:
            raise ConfigError(
                f"{main.path} holds the trees of {listing(process.name for process in processes)}. "
                "Choose one as the process."
            )
        first = source.settings.get("first_id", first_id(self._label(name)))
        extractions = []
        for process in processes:
            friends, separate = data.friends + process.friends, list(source.files[1:])
            if (needed := sum(bool(friend.files) for friend in friends)) != len(separate):
                raise ConfigError(
                    f"{main.path} needs {needed} friend files, as the config's do, but has "
                    f"{len(separate)}. Name them as the friends."
                )
            files = [main, *(separate.pop(0) if friend.files else main for friend in friends)]
            request = self._request(process).model_copy(update={"first_id": first})
            extractions.append((process, extract_file(request, files, "h5py")))
        return self._tables(extractions, source.settings["at"])

    def predict_arrays(self, table: Tabular, choices: Choices) -> Iterator[pa.Table]:
        data = self._settings.data
        process = inputs.named_process(data, choices.process) or inputs.unknown_process(data)
        extraction = Extraction(self._request(process), list_arrays(table))
        return self._tables([(process, extraction)], choices.at)

    def _label(self, name: str) -> str:
        """As `file_labels` gave it for the training, or else the file's own name."""
        labels = (
            self._interface.files if self._interface and not self._version.released_rules else []
        )
        clashing = (
            label
            for label in labels
            if "/" in label and f"/{name}".endswith(f"/{label.lstrip('/')}")
        )
        return max(clashing, key=len, default=PurePath(name).name)

    def _request(self, process: ProcessSettings) -> Request:
        """Without the weights and spectators, and with the features that a pattern matched."""
        features = self._interface.features if self._interface else self._settings.data.features
        data = self._settings.data.model_copy(update={"features": features, "spectators": []})
        unweighted = process.model_copy(update={"role": "data", "sum_of_weights": None})
        return request_for(data, unweighted, self._settings.training.fold_rule)

    def _tables(
        self,
        extractions: Sequence[tuple[ProcessSettings, Extraction]],
        at: Mapping[str, float] | None,
    ) -> Iterator[pa.Table]:
        point, count = self._point(at), len(extractions[0][1].source)
        names = [score_column(name, p) for p in (None, *self._points) for name in self._classes]
        streams = [_in_ranges(self._scored(*pair, point), count) for pair in extractions[::-1]]
        for start in range(0, max(1, count), _ROWS_PER_TABLE):
            size = min(_ROWS_PER_TABLE, count - start)
            table = {"selected": np.zeros(size, bool), "fold": np.full(size, -1, np.int32)}
            table |= {name: np.full(size, -1, np.float32) for name in names}
            for stream in streams:  # the first process that selects a row has the last word
                for rows, columns in next(stream):
                    table["selected"][rows - start] = True
                    for name, values in columns.items():
                        table[name][rows - start] = values
            yield pa.table(table)

    def _point(self, at: Mapping[str, float] | None) -> Point | None:
        parameters = self._settings.data.parameters
        if at and set(at) != set(parameters):
            raise ConfigError(
                f"`at` names {listing(at)}, but the parameters are: {listing(parameters)}."
            )
        return (
            Point(tuple(parameters), tuple(float(at[name]) for name in parameters)) if at else None
        )

    def _scored(
        self, process: ProcessSettings, extraction: Extraction, point: Point | None
    ) -> Iterator[_Scored]:
        names, draw = (
            [each.name for each in extraction.tally.inputs],
            self._interface and self._interface.draw,
        )
        wanted = self._models.models[0].input_shape[1]
        if len(names) != wanted or (self._interface and names != self._interface.inputs):
            raise DataError(
                f"{extraction.source.name} gives the inputs {listing(names)}, but the model takes "
                f"{listing(self._interface.inputs) if self._interface else wanted}."
            )
        for rows, events in extraction.with_rows():
            fold = fold_rule(self._settings).held_out_by(events.event_id)
            features = (
                draw.filled_by_id(events.features, events.event_id) if draw else events.features
            )
            features, scorer = point.filled_in(features) if point else features, np.maximum(fold, 0)
            columns = self._models.columns(features, scorer, self._classes, self._points)
            yield _Scored(rows, {"fold": fold if process.role == "train" else scorer, **columns})


def _in_ranges(pieces: Iterator[_Scored], count: int) -> Iterator[list[_Scored]]:
    """Cut the pieces where the tables end, and yield those of each table."""
    piece = next(pieces, None)
    for stop in range(_ROWS_PER_TABLE, max(1, count) + _ROWS_PER_TABLE, _ROWS_PER_TABLE):
        found = []
        while piece is not None:
            cut = int(np.searchsorted(piece.rows, stop))
            found.append(_Scored(piece.rows[:cut], {k: v[:cut] for k, v in piece.columns.items()}))
            if cut < len(piece.rows):
                piece = _Scored(piece.rows[cut:], {k: v[cut:] for k, v in piece.columns.items()})
                break
            piece = next(pieces, None)
        yield found
