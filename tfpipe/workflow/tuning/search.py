"""A version's search on disk: a small file for each trial and repeat, which any machine may add.

They lie in a folder that is named after all that their losses depend on. So an edited config starts
a new search, and more trials continue the old one.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tfpipe.base.atomic import publishing, write_json
from tfpipe.base.errors import ConfigError, import_extra
from tfpipe.base.json_types import Json
from tfpipe.recipes.code_search import require_modules, snapshot_of
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.stored import check_version
from tfpipe.workflow.config import Config
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.tuning.space import Space
from tfpipe.workflow.tuning.trials import Trial, ranked

FORMAT_VERSION = 1


class Search:
    """The space of a version's search, and the trials and repeats that its folder holds."""

    def __init__(self, version: OpenVersion) -> None:
        import_extra("optuna", "tune", "Tune")
        if advice := version.recipe.validates_on_held_out():
            raise ConfigError(
                "This config validates on the very rows that EvaluateModel scores, so a search "
                f"would flatter those scores. {advice}"
            )
        self.version = version
        self.config = Config(version.record.config, version.record.overrides)
        self.space = Space(self.config)
        self.code = self._code()
        parts = [version.shared.name(part) for part in version.parts if part.shapes_model]
        settings = self.settings_with({}).significant()
        self.key = fingerprint([settings, self.space.dimensions, parts, self.code.digests()])
        self.folder = version.folder.path / "pieces" / "Tune" / self.key[:12]

    def _code(self) -> CodeSnapshot:
        """The user's modules that any trial may need."""
        names: dict[str, str] = {}
        corners = [{key: value} for key, value in self.space.corners()]
        for values in [{}, *corners]:
            with suppress(ConfigError):  # a value that needs another one beside it
                code = self.space.config_with(values).settings.training_code()
                names |= {f"{place} ({name})": name for place, name in code.items()}
        require_modules(names, self.config.code_folders)
        return snapshot_of(names, self.config.code_folders)

    def settings_with(self, values: Json) -> RunSettings:
        """The version's own data, and all else as a new version with these values would have it."""
        varied = self.space.config_with(values).settings
        changes = {"model": varied.model, "training": varied.training}
        return self.version.record.settings.model_copy(update=changes)

    def version_with(self, values: Json) -> OpenVersion:
        return OpenVersion(replace(self.version.record, settings=self.settings_with(values)))

    def trial_file(self, number: int) -> Path:
        return self.folder / f"trial_{number}.json"

    def trial(self, number: int) -> Trial | None:
        content = read(self.trial_file(number))
        return Trial(**content) if content else None

    def has_ended(self, number: int) -> bool:
        trial = self.trial(number)
        return trial is not None and trial.state != "begun"

    def trials(self) -> list[Trial]:
        """The trials that have at least begun."""
        trials = map(self.trial, range(self.space.trials))
        return [trial for trial in trials if trial]

    def best(self) -> Trial | None:
        """The best trial, or `None` until all have ended."""
        if not all(map(self.has_ended, range(self.space.trials))):
            return None
        return ranked(self.trials())[0]

    def repeat_file(self, index: int) -> Path:
        return self.folder / f"repeat_{index}.json"

    def repeat(self, index: int) -> Json | None:
        """The losses of the config and of the best trial from other initial weights."""
        content = read(self.repeat_file(index))
        best = self.best()
        return content if content and best and content["values"] == best.values else None


@lru_cache(maxsize=4)
def search_of(version: OpenVersion) -> Search:
    return Search(version)


def write(path: Path, content: Json) -> None:
    with publishing(path) as draft:
        write_json(draft, {"format_version": FORMAT_VERSION, **content})


def read(path: Path) -> Json | None:
    """Return what `write` wrote, or `None` if the file is missing or was cut short by a copy."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    check_version(path, content.pop("format_version"), FORMAT_VERSION)
    return content
