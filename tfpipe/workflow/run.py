"""One version of one config: where its outputs live, and the steps that make them."""

import copy
import logging
import re
import shlex
from functools import cached_property
from pathlib import Path

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.base.runtime import start_tensorflow
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.results import Result, TrainedVersion
from tfpipe.recipes.user_code import load_object
from tfpipe.workflow import provenance
from tfpipe.workflow.config import load_recipe, store_path

logger = logging.getLogger(__name__)

FOLD_FILES = ("model.keras", "history.json", "loss.png", "config.yaml", "run.json")
STAMP = ".made-from"


class Run:
    """Preprocessed files are named by what they depend on, and so shared between versions."""

    def __init__(self, config: Path, data_dir: Path | None, version: str) -> None:
        if not re.fullmatch(r"[^./\0][^/\0]{0,99}", version) or version in ("synthetic", "shared"):
            raise ConfigError(f"version is {version!r}, but must be a plain folder name, like v1.")
        self.config, self.version = config, version
        self.recipe: AnyRecipe = load_recipe(config, data_dir)
        self._config_content = config.read_bytes()
        self.store = store_path()
        self.folder = self.store / version
        self._prepared: dict[int, Path] = {}
        self._unchanged_folds: set[int] = set()

    @cached_property
    def parts(self) -> list[Part]:
        return self.recipe.parts()

    def has_same_config(self) -> bool:
        return self.config.read_bytes() == self._config_content

    def afresh(self) -> "Run":
        """The same config and list of files, without what was known of their state."""
        run = copy.copy(self)
        run.parts = self.parts
        run._prepared, run._unchanged_folds = {}, set()
        return run

    def prepared_file(self, index: int) -> Path:
        """The preprocessed file of a part."""
        if index not in self._prepared:
            part, real = self.parts[index], not self.recipe.settings.synthetic
            files = [(str(f.path), real and provenance.file_state(f.path)) for f in part.files]
            key = provenance.fingerprint([self.recipe.settings.kind, repr(part.settings), files])
            name = re.sub(r"[^\w+-]", "_", part.name, flags=re.ASCII)[:80]
            self._prepared[index] = self.store / "shared" / "Preprocess" / f"{name}-{key}.h5"
        return self._prepared[index]

    @property
    def prepared(self) -> PreparedFiles:
        return PreparedFiles((part, self.prepared_file(i)) for i, part in enumerate(self.parts))

    def fold_folder(self, fold: int) -> Path:
        return self.folder / "TrainModel" / f"fold_{fold}"

    def checkpoint_folder(self, fold: int) -> Path:
        return self.folder / "TrainModel" / f"fold_{fold}.checkpoints"

    @property
    def fold_folders(self) -> list[Path]:
        return [self.fold_folder(fold) for fold in range(self.recipe.folds)]

    def is_trained(self, fold: int) -> bool:
        return all((self.fold_folder(fold) / name).is_file() for name in FOLD_FILES)

    def refuse_changes(self) -> None:
        """Raise if a finished fold was made from another config or other files."""
        unchecked = sorted(set(range(self.recipe.folds)) - self._unchanged_folds)
        for fold in filter(self.is_trained, unchecked):
            if changes := list(provenance.changes(self.fold_folder(fold), self.recipe)):
                shown = "".join(f"\n  {line}" for line in changes[:20])
                raise ConfigError(
                    f"Version {self.version!r} was trained with other settings or files:{shown}\n"
                    "Choose a new --version, or remove this one first: law run "
                    "TrainModel --version "
                    f"{shlex.quote(self.version)} --remove-output 0,a (with the same --config)."
                )
            self._unchanged_folds.add(fold)

    def is_preprocessed(self, index: int) -> bool:
        return self.prepared_file(index).exists()

    def preprocess(self, index: int) -> None:
        write_synthetic(self.recipe)
        target = self.prepared_file(index)
        with sole_writer(target):
            if not target.exists():
                with publishing(target) as draft:
                    logger.info("Preprocessed %s", self.recipe.preprocess(self.parts[index], draft))

    def stamp(self) -> str:
        """What the outputs that derive from the models depend on."""
        models = [folder / "model.keras" for folder in self.fold_folders]
        states = [path.is_file() and provenance.file_state(path) for path in models]
        return provenance.fingerprint([self.recipe.settings.as_dict(), states])

    def is_derived(self, name: str) -> bool:
        stamp = self.folder / name / STAMP
        return stamp.is_file() and stamp.read_text() == self.stamp()

    def result(self, task: str) -> Result:
        results = self.recipe.results()
        if task not in results:
            raise ConfigError(
                f"{self.config} has kind: {self.recipe.settings.kind}, for which there is no "
                f"{task}. TrainModel writes its metrics.json."
            )
        return results[task]

    def derive(self, task: str, name: str) -> None:
        """Make the folder `name` with a task's result, replacing an outdated one."""
        start_tensorflow()
        for setting, code in self.recipe.settings.user_code().items():
            load_object(setting, code)  # Keras must have seen the user's layers to load them
        version = TrainedVersion(
            self.version, self.config, self.folder, self.prepared, self.fold_folders
        )
        with sole_writer(self.folder / name), publishing(self.folder / name) as draft:
            draft.mkdir()
            self.result(task).write(version, draft)
            (draft / STAMP).write_text(self.stamp())


def write_synthetic(recipe: AnyRecipe) -> None:
    """Generate a demo's input files, unless they exist."""
    if not recipe.settings.synthetic:
        return
    with sole_writer(recipe.data_dir):
        if not recipe.data_dir.exists():
            with publishing(recipe.data_dir) as draft:
                draft.mkdir()
                recipe.write_synthetic(draft)
            logger.info("Wrote synthetic data to %s", recipe.data_dir)
    for name, path in provenance.input_files(recipe).items():
        if not path.exists():
            raise DataError(f"{name} is no synthetic file. For your own, remove `synthetic: true`.")
