"""`kind: fields` for the tasks. The files are read in place; only their statistics are stored."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.fields import climatology, layout
from tfpipe.fields.archive import Archive
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.evaluation import evaluate
from tfpipe.fields.forecast import Forecaster, Setting
from tfpipe.fields.prediction import FieldPredictor
from tfpipe.fields.settings import FieldSettings
from tfpipe.fields.splits import Splits, split_frames
from tfpipe.fields.static import static_fields, warn_of_unused
from tfpipe.fields.statistics import Statistic, channel_statistics
from tfpipe.fields.times import gaps
from tfpipe.fields.weights import row_weights, target_weights
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.reporting.results import scored_results
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile

FORMAT = ("field_statistics", 1)


class FieldRecipe(Recipe[FieldSettings]):
    """What the tasks need to train, score and apply a forecast of gridded fields."""

    settings_type = FieldSettings
    prediction_formats = ("nc",)
    prediction_choices = ("steps",)

    def parts(self) -> list[Part]:
        statistics, climatology = self._all_parts()
        is_anomaly = self.settings.model.type == "anomaly"
        return [statistics, climatology] if is_anomaly else [statistics]

    def _all_parts(self) -> list[Part]:
        """Return the statistics and the climatology, which the scores need for any model."""
        training = {path.resolve() for path in self.data_paths("files")}
        both = [path for path in self.data_paths("valid_files") if path.resolve() in training]
        if both:
            raise ConfigError(f"{both[0]} is in both data.files and data.valid_files.")
        data = self.settings.data
        by_file = data.valid_files is not None
        split = len(self.data_files("files")) if by_file else self.settings.split.test
        settings = {"format": FORMAT, "split": [by_file, split]}
        settings |= data.model_dump(include={"splits", "mean", "std"}, exclude_none=True)
        files = [*self.data_files("files"), *self.data_files("valid_files")]
        files += [entry for entry in self._static_entries() if isinstance(entry, DataFile)]
        for key in ("mean", "std"):
            if file := self._statistic_file(key):
                files.append(file)
        return [
            Part("statistics", files, settings | {"reader": 2}),
            Part("climatology", files, settings | {"format": climatology.FORMAT}),
        ]

    def _static_entries(self) -> list[DataFile | str]:
        """The files of `data.static`, and its entries that can only be the names of variables."""
        entries: list[DataFile | str] = []
        for text in self.settings.data.static or ():
            looks_like_path = set(text) & set("./\\*")
            if looks_like_path or (self.data_dir / text).exists():
                entries += self.find([text], "data.static")
            else:
                entries.append(text)
        return entries

    def _static(self) -> list[Location | str]:
        entries = self._static_entries()
        return [entry.path if isinstance(entry, DataFile) else entry for entry in entries]

    def _statistic_file(self, key: str) -> DataFile | None:
        """Return the file that `data.mean` or `data.std` names, if it names one."""
        value = getattr(self.settings.data, key)
        if not isinstance(value, str):
            return None
        files = self.find([value], f"data.{key}")
        if len(files) > 1:
            raise ConfigError(f"data.{key}: {value} is {len(files)} files. Name one.")
        return files[0]

    def _statistic(self, key: str) -> Statistic | None:
        file = self._statistic_file(key)
        return str(file.path) if file else getattr(self.settings.data, key)

    def validates_on_held_out(self) -> str | None:
        periods = self.settings.data.splits
        return None if periods and periods.stopping else super().validates_on_held_out()

    def _splits(self, only: Sequence[str] = ()) -> Splits:
        budget = self.settings.training.memory_budget // 2
        train = Archive(self.data_paths("files"), budget, only)
        valid_paths = self.data_paths("valid_files")
        valid = Archive(valid_paths, budget, train.channels) if valid_paths else None
        return split_frames(self.settings, train, valid)

    def preprocess(self, part: Part, target: Path) -> str:
        """Write the climatology or the statistics of the training frames, and say what it holds."""
        archive, span = self._splits().known
        frames = range(*span)
        if part.name == "climatology":
            fitted = climatology.fit_climatology(archive, frames)
            fitted.write(target)
            return f"the climatology, a mean and {len(fitted.periods)} waves in each cell"
        mean = self._statistic("mean")
        std = self._statistic("std")
        compute = partial(archive.statistics, frames)
        with h5py.File(target, "w") as file:
            file["mean"], file["std"] = channel_statistics(archive, mean, std, compute)
            header = {
                "channels": archive.channels,
                "training_frames": len(frames),
                "frames": archive.frames,
            }
            write_header(file, *FORMAT, header)
        channels = len(archive.channels)
        return f"the statistics of {channels} channels, for {len(frames):,} training frames"

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        archive = self._splits().known.archive
        training = self.settings.training
        outputs = self.settings.roles(archive.catalogue).outputs
        # The weights and the setting are made only for their errors and warnings.
        target_weights(archive, outputs, training.channel_weights or {})
        if training.area_weighted:
            row_weights(archive)
        self._setting(archive)
        with open_hdf5(prepared.paths[0]) as file:
            constant = np.array(archive.channels)[~(file["std"][()] > 0)]
        found = [f"{name} is constant or missing in every training frame." for name in constant]
        if not archive.times:
            return found
        breaks = gaps(archive.times.values)
        if len(breaks):
            found.append(f"The times have {len(breaks)} gaps, the first before frame {breaks[0]}.")
        return found

    def _setting(self, archive: Archive) -> Setting:
        static = static_fields(self._static(), self.settings.data.grid, archive)
        warn_of_unused(self._static(), archive)
        return Setting(layout.describe(archive), static)

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.fields.job import FieldJob

        statistics, *others = prepared.paths
        # A version goes on with the channels that its statistics were made for.
        splits = self._splits(read_header(statistics, *FORMAT)["channels"])
        with open_hdf5(statistics) as file:
            moments = file["mean"][()], file["std"][()]
        fitted = Climatology.read(others[0]) if others else None
        return FieldJob(self.settings, splits, moments, self._setting(splits.known.archive), fitted)

    def _forecaster(self, folder: Path) -> Forecaster:
        setting = Setting.read(folder)
        if setting is None:  # such a fold has read no levels
            plain = []
            for track in self._splits().known.archive.tracks:
                if not track[0].levels:
                    plain += track[0].channels
            setting = self._setting(self._splits(plain).known.archive)
        return Forecaster(self.settings, folder, setting)

    def results(self) -> dict[str, Result]:
        def score(record: Record, prepared: PreparedFiles, folder: Path) -> Json:
            archive, span = self._splits().held_out
            data = self.settings.data
            forecaster = self._forecaster(record.fold_folders[0])
            fitted = Climatology.read(prepared.further[0][1])
            return evaluate(forecaster, archive, range(*span), fitted, data, folder)

        def further_parts() -> list[Part]:
            _, climatology_part = self._all_parts()
            return [climatology_part]

        return scored_results(self, score, "tfpipe.fields.report", further_parts)

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> list[PredictionInput]:
        """Return one input, since all files are one series."""
        chosen = files or self.data_files("valid_files") or self.data_files("files")
        return [PredictionInput(chosen, choices.given())]

    def is_in_memory(self, data: object) -> bool:
        return hasattr(data, "dims")

    def predictor(self, record: Record) -> FieldPredictor:
        return FieldPredictor(self.settings, self._forecaster(record.fold_folders[0]))

    def write_synthetic(self, folder: Path) -> None:
        """Waves that travel around a globe, in three channels, with a patch of land in the last."""
        rng = np.random.default_rng(0)
        latitude = np.linspace(0, np.pi, 16)[:, None]
        longitude = np.arange(32) * np.pi / 16
        phases = rng.uniform(0, 2 * np.pi, (3, 5, 1, 1))
        start = 0
        waves = np.arange(1, 6)[:, None, None]
        for year, days in ((2019, 365), (2020, 366), (2021, 365)):
            time = np.arange(start, start + days)[:, None, None, None, None]
            start += days
            angle = waves * longitude - 0.21 * waves**0.8 * time + phases
            fields = (np.sin(angle) * np.sin(waves * latitude) / waves).sum(axis=2)
            fields = 280 + 10 * (fields + rng.normal(0, 0.02, fields.shape))
            fields[:, 2, 5:9, 10:16] = np.nan
            with h5py.File(folder / f"{year}.h5", "w") as file:
                file["fields"] = fields.astype(np.float32)
                file["fields"].attrs["channels"] = ["air", "ground", "sea"]


RECIPE = FieldRecipe
