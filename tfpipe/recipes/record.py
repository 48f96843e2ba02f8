"""The record of a version: all that its training, results and predictions go by."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.json_types import Json
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.paths import name_within


class InputState(NamedTuple):
    """What an input file was like when it was read. A large or remote one has no digest."""

    size: int
    modified_ns: int
    digest: str | None

    @property
    def content(self) -> str:
        """A text that is equal for two files that are known to hold the same."""
        return self.digest or f"{self.size} {self.modified_ns}"


@dataclass(frozen=True)
class Training:
    """The part of a record that is frozen, together with the settings that shape the model.

    Attributes:
        inputs: the files that shape the model, by their path from the data folder.
        code: the user's modules that take part.
        rules: the kind's choices that no setting states, such as the first id of each file.
        plan: the training settings that were left to the data, as they came out.
        key: what its checkpoints are kept under.
        begun_by: the version of tfpipe.
    """

    inputs: dict[str, InputState] = field(default_factory=dict)
    code: CodeSnapshot = field(default_factory=CodeSnapshot)
    rules: Json = field(default_factory=dict)
    plan: Json = field(default_factory=dict)
    key: str = ""
    begun_by: str = ""


@dataclass(frozen=True)
class Record:
    """One version, resolved.

    Attributes:
        folder: the version's folder, which also holds each result under the name of its task.
        settings: every setting, with its default filled in.
        written: what the config itself says, which tells the defaults from the user's choices.
        overrides: what `--set` has added to that.
        config: the file that it came from. Nothing is read from there.
        data_dir: the folder that its files are relative to.
        training: empty until the training begins.
    """

    folder: Path
    settings: RunSettings
    written: Json
    overrides: dict[str, str]
    config: Path
    data_dir: Path
    training: Training = field(default_factory=Training)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def has_begun(self) -> bool:
        return bool(self.training.begun_by)

    @property
    def planned_settings(self) -> RunSettings:
        """The settings with the `plan` of the training filled in."""
        training = self.settings.training.model_copy(update=self.training.plan)
        return self.settings.model_copy(update={"training": training})

    @property
    def fold_folders(self) -> list[Path]:
        count = getattr(self.settings.training, "folds", 1)
        return [self.folder / "TrainModel" / f"fold_{fold}" for fold in range(count)]

    def has_changed(self, path: Location) -> bool:
        """Whether this is a file that the training has read, and now holds something else."""
        recorded = self.training.inputs.get(name_within(path, self.data_dir))
        if recorded is None or file_state(path) == (recorded.size, recorded.modified_ns):
            return False
        if recorded.digest is None:
            return True
        with path.open("rb") as file:
            return hashlib.sha256(file.read()).hexdigest() != recorded.digest

    def model_states(self) -> list[Json | bool]:
        """The size and time of each fold's model, or `False` for one that is not there."""
        models = [folder / "model.keras" for folder in self.fold_folders]
        return [path.is_file() and file_state(path)._asdict() for path in models]


def shared_inputs(
    earlier: Mapping[str, InputState], now: Mapping[str, InputState]
) -> dict[str, str | None]:
    """Map each file that both have read to its earlier name, or to `None` if it has changed."""
    names = {state.content: name for name, state in earlier.items()}
    found: dict[str, str | None] = {}
    for name, state in now.items():
        if name in earlier and earlier[name].content == state.content:
            found[name] = name
        elif name in earlier or state.content in names:
            found[name] = names.get(state.content)
    return found
