"""How a kind of data gets from the user's files to trained models and results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from tfpipe.base.errors import blaming
from tfpipe.base.summary import Summary
from tfpipe.recipes.job import Demands, Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.results import Result
from tfpipe.recipes.settings import RunSettings
from tfpipe.sources.paths import DataFile, find_files

KindSettings = TypeVar("KindSettings", bound=RunSettings)


class Recipe(ABC, Generic[KindSettings]):
    """Listing parts, preprocessing and checking must do without TensorFlow."""

    settings_type: ClassVar[type[RunSettings]]

    def __init__(self, settings: KindSettings, data_dir: Path) -> None:
        self.settings = settings
        self.data_dir = data_dir

    @property
    def folds(self) -> int:
        return 1

    @abstractmethod
    def parts(self) -> list[Part]: ...

    @abstractmethod
    def preprocess(self, part: Part, target: Path) -> str:
        """Write a part's HDF5 file, and return a line for the log."""

    @abstractmethod
    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        """Set up a fold."""

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        """Do once what all folds share."""
        return Jobs(partial(self.job, prepared), Demands(self.settings.training.memory_budget))

    @abstractmethod
    def write_synthetic(self, folder: Path) -> None:
        """Write the files that this kind's template names."""

    def check(self) -> tuple[list[Summary], list[str]]:
        """Return tables and warnings about the input, without TensorFlow."""
        rows = [
            {"file": str(file.path), "bytes": file.path.stat().st_size}
            for part in self.parts()
            for file in part.files
        ]
        return [Summary("Input files", rows)], []

    def results(self) -> Mapping[str, Result]:
        """What the kind makes of its trained models, by the name of the task that asks for it."""
        return {}

    def find(self, patterns: Sequence[str], setting: str) -> list[DataFile]:
        """Expand a `files` setting."""
        if self.settings.synthetic:  # they are named in full, and may not be written yet
            return [DataFile(self.data_dir / name, {}) for name in patterns]
        # A config from Windows separates folders with backslashes.
        names = [p if (self.data_dir / p).exists() else p.replace("\\", "/") for p in patterns]
        with blaming(setting):
            return find_files(names, self.data_dir)

    def data_files(self, key: str) -> list[DataFile]:
        """The files of the setting `data.<key>`, which may be unset."""
        patterns = getattr(self.settings.data, key)
        return self.find(patterns, f"data.{key}") if patterns else []

    def data_paths(self, key: str) -> list[Path]:
        return [file.path for file in self.data_files(key)]


AnyRecipe: TypeAlias = Recipe[Any]
