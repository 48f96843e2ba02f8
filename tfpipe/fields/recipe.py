"""`kind: fields` for the tasks. The files are read in place; only their statistics are stored."""

from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.errors import ConfigError, DataError
from tfpipe.fields.archive import Archive
from tfpipe.fields.settings import FieldSettings
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5

FORMAT = ("field_statistics", 1)


class FieldRecipe(Recipe[FieldSettings]):
    settings_type = FieldSettings

    def parts(self) -> list[Part]:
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
        return [Part("statistics", files, {"format": FORMAT, "split": [by_file, split]})]

    def preprocess(self, part: Part, target: Path) -> str:
        budget = self.settings.training.memory_budget
        archive = Archive(self.data_paths("files"), budget)
        frames = archive.frames
        if valid_files := self.data_paths("valid_files"):
            _check_apart(archive, Archive(valid_files, budget))
        else:
            frames = round(frames * (1 - self.settings.training.validation_fraction))
        with h5py.File(target, "w") as file:
            file["mean"], file["std"] = archive.statistics(range(frames))
            header = {
                "channels": archive.channels,
                "training_frames": frames,
                "frames": archive.frames,
            }
            write_header(file, *FORMAT, header)
        return f"the statistics of {len(archive.channels)} channels over {frames:,} training frames"

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.fields.job import FieldJob

        header = read_header(prepared.only, *FORMAT)
        with open_hdf5(prepared.only) as file:
            shared = {
                "mean": file["mean"][()],
                "std": file["std"][()],
                "static": self.data_paths("static"),
            }
        cut = header["training_frames"]
        train = {"paths": self.data_paths("files"), "frames": (0, cut)}
        by_time = {"paths": self.data_paths("files"), "frames": (cut, header["frames"])}
        valid = (
            {"paths": self.data_paths("valid_files")} if self.settings.data.valid_files else by_time
        )
        return FieldJob(self.settings, shared | train, shared | valid)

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


def _check_apart(train: Archive, valid: Archive) -> None:
    if (train.channels, train.grid) != (valid.channels, valid.grid):
        raise DataError(f"{valid.name} and {train.name} differ in their channels or grids.")
    if (
        train.dates is not None
        and valid.dates is not None
        and np.isin(valid.dates, train.dates).any()
    ):
        raise DataError(f"{valid.name} and {train.name} share frames. Choose files of other times.")


RECIPE = FieldRecipe
