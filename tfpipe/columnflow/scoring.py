"""Scoring columnflow's events, each with the model of its fold."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import awkward as ak
import law
import numpy as np
import pyarrow as pa
from columnflow.columnar_util import set_ak_column

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.base.names import plain_names
from tfpipe.base.runtime import full_precision
from tfpipe.base.session import as_guest
from tfpipe.columnflow.description import EMPTY, FILES, FORMAT_VERSION, NOTE, Description
from tfpipe.columnflow.tables import as_table, has_column
from tfpipe.events.results.prediction import EventPredictor
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.prediction import Choices
from tfpipe.recipes.stored import check_version
from tfpipe.sources.paths import find_files
from tfpipe.workflow.changes import changed_places
from tfpipe.workflow.record_files import read_fold_record
from tfpipe.workflow.version_folder import VersionFolder


class TrainedFold:
    """The model of one `fold`, from the `outputs` of its training."""

    def __init__(
        self, description: Description, outputs: Mapping[str, law.FileSystemFileTarget]
    ) -> None:
        with tempfile.TemporaryDirectory(prefix="tfpipe") as name, as_guest():
            version = VersionFolder(Path(name, "the model"))  # as a message calls it
            version.fold(0).mkdir(parents=True)
            for file in FILES:
                outputs[file].copy_to_local(str(version.fold(0) / file))
            self.fold = _checked_fold(description, version.fold(0) / NOTE, outputs[NOTE].uri())
            record = read_fold_record(version, 0)
            assert isinstance(record.settings, EventSettings)
            with record.training.code.imported():
                self._predictor = EventPredictor(
                    record.settings, record, lambda names, _: find_files(names)
                )

    def outputs(self, table: pa.Table) -> dict[str, Array]:
        """Score a table. The outputs of an event that the selection removes are `EMPTY`."""
        with as_guest(), full_precision():
            found = pa.concat_tables(self._predictor.predict_arrays(table, Choices()))
        is_selected = found["selected"].to_numpy()
        names = plain_names(found.drop_columns(["selected", "fold"]).column_names)
        return {
            plain: np.where(is_selected, found[name].to_numpy(), np.float32(EMPTY))
            for name, plain in names.items()
        }


def _checked_fold(description: Description, path: Path, place: str) -> int:
    """Return the fold that a note names, if its model was trained with this description.

    columnflow does not notice that the attributes of a model have changed.
    """
    note = json.loads(path.read_bytes())
    check_version(path, note["format_version"], FORMAT_VERSION)
    if changed := changed_places(note["model"], description.as_json()):
        raise ConfigError(
            f"The model beside {place} was trained with other {' and '.join(changed)}. Choose a "
            "new --version, or remove the outputs of cf.MLTraining."
        )
    return note["fold"]


def with_scores(
    description: Description,
    prefix: str,
    events: ak.Array,
    models: Sequence[TrainedFold],
    fold_indices: ak.Array,
) -> ak.Array:
    """The events with a column `<prefix>.<output>` for each output."""
    folds = ak.to_numpy(fold_indices).astype(np.int64)
    if unscored := sorted(set(np.unique(folds)) - {model.fold for model in models}):
        raise DataError(f"Some events are in fold {unscored[0]}, which has no model.")
    # Collision data have no weights and no truth. The scoring names any column that it does need.
    present = [route for route in description.columns if has_column(events, route)]
    table = as_table(events, [*description.inputs, *present])
    columns: dict[str, Array] = {}
    for model in models:
        is_held_out = folds == model.fold
        for name, values in model.outputs(table.filter(is_held_out)).items():
            if name not in columns:
                columns[name] = np.empty(len(folds), np.float32)
            columns[name][is_held_out] = values
    for name, values in columns.items():
        events = set_ak_column(events, (prefix, name), values)
    return events
