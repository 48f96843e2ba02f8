"""`tfpipe.load`: a finished version in Python."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.prediction import Choices, Predictor
from tfpipe.sources.opening import Tabular, is_in_memory
from tfpipe.sources.paths import find_files
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.recorded import find_version, read_version
from tfpipe.workflow.run import RecordedRun
from tfpipe.workflow.shared_files import write_synthetic


class Version:
    """The trained folds of a version, with its settings. Get one from `load`.

    Attributes:
        folder: the version's folder.

    Example:
        version = tfpipe.load("store/v1")
        scores = version.predict("data/*.root")
    """

    def __init__(self, folder: Path, data_dir: Path | None) -> None:
        self.folder, self._run = folder, RecordedRun(folder, data_dir)

    def __repr__(self) -> str:
        return f"<Version {self.folder}: {self._run.recipe.settings.kind}>"

    @cached_property
    def _predictor(self) -> Predictor:
        return self._run.recipe.predictor(read_version(self.folder))

    def predict(
        self,
        data: Tabular,
        *,
        process: str | None = None,
        friends: str | Sequence[str] = (),
        at: Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Return `selected`, `fold` and the scores for each row, in order; -1 where not selected.

        Args:
            data: files, folders or globs; or a dict of arrays, structured array or data frame.
            process: the process whose tree, selection and definitions apply.
            friends: a glob for each friend that has files of its own.
            at: the value of each parameter of a parametrised network.
        """
        choices = Choices(process, [friends] if isinstance(friends, str) else friends, at)
        if is_in_memory(data):
            tables = list(self._predictor.predict_arrays(data, choices))
        else:
            inputs = self._run.recipe.prediction_inputs(find_files(data), choices)  # type: ignore[arg-type]
            tables = [table for source in inputs for table in self._predictor.predict(source)]
        scores = pa.concat_tables(tables).to_pandas()
        return scores.set_index(data.index) if isinstance(data, pd.DataFrame) else scores

    def events(self) -> pd.DataFrame:
        """Return the selected events, with their process, fold, physics weight and inputs.

        This needs the version's input files, unchanged.
        """
        run = self._run.afresh()
        write_synthetic(run.recipe)
        run.refuse_changes()
        with tempfile.TemporaryDirectory() as folder:
            files = []
            for index, (part, path) in enumerate(run.prepared):
                if not opens(path):
                    run.recipe.preprocess(part, path := Path(folder, f"{index}.h5"))
                files.append((part, path))
            return run.recipe.table(PreparedFiles(files)).to_pandas()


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
    return Version(
        find_version(version), Path(data_dir).expanduser().absolute() if data_dir else None
    )
