"""A finished version, as its own folder describes it."""

import os
from pathlib import Path

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.recipes.results import Recorded
from tfpipe.workflow import provenance
from tfpipe.workflow.config import load_settings, store_path
from tfpipe.workflow.version_folder import VersionFolder


def find_version(name: str | os.PathLike[str]) -> Path:
    """A version's folder, or its name in the store."""
    path = Path(name).expanduser()
    for folder in (path, store_path() / path):
        if (folder / "TrainModel").is_dir():
            return folder.absolute()
    known = sorted(found.parent.name for found in store_path().glob("*/TrainModel"))
    raise ConfigError(
        f"{name} is no trained version, here or in {store_path()}. {suggest(path.name, known)}"
    )


def read_version(path: Path) -> Recorded:
    folder = VersionFolder(path)
    folds = 1
    if folder.is_trained(0):
        settings = load_settings(folder.fold(0) / "config.yaml")
        folds = getattr(settings.training, "folds", 1)
    if missing := [fold for fold in range(folds) if not folder.is_trained(fold)]:
        raise ConfigError(f"{path} lacks fold {missing[0]}. Finish it with law run TrainModel.")
    record = provenance.read_record(folder.fold(0))
    folders = [folder.fold(fold) for fold in range(folds)]
    return Recorded(path.name, settings, folders, record["inputs"], record["released_rules"])
