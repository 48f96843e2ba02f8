"""The preprocessed files. They are named by what they depend on, and so shared between versions."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.recipes.parts import Part
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.sources.locations import Location
from tfpipe.workflow import migrations
from tfpipe.workflow.inputs import input_files, plain_state, prepared_name
from tfpipe.workflow.integrity import opens

logger = logging.getLogger(__name__)


class _Input(NamedTuple):
    """An input file as it was first seen. A synthetic one has `False` for its state."""

    real_path: str
    state: Json | bool


class SharedFiles:
    """Finds and makes the preprocessed files of a recipe.

    Each input keeps the state in which it was first seen, because that names its outputs.
    `begun_by` is the release that began the version, whose files may serve it too.
    """

    def __init__(self, recipe: AnyRecipe, store: Path, begun_by: str = "") -> None:
        self._recipe = recipe
        self.folder = store / "shared" / "Preprocess"
        self._begun_by = begun_by
        self._seen: dict[Location, _Input] = {}

    def _first_seen(self, path: Location) -> _Input:
        if path not in self._seen:
            # Synthetic files may not be written yet, and never change.
            state = not self._recipe.settings.synthetic and plain_state(path)
            self._seen[path] = _Input(str(path.resolve()), state)
        return self._seen[path]

    def state(self, path: Location) -> Json | bool:
        return self._first_seen(path).state

    def _has_changed(self, path: Location) -> bool:
        known = self.state(path)
        return bool(known) and known != plain_state(path)

    def refuse_changed_inputs(self, paths: Sequence[Location]) -> None:
        changed = [path for path in paths if self._has_changed(path)]
        if changed:
            raise DataError(
                f"{changed[0]} has changed while this command was running. Run it again, once "
                "the file is complete."
            )

    def name(self, part: Part) -> str:
        files = [self._first_seen(file.path) for file in part.all_files]
        return prepared_name(self._recipe.settings.kind, part.name, part.settings, files)

    def path(self, part: Part) -> Path:
        """Where a part's file lies or will lie. That of an earlier release may stand in."""
        path = self.folder / self.name(part)
        if path.exists():
            return path
        earlier = migrations.prepared_names(self._recipe, part, self.state, self._begun_by)
        return next(filter(opens, (self.folder / name for name in earlier)), path)

    def _family_list(self, part: Part) -> Path:
        """The text file that lists the files that differ from a part's only in their columns."""
        name = self.name(replace(part, name="family", settings=part.family or {}))
        return self.folder / f".{name.removesuffix('.h5')}"

    def relatives(self, part: Part) -> list[Path]:
        """The whole files of a part's family, the newest first."""
        listed = self._family_list(part)
        names = listed.read_text().split() if listed.exists() else []
        newest_first = dict.fromkeys(reversed(names))
        paths = [self.folder / name for name in newest_first]
        return list(filter(opens, paths))

    def make(self, part: Part) -> None:
        """Write a part's file, unless it is there."""
        write_synthetic(self._recipe)
        target = self.path(part)
        inputs = [file.path for file in part.all_files]
        with sole_writer(target):
            if opens(target):
                return
            with publishing(target) as draft:
                line = self._recipe.preprocess_with(part, self.relatives(part), draft)
                self.refuse_changed_inputs(inputs)
                logger.info("%s", line)
            if part.family:
                with self._family_list(part).open("a") as listed:
                    listed.write(f"{target.name}\n")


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
    for name, path in input_files(recipe).items():
        if not Path(str(path)).exists():
            raise DataError(f"{name} is no synthetic file. For your own, remove `synthetic: true`.")
