"""The folder of a version, and what it remembers of the commands that made it."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.atomic import publishing, write_json
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.recipes.stored import check_version
from tfpipe.workflow import provenance
from tfpipe.workflow.integrity import opens

FORMAT_VERSION = 1
FOLD_FILES = ("model.keras", "history.json", "loss.png", "config.yaml", "run.json")


class Memory(NamedTuple):
    """`released_rules` says that release 99a01e5 began the training, whose rules then stay."""

    overrides: dict[str, str]
    released_rules: bool


def check_name(version: str) -> str:
    if not re.fullmatch(r"[^./\0][^/\0]{0,99}", version) or version in ("synthetic", "shared"):
        raise ConfigError(f"version is {version!r}, but must be a plain folder name, like v1.")
    return version


class VersionFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, path / "version.json"

    def fold(self, fold: int) -> Path:
        return self.path / "TrainModel" / f"fold_{fold}"

    def checkpoints(self, fold: int) -> Path:
        return self.path / "TrainModel" / f"fold_{fold}.checkpoints"

    def logs(self, fold: int) -> Path:
        return self.path / "TrainModel" / "tensorboard" / f"fold_{fold}"

    def is_trained(self, fold: int) -> bool:
        return all(opens(self.fold(fold) / name) for name in FOLD_FILES)

    def has_begun(self) -> bool:
        return any(self.path.glob("TrainModel/fold_*"))

    def record(self) -> Json:
        """What the latest command noted. Removing the training's outputs makes it void."""
        if not self._file.exists():
            return {}
        if not opens(self._file):
            raise ConfigError(f"{self._file} is damaged. Delete it, and repeat any --set.")
        record = json.loads(self._file.read_text())
        check_version(self._file, record["format_version"], FORMAT_VERSION)
        return record if self.has_begun() or not record["training_began"] else {}

    def recall(self) -> Memory:
        record = self.record()
        finished = next(filter(opens, self.path.glob("TrainModel/fold_*/run.json")), None)
        if finished:
            released = provenance.read_record(finished.parent)["released_rules"]
        else:
            released = record.get("released_rules", any(self.path.glob("TrainModel/fold_*/*.npz")))
        return Memory(record.get("set", {}), released)

    def remember(self, memory: Memory, config: Path, data_dir: Path, settings: Json) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "training_began": self.has_begun(),
            "released_rules": memory.released_rules,
            "set": memory.overrides,
            "config": str(config),
            "data_dir": str(data_dir),
            "settings": settings,
        }
        if record != self.record():
            with publishing(self._file) as draft:
                write_json(draft, record)

    def forget_if_untrained(self) -> None:
        """After settings were refused, so that the next command does not inherit them."""
        if not any(self.path.glob("TrainModel/fold_*/*")):
            self._file.unlink(missing_ok=True)
