"""The input files of a version: their names, their state, and a fingerprint of such facts."""

import hashlib
import json
import re
from collections.abc import Sequence

from tfpipe.base.json_types import Json
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.record import InputState
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.paths import name_within
from tfpipe.workflow.config import store_path
from tfpipe.workflow.digests import digests


def fingerprint(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def plain_state(path: Location) -> Json:
    """The size and time of a file, for a fingerprint."""
    return file_state(path)._asdict()


def prepared_name(
    kind: str, part_name: str, settings: Json, files: Sequence[tuple[str, Json | bool]]
) -> str:
    """The name of a preprocessed file, from its settings and the path and state of each input."""
    key = fingerprint([kind, repr(settings), files])
    readable = re.sub(r"[^\w+-]", "_", part_name, flags=re.ASCII)[:80]
    return f"{readable}-{key}.h5"


def input_files(recipe: AnyRecipe) -> dict[str, Location]:
    """The files that shape the model, named relative to the data folder so that it may move."""
    paths = (file.path for part in recipe.parts() if part.shapes_model for file in part.files)
    return {name_within(path, recipe.data_dir): path for path in paths}


def describe_inputs(recipe: AnyRecipe) -> dict[str, InputState]:
    files = input_files(recipe)
    file_digests = digests_of(list(files.values()))
    states = {}
    for (name, path), digest in zip(files.items(), file_digests, strict=True):
        states[name] = InputState(*file_state(path), digest)
    return states


def digests_of(paths: Sequence[Location]) -> list[str | None]:
    return digests(paths, store_path() / "shared" / "digests.json")
