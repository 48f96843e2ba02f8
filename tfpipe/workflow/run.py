"""One version of one config: where its outputs live, and the steps that make them."""

import copy
import shlex
from functools import cached_property
from pathlib import Path

from tfpipe.base.errors import ConfigError
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.results import Result, TrainedVersion
from tfpipe.recipes.user_code import CODE_FOLDER, make_importable
from tfpipe.workflow import provenance
from tfpipe.workflow.config import Config, find_config, store_path
from tfpipe.workflow.integrity import is_whole, opens
from tfpipe.workflow.recorded import read_version
from tfpipe.workflow.shared_files import SharedFiles
from tfpipe.workflow.version_folder import Memory, VersionFolder, check_name

STAMP = ".made-from"


class Run:
    """`recalled` are the overrides that an earlier command gave, and this one did not."""

    def __init__(
        self,
        config: Path,
        data_dir: Path | None,
        version: str,
        overrides: dict[str, str] | None = None,
    ) -> None:
        self.version, self.store = check_name(version), store_path()
        self.folder = VersionFolder(self.store / version)
        known, given = self.folder.recall(), overrides or {}
        self.recalled = {key: text for key, text in known.overrides.items() if key not in given}
        self._memory = Memory(self.recalled | given, known.released_rules)
        self.config = Config(config, *self._memory)
        self.recipe: AnyRecipe = self.config.recipe(data_dir)
        self._forget_states()

    def _forget_states(self) -> None:
        self.shared = SharedFiles(self.recipe, self.store)
        self._prepared: dict[int, Path] = {}
        self._unchanged_folds: set[int] = set()

    @cached_property
    def parts(self) -> list[Part]:
        return self.recipe.parts()

    def afresh(self) -> "Run":
        """The same config and list of files, without what was known of their state."""
        run = copy.copy(self)
        run.parts = self.parts
        run._forget_states()
        return run

    def remember(self) -> None:
        """Note the overrides and settings, for later tasks and for `tfpipe.load`."""
        self.refuse_changes()
        settings = self.recipe.settings.as_dict()
        self.folder.remember(self._memory, self.config.path, self.recipe.data_dir, settings)

    def prepared_file(self, index: int) -> Path:
        """The preprocessed file of a part."""
        if index not in self._prepared:
            self._prepared[index] = self.shared.path(self.parts[index])
        return self._prepared[index]

    @property
    def prepared(self) -> PreparedFiles:
        return PreparedFiles((part, self.prepared_file(i)) for i, part in enumerate(self.parts))

    def is_preprocessed(self, index: int) -> bool:
        return opens(self.prepared_file(index))

    def preprocess(self, index: int) -> None:
        self.shared.make(self.parts[index])

    @property
    def fold_folders(self) -> list[Path]:
        return [self.folder.fold(fold) for fold in range(self.recipe.folds)]

    def refuse_changes(self) -> None:
        """Raise if a finished fold was made from another config or other files."""
        unchecked = sorted(set(range(self.recipe.folds)) - self._unchanged_folds)
        for fold in filter(self.folder.is_trained, unchecked):
            if changes := list(
                provenance.changes(self.folder.fold(fold), self.recipe, self._code())
            ):
                shown = "".join(f"\n  {line}" for line in changes[:20])
                raise ConfigError(
                    f"Version {self.version!r} was trained with other settings or files:{shown}\n"
                    "Choose a new --version, or remove this one first: law run "
                    "TrainModel --version "
                    f"{shlex.quote(self.version)} --remove-output 0,a (with the same --config)."
                )
            self._unchanged_folds.add(fold)

    def _code(self) -> dict[str, bytes]:
        return provenance.read_code(self.recipe.settings)

    def result(self, task: str) -> Result:
        results = self.recipe.results()
        if task not in results:
            raise ConfigError(
                f"{self.config.path} has kind: {self.recipe.settings.kind}, for which there is no "
                f"{task}. TrainModel writes its metrics.json."
            )
        results[task].check()
        return results[task]

    def trained_version(self, further: list[Part]) -> TrainedVersion:
        varied = PreparedFiles((part, self.shared.path(part)) for part in further)
        return TrainedVersion(
            self.version,
            self.config.path,
            self.folder.path,
            self.prepared,
            self.fold_folders,
            varied,
        )

    def model_states(self) -> list[object]:
        models = [folder / "model.keras" for folder in self.fold_folders]
        return [path.is_file() and provenance.file_state(path) for path in models]

    def stamp(self, task: str) -> str:
        """What an output that derives from the models depends on."""
        result, settings = self.result(task), self.recipe.settings.brief()
        further = [part for part in self.parts if not part.shapes_model] + result.further_parts()
        others = [self.shared.path(part).name for part in further]
        used = {key: value for key, value in settings.items() if key not in result.ignores}
        return provenance.fingerprint([used, self.model_states(), *others, *result.corrections])

    def is_derived(self, task: str, name: str) -> bool:
        stamp = self.folder.path / name / STAMP
        return stamp.is_file() and stamp.read_text() == self.stamp(task) and is_whole(stamp.parent)


class RecordedRun(Run):
    """A finished version with the settings that its folder holds, whatever its config says now."""

    def __init__(self, folder: Path, data_dir: Path | None = None) -> None:
        self.version, self.store, self.folder = folder.name, folder.parent, VersionFolder(folder)
        trained, record, self.recalled = read_version(folder), self.folder.record(), {}
        self._memory = self.folder.recall()
        # Release 99a01e5 noted neither of these places.
        config = Path(record.get("config") or find_config(None))
        settings = record.get("settings") or trained.settings.as_dict()
        self.config = Config(config, {}, trained.released_rules, settings)
        for setting, name in trained.settings.training_code().items():
            make_importable(
                setting,
                name,
                [self.folder.fold(0) / CODE_FOLDER, config.parent, Path.cwd()],
            )
        given = data_dir or Path(record.get("data_dir") or Path.cwd())
        self.recipe = self.config.recipe(None if trained.settings.synthetic else given)
        self._forget_states()

    def _code(self) -> dict[str, bytes]:
        return {}  # its models load with their own copy
