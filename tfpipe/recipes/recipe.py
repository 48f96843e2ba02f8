"""How a kind of data gets from the user's files to trained models and results."""

import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar
from warnings import catch_warnings, simplefilter

import pyarrow as pa

from tfpipe.base.errors import ConfigError, blaming
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.recipes.job import Demands, Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles, Relatives
from tfpipe.recipes.prediction import Choices, PredictionInput, Predictor
from tfpipe.recipes.record import Record, shared_inputs
from tfpipe.recipes.results import Result
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Settings
from tfpipe.sources.locations import Location, is_url
from tfpipe.sources.opening import is_in_memory
from tfpipe.sources.paths import DataFile, find_files

if TYPE_CHECKING:
    import order

KindSettings = TypeVar("KindSettings", bound=RunSettings)


class Recipe(ABC, Generic[KindSettings]):
    """What a kind of data does with a version's settings.

    Listing parts, preprocessing and checking must do without TensorFlow. `rules` are those that
    the version has recorded, and are empty for a new one.

    Attributes:
        settings_type: checks the whole config.
        prediction_formats: the suffixes that `Predict` can write; the first is the default.
        prediction_choices: the parameters of `Predict` that have a meaning for this kind.
        prediction_options: checks the `--options` of `Predict`, if the kind has any.
    """

    settings_type: ClassVar[type[RunSettings]]
    prediction_formats: ClassVar[Sequence[str]] = ("parquet",)
    prediction_choices: ClassVar[Sequence[str]] = ()
    prediction_options: ClassVar[type[Settings] | None] = None

    def __init__(self, settings: KindSettings, data_dir: Path, rules: Json) -> None:
        self.settings = settings
        self.data_dir = data_dir
        self.rules = rules

    def rules_to_record(self) -> Json:
        """The choices that shape a new training, and that no setting states."""
        return {}

    @property
    def folds(self) -> int:
        return 1

    @abstractmethod
    def parts(self) -> Sequence[Part]: ...

    @abstractmethod
    def preprocess(self, part: Part, target: Path) -> str:
        """Write a part's HDF5 file, and return a line for the log."""

    def preprocess_with(self, part: Part, relatives: Sequence[Path], target: Path) -> str:
        """Write a part's file by `preprocess`, or by copying from one of its `relatives`.

        Those are files of the part's family. Returns a whole line for the log.
        """
        return f"Preprocessed {self.preprocess(part, target)}"

    @abstractmethod
    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        """Set up a fold."""

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        """Do once what all folds share."""
        training = self.settings.training
        return Jobs(partial(self.job, prepared), Demands(training.memory_budget), training)

    def validate(self, changed: Collection[str], prepared: PreparedFiles) -> None:
        """Raise if results cannot be made with the settings at the `changed` places.

        It must be quick. Any of the `prepared` files may be missing.
        """
        return None

    def validates_on_held_out(self) -> str | None:
        """Return a remedy if the rows that validate are also those that are scored."""
        if self.settings.split.stopping:
            return None
        return "Set training.stopping_fraction, to 0.1 for example."

    def check_start(self, earlier: Record, record: Record, prepared: PreparedFiles) -> None:
        """Raise if `earlier` has trained on what `record` holds out."""
        inputs = record.training.inputs
        shared = shared_inputs(earlier.training.inputs, inputs)
        if not shared:
            return
        same_files = shared == {name: name for name in inputs | earlier.training.inputs}
        same_split = earlier.settings.tested_rows() == self.settings.tested_rows()
        if not (same_files and same_split):
            raise ConfigError(
                f"--from-version: {earlier.name} has split {next(iter(shared))} in another way, so "
                "it may have trained on what is held out here. Keep its data, seed and fractions."
            )

    @abstractmethod
    def write_synthetic(self, folder: Path) -> None:
        """Write the files that this kind's template names."""

    def check(self, relatives: Relatives) -> tuple[list[Summary], list[str]]:
        """Return tables and warnings about the input, without TensorFlow."""
        with tempfile.TemporaryDirectory() as folder, catch_warnings(record=True) as caught:
            simplefilter("always", UserWarning)
            prepared = PreparedFiles(
                (part, Path(folder, f"{index}.h5")) for index, part in enumerate(self.parts())
            )
            rows = [
                {"part": part.name, "content": self.preprocess(part, path)}
                for part, path in prepared
            ]
            found = self.warnings(prepared)
        of_reading = [str(warning.message) for warning in caught]
        return [Summary("Data", rows)], list(dict.fromkeys([*of_reading, *found]))

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        """What `check` has to say of data that could be read. It raises what training would."""
        return []

    def results(self) -> Mapping[str, Result]:
        """What the kind makes of its trained models, by the name of the task that asks for it."""
        return {}

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> Sequence[PredictionInput]:
        """What `Predict` makes an output of. Without `files`, the configured ones."""
        if files is None:
            raise ConfigError(f"For kind: {self.settings.kind}, Predict needs --files.")
        return [PredictionInput([file], choices.given()) for file in files]

    def is_in_memory(self, data: object) -> bool:
        """Whether what `Version.predict` was given is the input itself, and not its files."""
        return is_in_memory(data)

    def predictor(self, record: Record) -> Predictor:
        raise self._offers_no("Predict")

    def table(self, prepared: PreparedFiles) -> pa.Table:
        """The preprocessed rows, under the user's names."""
        raise self._offers_no("table of events")

    def process_trees(self, ecm: float) -> list["order.Process"]:
        """Return the physics processes as trees, with each cross section filed under `ecm`."""
        raise ConfigError(f"The config has kind: {self.settings.kind}, which has no processes.")

    def held_out_figures(self, folder: Path) -> dict[str, tuple[float | None, float | None]]:
        """The figures of a version's folder that `tfpipe compare` shows, each with its error."""
        metrics = json.loads((folder / "EvaluateModel" / "metrics.json").read_text())
        return {name: (value, None) for name, value in metrics["headline"].items()}

    def _offers_no(self, what: str) -> ConfigError:
        return ConfigError(f"For kind: {self.settings.kind} there is no {what}.")

    def find(self, patterns: Sequence[str], setting: str) -> list[DataFile]:
        """Expand a `files` setting."""
        if self.settings.synthetic:  # they are named in full, and may not be written yet
            return [DataFile(self.data_dir / name, {}) for name in patterns]
        names = [self._with_forward_slashes(pattern) for pattern in patterns]
        with blaming(setting):
            return find_files(names, self.data_dir)

    def _with_forward_slashes(self, pattern: str) -> str:
        """Convert the backslashes with which a config from Windows separates folders."""
        if is_url(pattern) or (self.data_dir / pattern).exists():
            return pattern
        return pattern.replace("\\", "/")

    def data_files(self, key: str) -> list[DataFile]:
        """The files of the setting `data.<key>`, which may be unset."""
        patterns = getattr(self.settings.data, key)
        return self.find(patterns, f"data.{key}") if patterns else []

    def tokenizer_files(self) -> list[DataFile]:
        """The file that `data.tokenizer` names, unless that is a name on the hub, or unset."""
        name = getattr(self.settings.data, "tokenizer", None)
        return self.find([name], "data.tokenizer") if name and name.endswith(".json") else []

    def data_paths(self, key: str) -> list[Location]:
        return [file.path for file in self.data_files(key)]


AnyRecipe: TypeAlias = Recipe[Any]
