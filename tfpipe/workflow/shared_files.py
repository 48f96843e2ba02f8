"""The preprocessed files. They are named by what they depend on, and so shared between versions."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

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


class SharedFiles:
    """Finds and makes the preprocessed files of a recipe.

    Each input keeps the state in which it was first seen, because that names its outputs.
    `begun_by` is the release that began the version, whose files may serve it too.
    """

    def __init__(self, recipe: AnyRecipe, store: Path, begun_by: str = "") -> None:
        self._recipe = recipe
        self.folder = store / "shared" / "Preprocess"
        self._begun_by = begun_by
        self._seen: dict[Location, tuple[str, Json | bool]] = {}

    def _first_seen(self, path: Location) -> tuple[str, Json | bool]:
        """The real path of a file, and its state."""
        if path not in self._seen:
            # Synthetic files may not be written yet, and never change.
            state = not self._recipe.settings.synthetic and plain_state(path)
            self._seen[path] = str(path.resolve()), state
        return self._seen[path]

    def state(self, path: Location) -> Json | bool:
        return self._first_seen(path)[1]

    def refuse_changed_inputs(self, paths: Sequence[Location]) -> None:
        if changed := [p for p in paths if (known := self.state(p)) and known != plain_state(p)]:
            raise DataError(
                f"{changed[0]} has changed while this command was running. Run it again, once "
                "the file is complete."
            )

    def name(self, part: Part) -> str:
        files = [self._first_seen(file.path) for file in part.all_files]
        return prepared_name(self._recipe.settings.kind, part.name, part.settings, files)

    def path(self, part: Part) -> Path:
        path = self.folder / self.name(part)
        if path.exists():
            return path
        earlier = migrations.prepared_names(self._recipe, part, self.state, self._begun_by)
        return next(filter(opens, (self.folder / name for name in earlier)), path)

    def _family_list(self, part: Part) -> Path:
        """Names the files that differ from a part's only in their columns."""
        name = self.name(replace(part, name="family", settings=part.family or {}))
        return self.folder / f".{name.removesuffix('.h5')}"

    def relatives(self, part: Part) -> list[Path]:
        listed = self._family_list(part)
        names = listed.read_text().split() if listed.exists() else []
        return list(filter(opens, (self.folder / name for name in dict.fromkeys(names[::-1]))))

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
