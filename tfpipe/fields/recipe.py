"""`kind: fields` for the tasks. The files are read in place; only their statistics are stored."""

from collections.abc import Collection, Sequence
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
from tfpipe.fields.settings import FieldSettings
from tfpipe.fields.splits import Splits, split_frames
from tfpipe.fields.static import static_fields
from tfpipe.fields.times import gaps
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.reporting.results import scored_results
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.paths import DataFile

FORMAT = ("field_statistics", 1)


class FieldRecipe(Recipe[FieldSettings]):
    settings_type = FieldSettings
    prediction_formats = ("nc",)
    prediction_choices = ("steps",)

    def parts(self) -> list[Part]:
        statistics, climatology = self._all_parts()
        is_anomaly = self.settings.model.type == "anomaly"
        return [statistics, climatology] if is_anomaly else [statistics]

    def _all_parts(self) -> list[Part]:
        training = {path.resolve() for path in self.data_paths("files")}
        if both := [path for path in self.data_paths("valid_files") if path.resolve() in training]:
            raise ConfigError(f"{both[0]} is in both data.files and data.valid_files.")
        by_file = self.settings.data.valid_files is not None
        split = (
            len(self.data_files("files")) if by_file else self.settings.training.validation_fraction
        )
        files = [
            *self.data_files("files"),
            *self.data_files("valid_files"),
            *self.data_files("static"),
        ]
        settings = {"format": FORMAT, "split": [by_file, split]}
        return [
            Part("statistics", files, settings | {"reader": 2}),
            Part("climatology", files, settings | {"format": climatology.FORMAT}),
        ]

    def _splits(self, only: Collection[str] = ()) -> Splits:
        budget = self.settings.training.memory_budget // 2
        train, valid = (self.data_paths(key) for key in ("files", "valid_files"))
        return split_frames(
            self.settings,
            Archive(train, budget, only),
            Archive(valid, budget, only) if valid else None,
        )

    def preprocess(self, part: Part, target: Path) -> str:
        archive, (_, frames) = self._splits().known
        if part.name == "climatology":
            (fitted := climatology.fit_climatology(archive, frames)).write(target)
            return f"the climatology, a mean and {len(fitted.periods)} waves in each cell"
        with h5py.File(target, "w") as file:
            file["mean"], file["std"] = archive.statistics(range(frames))
            header = {
                "channels": archive.channels,
                "training_frames": frames,
                "frames": archive.frames,
            }
            write_header(file, *FORMAT, header)
        return f"the statistics of {len(archive.channels)} channels over {frames:,} training frames"

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        archive, data = self._splits().known.archive, self.settings.data
        archive.channel_numbers("data.in_channels", data.in_channels)
        archive.channel_numbers("data.out_channels", data.out_channels)
        self._setting(archive)
        with open_hdf5(prepared.paths[0]) as file:
            constant = np.array(archive.channels)[~(file["std"][()] > 0)]
        found = [f"{name} is constant or missing in every training frame." for name in constant]
        if archive.times and len(breaks := gaps(archive.times.values)):
            found.append(f"The times have {len(breaks)} gaps, the first before frame {breaks[0]}.")
        return found

    def _setting(self, archive: Archive) -> Setting:
        static = static_fields(self.data_paths("static"), self.settings.data.grid, archive)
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
        if (setting := Setting.read(folder)) is None:  # such a fold has read no levels
            variables = (track[0] for track in self._splits().known.archive.tracks)
            plain = [name for one in variables if not one.levels for name in one.channels]
            setting = self._setting(self._splits(plain).known.archive)
        return Forecaster(self.settings, folder, setting)

    def results(self) -> dict[str, Result]:
        def score(record: Record, prepared: PreparedFiles, folder: Path) -> Json:
            (archive, span), data = self._splits().held_out, self.settings.data
            forecaster = self._forecaster(record.fold_folders[0])
            fitted = Climatology.read(prepared.further[0][1])
            figures = evaluate(forecaster, archive, range(*span), fitted, data, folder)
            return figures | {"chose_the_epoch": not self.settings.training.stopping_fraction}

        return scored_results(
            self.settings, score, "tfpipe.fields.report", lambda: self._all_parts()[1:]
        )

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> list[PredictionInput]:
        """All files are one series."""
        chosen = files or self.data_files("valid_files") or self.data_files("files")
        return [PredictionInput(chosen, choices.given())]

    def is_in_memory(self, data: object) -> bool:
        return hasattr(data, "dims")

    def predictor(self, record: Record) -> Forecaster:
        return self._forecaster(record.fold_folders[0])

    def write_synthetic(self, folder: Path) -> None:
        """Waves that travel around a globe, in three channels, with a patch of land in the last."""
        rng = np.random.default_rng(0)
        latitude, longitude = np.linspace(0, np.pi, 16)[:, None], np.arange(32) * np.pi / 16
        phases, start = rng.uniform(0, 2 * np.pi, (3, 5, 1, 1)), 0
        waves = np.arange(1, 6)[:, None, None]
        for year, days in ((2019, 365), (2020, 366), (2021, 365)):
            time = np.arange(start, (start := start + days))[:, None, None, None, None]
            angle = waves * longitude - 0.21 * waves**0.8 * time + phases
            fields = (np.sin(angle) * np.sin(waves * latitude) / waves).sum(axis=2)
            fields = 280 + 10 * (fields + rng.normal(0, 0.02, fields.shape))
            fields[:, 2, 5:9, 10:16] = np.nan
            with h5py.File(folder / f"{year}.h5", "w") as file:
                file["fields"] = fields.astype(np.float32)
                file["fields"].attrs["channels"] = ["air", "ground", "sea"]


RECIPE = FieldRecipe
