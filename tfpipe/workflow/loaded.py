"""`tfpipe.load`: a finished version in Python."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tfpipe.base.errors import ConfigError
from tfpipe.base.runtime import full_precision
from tfpipe.base.session import as_guest
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.prediction import Choices, Prediction, Predictor
from tfpipe.sources.paths import find_files
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.opening import open_finished
from tfpipe.workflow.predicting import checked_choices
from tfpipe.workflow.shared_files import write_synthetic
from tfpipe.workflow.version_folder import find_version


class Version:
    """The trained folds of a version, with its settings. Get one from `load`.

    Attributes:
        folder: the version's folder.

    Example:
        version = tfpipe.load("store/v1")
        scores = version.predict("data/*.root")
    """

    def __init__(self, folder: Path, data_dir: Path | None) -> None:
        self.folder = folder
        self._record = open_finished(folder, data_dir).record
        self._models = self._record.model_states()

    def __repr__(self) -> str:
        return f"<Version {self.folder}: {self._record.settings.kind}>"

    @cached_property
    def _predictor(self) -> Predictor:
        if self._record.model_states() != self._models:
            raise ConfigError(
                f"The models in {self.folder} have been removed or replaced since it was loaded. "
                "Load it again."
            )
        return recipe_of(self._record).predictor(self._record)

    def predict(
        self,
        data: Any,
        *,
        process: str | None = None,
        friends: str | Sequence[str] = (),
        at: Mapping[str, float] | None = None,
        steps: int | None = None,
        task: str | None = None,
        neighbours: int | None = None,
        options: Mapping[str, object] | None = None,
    ) -> Prediction:
        """Apply the model to raw input, and return what `law run Predict` would write.

        Events get `selected`, `fold` and the scores for each row, in order; -1 where not selected.
        Fields give an `xarray.Dataset`, and every other kind a data frame.

        Args:
            data: files, folders or globs. Or, in memory: a dict of arrays, structured array or data
                frame (events, multitask); a list of sequences, or a dict of them by name
                (proteins); an `xarray.Dataset` (fields); a list of names (embeddings).
            process: events: the process whose tree, selection and definitions apply.
            friends: events: a glob for each friend that has files of its own.
            at: events: the value of each parameter of a parametrised network.
            steps: fields: the steps to forecast from the last frame.
            task: multitask: the task that the rows belong to.
            neighbours: embeddings: the nearest names to list, 10 by default.
            options: those of a kind from another package.
        """
        recipe = recipe_of(self._record)
        globs = [friends] if isinstance(friends, str) else friends
        given = Choices(process, globs, at, steps, task, neighbours, options)
        choices = checked_choices(recipe, given)
        with as_guest(), full_precision(), self._record.training.code.imported():
            if recipe.is_in_memory(data):
                return self._predictor.from_memory(data, choices)
            inputs = recipe.prediction_inputs(self._record, find_files(data), choices)
            return self._predictor.from_files(inputs)

    def events(self) -> pd.DataFrame:
        """Return the selected events, with their process, fold, physics weight and inputs.

        It reads the input files as they are now. Those that were trained on must be unchanged.
        """
        version = OpenVersion(self._record)
        write_synthetic(version.recipe)
        version.refuse_changes()
        with tempfile.TemporaryDirectory() as folder:
            files = []
            for index, (part, path) in enumerate(version.prepared()):
                if not opens(path):
                    path = Path(folder, f"{index}.h5")
                    version.recipe.preprocess(part, path)
                files.append((part, path))
            return version.recipe.table(PreparedFiles(files)).to_pandas()


def load(
    version: str | os.PathLike[str], data_dir: str | os.PathLike[str] | None = None
) -> Version:
    """Open a finished version. Predicting needs only its folder, wherever that is copied to.

    Args:
        version: its folder, or its name in the store.
        data_dir: the folder of its input files, if they have moved.

    Example:
        events = tfpipe.load("store/v1").events()
    """
    folder = find_version(version)
    return Version(folder, Path(data_dir).expanduser().absolute() if data_dir else None)
