"""What a finished fold was made from, and how the present config and files differ from it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import yaml

from tfpipe import __version__
from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.settings import RunSettings
from tfpipe.recipes.stored import check_version
from tfpipe.recipes.user_code import module_file, stored_module
from tfpipe.sources import locations
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import name_within
from tfpipe.workflow.config import load_settings, store_path
from tfpipe.workflow.digests import digests

FORMAT_VERSION = 2

FileState: TypeAlias = dict[str, int]


def fingerprint(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_state(path: Location) -> FileState:
    return locations.file_state(path)._asdict()


def input_files(recipe: AnyRecipe) -> dict[str, Location]:
    """The files that shape the model, named relative to the data folder so that it may move."""
    paths = (file.path for part in recipe.parts() if part.shapes_model for file in part.files)
    return {name_within(path, recipe.data_dir): path for path in paths}


def describe_inputs(recipe: AnyRecipe) -> dict[str, Json]:
    files = input_files(recipe)
    found = zip(files.items(), _digests(list(files.values())), strict=True)
    return {name: {**file_state(path), "digest": digest} for (name, path), digest in found}


def read_code(settings: RunSettings) -> dict[str, bytes]:
    """The source of each module of the user's that takes part in the training."""
    modules = {name.partition(":")[0] for name in settings.training_code().values()}
    files = {module: module_file(module) for module in sorted(modules)}
    return {module: file.read_bytes() for module, file in files.items() if file}


def code_digests(code: dict[str, bytes]) -> dict[str, str]:
    return {module: hashlib.sha256(source).hexdigest() for module, source in code.items()}


def write_record(
    folder: Path, recipe: AnyRecipe, inputs: dict[str, Json], code: dict[str, bytes]
) -> None:
    """Write the resolved config, the state of the input files, and a copy of the user's code."""
    text = yaml.safe_dump(recipe.settings.as_dict(), sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(text, "utf-8")
    for module, source in code.items():
        copy = stored_module(folder, module)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source)
    record = {
        "format_version": FORMAT_VERSION,
        "tfpipe": __version__,
        "released_rules": recipe.released_rules,
        "inputs": inputs,
        "code": code_digests(code),
    }
    write_json(folder / "run.json", record)


def read_record(folder: Path) -> Json:
    record = json.loads((folder / "run.json").read_text())
    check_version(folder / "run.json", record["format_version"], FORMAT_VERSION)
    return {"released_rules": True, "code": {}} | record


def setting_changes(before: Json, now: Json) -> Iterator[str]:
    for place in before | now:
        if before.get(place) != now.get(place):
            yield f"{place}: {before.get(place, 'unset')} -> {now.get(place, 'unset')}"


def changes(folder: Path, recipe: AnyRecipe, code: dict[str, bytes]) -> Iterator[str]:
    """Yield a line for each setting, module and file that differs from the record in a folder."""
    record = read_record(folder)
    # Validating the old config again gives it the defaults of settings that are newer than it.
    before = load_settings(folder / "config.yaml").significant()
    yield from setting_changes(before, recipe.settings.significant())
    for module, present in code_digests(code).items():
        if record["code"].get(module, present) != present:
            yield f"{module}: the code of this module has changed"
    if recipe.settings.synthetic:
        return
    recorded, files = record["inputs"], input_files(recipe)
    touched = []
    for name in recorded | files:
        if name not in files or name not in recorded:
            yield f"{name}: {'new input file' if name in files else 'no longer an input'}"
        elif not file_state(files[name]).items() <= recorded[name].items():
            touched.append(name)
    for name, digest in zip(touched, _digests([files[name] for name in touched]), strict=True):
        if digest is None or digest != recorded[name]["digest"]:
            yield f"{name}: the file has changed"


def _digests(paths: list[Location]) -> list[str | None]:
    return digests(paths, store_path() / "shared" / "digests.json")
