"""Where the parts of a version lie in its folder."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.workflow.config import store_path
from tfpipe.workflow.integrity import opens

FOLD_FILES = ("model.keras", "history.json", "loss.png", "config.yaml", "run.json")


def check_name(version: str) -> str:
    if not re.fullmatch(r"[^./\0][^/\0]{0,99}", version) or version in ("synthetic", "shared"):
        raise ConfigError(f"version is {version!r}, but must be a plain folder name, like v1.")
    return version


def find_version(name: str | os.PathLike[str], tasks: Sequence[str] = ("TrainModel",)) -> Path:
    """A version's folder, or its name in the store. One of the `tasks` must have run."""
    path = Path(name).expanduser()
    for folder in (path, store_path() / path):
        if any((folder / task).is_dir() for task in tasks):
            return folder.absolute()
    task_folders = [folder for task in tasks for folder in store_path().glob(f"*/{task}")]
    known = sorted({folder.parent.name for folder in task_folders})
    raise ConfigError(
        f"{name} is no trained version, here or in {store_path()}. {suggest(path.name, known)}"
    )


class VersionFolder:
    """The paths within a version's folder, and which of its folds are trained."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "version.json"

    def fold(self, fold: int) -> Path:
        return self.path / "TrainModel" / f"fold_{fold}"

    def checkpoints(self, fold: int) -> Path:
        return self.path / "TrainModel" / f"fold_{fold}.checkpoints"

    def logs(self, fold: int) -> Path:
        return self.path / "TrainModel" / "tensorboard" / f"fold_{fold}"

    def is_trained(self, fold: int) -> bool:
        return all(opens(self.fold(fold) / name) for name in FOLD_FILES)

    def trained_folds(self) -> list[int]:
        endings = [path.name.removeprefix("fold_") for path in self.path.glob("TrainModel/fold_*")]
        folds = sorted(int(ending) for ending in endings if ending.isdecimal())
        return [fold for fold in folds if self.is_trained(fold)]

    def has_begun(self) -> bool:
        """Whether any fold is trained or has a folder for its checkpoints."""
        return any(self.path.glob("TrainModel/fold_*"))
