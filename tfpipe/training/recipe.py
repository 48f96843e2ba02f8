"""The little that the tasks need from a kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from tfpipe.errors import blaming
from tfpipe.sources.paths import DataFile, find_files
from tfpipe.summary import Summary
from tfpipe.training.settings import RunSettings

if TYPE_CHECKING:
    from tfpipe.pipeline.dataset import StreamDataset

KindSettings = TypeVar("KindSettings", bound=RunSettings)


class Part(NamedTuple):
    """One branch of `Preprocess`. `settings` and `files` are all that its output depends on."""

    name: str
    files: Sequence[DataFile]
    settings: dict[str, Any]


class Job(ABC):
    """One fold's datasets and model."""

    @abstractmethod
    def training_data(self, start_step: int) -> "StreamDataset": ...

    @abstractmethod
    def validation_data(self) -> "StreamDataset": ...

    @abstractmethod
    def build_model(self) -> Any:
        """Return a new, built Keras model."""

    def build_training_model(self) -> Any:
        """Return `build_model`, or a faster one with the same weights that is never saved."""
        return self.build_model()

    @abstractmethod
    def objective(self) -> dict[str, Any]:
        """Return the loss and metrics, as arguments of `model.compile`."""

    def keras_batch(self, batch: Any) -> Any:
        """Return a batch as the model's `train_step` takes it."""
        return batch

    def steps_per_epoch(self, training_data: "StreamDataset") -> int:
        return training_data.steps_per_epoch

    def final_model(self, trained: Any) -> Any:
        """Return the model to save."""
        return trained

    def finish(self, trained: Any, folder: Path) -> dict[str, Any]:
        """Write any further outputs, and return the figures for `metrics.json`."""
        return {}


class Demands(NamedTuple):
    """What one fold needs, which decides how many train side by side.

    `one_thread` says that a step is too small to gain from more. It must follow from the config and
    the data alone: the number of threads decides the last bits of a sum.
    """

    data_bytes: int
    model_bytes: int = 2**31
    one_thread: bool = False


class Jobs(NamedTuple):
    """The work that all folds share is done. Only `for_fold` may start TensorFlow."""

    for_fold: Callable[[int], Job]
    demands: Demands


class Recipe(ABC, Generic[KindSettings]):
    """How one kind of data gets from the user's files to a `Job`. Only `job` needs TensorFlow."""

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
    def preprocess(self, index: int, target: Path) -> str:
        """Write a part's HDF5 file, and return a line for the log."""

    @abstractmethod
    def job(self, prepared: Sequence[Path], fold: int) -> Job:
        """Set up a fold, given the preprocessed file of each part."""

    def jobs(self, prepared: Sequence[Path]) -> Jobs:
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
