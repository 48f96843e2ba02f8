"""The preprocessed files. They are named by what they depend on, and so shared between versions."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.recipes.parts import Part
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.sources.locations import Location
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.provenance import FileState, file_state, fingerprint, input_files

logger = logging.getLogger(__name__)


class SharedFiles:
    """Each input keeps the state in which it was first seen: the one that names its outputs."""

    def __init__(self, recipe: AnyRecipe, store: Path) -> None:
        self._recipe, self._folder = recipe, store / "shared" / "Preprocess"
        self._states: dict[Location, FileState] = {}

    def state(self, path: Location) -> FileState | bool:
        if self._recipe.settings.synthetic:  # they may not be written yet, and never change
            return False
        if path not in self._states:
            self._states[path] = file_state(path)
        return self._states[path]

    def refuse_changed_inputs(self, paths: Sequence[Location]) -> None:
        if changed := [p for p in paths if (known := self.state(p)) and known != file_state(p)]:
            raise DataError(
                f"{changed[0]} has changed while this command was running. Run it again, once "
                "the file is complete."
            )

    def path(self, part: Part) -> Path:
        path = self._named(part, part.settings)
        if part.reuses_released and not path.exists() and self.released_path(part).exists():
            return self.released_path(part)
        return path

    def released_path(self, part: Part) -> Path:
        return self._named(part, part.released or part.settings)

    def _named(self, part: Part, settings: Json) -> Path:
        files = [(str(file.path), self.state(file.path)) for file in part.files]
        key = fingerprint([self._recipe.settings.kind, repr(settings), files])
        name = re.sub(r"[^\w+-]", "_", part.name, flags=re.ASCII)[:80]
        return self._folder / f"{name}-{key}.h5"

    def _family_list(self, part: Part) -> Path:
        """Names the files that differ from a part's only in their columns."""
        name = self._named(part._replace(name="family"), part.family or {}).stem
        return self._folder / f".{name}"

    def relatives(self, part: Part) -> list[Path]:
        listed = self._family_list(part)
        names = listed.read_text().split() if listed.exists() else []
        return list(filter(opens, (self._folder / name for name in dict.fromkeys(names[::-1]))))

    def make(self, part: Part) -> None:
        """Write a part's file, unless it is there."""
        write_synthetic(self._recipe)
        target, inputs = self.path(part), [file.path for file in part.files]
        with sole_writer(target):
            if opens(target):
                return
            with publishing(target) as draft:
                line = self._recipe.copy_from_relative(part, self.relatives(part), draft)
                if line is None:
                    line = f"Preprocessed {self._recipe.preprocess(part, draft)}"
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
