"""One version of one config: where its outputs live, and the steps that make them."""

import logging
import re
import shlex
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from tfpipe import provenance, runtime
from tfpipe.atomic import publishing, remove, sole_writer
from tfpipe.config import load_recipe, store_path
from tfpipe.errors import ConfigError, DataError
from tfpipe.training import cluster
from tfpipe.training.recipe import Part, Recipe

logger = logging.getLogger(__name__)

FOLD_FILES = ("model.keras", "history.json", "loss.png", "config.yaml", "run.json")
STAMP = ".made-from"


class Run:
    """Preprocessed files are named by what they depend on, and so shared between versions."""

    def __init__(self, config: Path, data_dir: Path | None, version: str) -> None:
        if not re.fullmatch(r"[^./\0][^/\0]{0,99}", version) or version in ("synthetic", "shared"):
            raise ConfigError(f"version is {version!r}, but must be a plain folder name, like v1.")
        self.config, self.version = config, version
        self.recipe: Recipe[Any] = load_recipe(config, data_dir)
        self.store = store_path()
        self.folder = self.store / version

    @cached_property
    def parts(self) -> list[Part]:
        return self.recipe.parts()

    @cached_property
    def prepared(self) -> list[Path]:
        """The preprocessed file of each part."""
        paths = []
        for part in self.parts:
            real = not self.recipe.settings.synthetic
            files = [(str(f.path), real and provenance.file_state(f.path)) for f in part.files]
            key = provenance.fingerprint([self.recipe.settings.kind, repr(part.settings), files])
            name = re.sub(r"[^\w+-]", "_", part.name, flags=re.ASCII)[:80]
            paths.append(self.store / "shared" / "Preprocess" / f"{name}-{key}.h5")
        return paths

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
        for fold in filter(self.is_trained, range(self.recipe.folds)):
            if changes := list(provenance.changes(self.fold_folder(fold), self.recipe)):
                shown = "".join(f"\n  {line}" for line in changes[:20])
                raise ConfigError(
                    f"Version {self.version!r} was trained with other settings or files:{shown}\n"
                    "Choose a new --version, or remove this one first: law run "
                    "TrainModel --version "
                    f"{shlex.quote(self.version)} --remove-output 0,a (with the same --config)."
                )

    def preprocess(self, index: int) -> None:
        write_synthetic(self.recipe)
        target = self.prepared[index]
        with sole_writer(target):
            if not target.exists():
                with publishing(target) as draft:
                    logger.info("Preprocessed %s", self.recipe.preprocess(index, draft))

    def train(self, fold: int, replicas: int, alone: bool) -> None:
        """Train a fold. Unless it runs `alone`, it takes one GPU and shows no live bar."""
        chief = cluster.is_chief()
        with sole_writer(self.fold_folder(fold)) if chief else nullcontext():
            self.refuse_changes()
            if not self.is_trained(fold):
                with nullcontext() if alone else cluster.own_gpu(self.store / "shared" / "locks"):
                    self._train(fold, replicas, alone)

    def _train(self, fold: int, replicas: int, alone: bool) -> None:
        runtime.start_tensorflow()
        from tfpipe.training.fold import train_fold, write_fold
        from tfpipe.training.strategy import collect, make_strategy

        recipe, strategy = self.recipe, make_strategy(replicas)
        inputs = provenance.describe_inputs(recipe)
        settings = provenance.significant_settings(recipe.settings.as_dict())
        job = recipe.job(self.prepared, fold)
        trained = train_fold(
            job,
            recipe.settings.training,
            strategy,
            fold=fold,
            checkpoints=self.checkpoint_folder(fold),
            key=provenance.fingerprint([settings, [path.name for path in self.prepared]]),
            show_bar=alone,
        )
        if cluster.is_chief():
            with publishing(self.fold_folder(fold)) as draft:
                metrics = write_fold(job, trained, draft)
                provenance.write_record(draft, recipe, inputs)
            remove(self.checkpoint_folder(fold))
            logger.info("Fold %d: %s", fold, _figures(metrics))
        collect(strategy, 0)  # every worker's task is complete only once the chief has written

    def stamp(self) -> str:
        """What the outputs that derive from the models depend on."""
        models = [folder / "model.keras" for folder in self.fold_folders]
        states = [path.is_file() and provenance.file_state(path) for path in models]
        return provenance.fingerprint([self.recipe.settings.as_dict(), states])

    def is_derived(self, name: str) -> bool:
        stamp = self.folder / name / STAMP
        return stamp.is_file() and stamp.read_text() == self.stamp()

    def derive(self, name: str, write: Callable[[Path], None]) -> None:
        """Make the folder `name` from the trained models, replacing an outdated one."""
        with sole_writer(self.folder / name), publishing(self.folder / name) as draft:
            draft.mkdir()
            write(draft)
            (draft / STAMP).write_text(self.stamp())


def write_synthetic(recipe: Recipe[Any]) -> None:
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


def _figures(metrics: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({_figures(value)})" if isinstance(value, dict) else f"{name} {value:.4g}"
        for name, value in metrics.items()
        if isinstance(value, dict | int | float)
    )
