"""What a finished fold was made from, and how the present config and files differ from it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from tfpipe import __version__
from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.stored import check_version
from tfpipe.workflow.config import load_settings, store_path
from tfpipe.workflow.digests import digests

FORMAT_VERSION = 1


def fingerprint(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_state(path: Path) -> dict[str, int]:
    status = path.stat()
    return {"size": status.st_size, "modified_ns": status.st_mtime_ns}


def input_files(recipe: AnyRecipe) -> dict[str, Path]:
    """The input files, named relative to the data folder so that it may move."""
    paths = (file.path for part in recipe.parts() for file in part.files)
    inside = recipe.data_dir
    return {str(p.relative_to(inside) if p.is_relative_to(inside) else p): p for p in paths}


def describe_inputs(recipe: AnyRecipe) -> dict[str, Json]:
    files = input_files(recipe)
    found = zip(files.items(), _digests(list(files.values())), strict=True)
    return {name: {**file_state(path), "digest": digest} for (name, path), digest in found}


def write_record(folder: Path, recipe: AnyRecipe, inputs: dict[str, Json]) -> None:
    """Write the resolved config and the state of the input files."""
    text = yaml.safe_dump(recipe.settings.as_dict(), sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(text, "utf-8")
    record = {"format_version": FORMAT_VERSION, "tfpipe": __version__, "inputs": inputs}
    write_json(folder / "run.json", record)


def changes(folder: Path, recipe: AnyRecipe) -> Iterator[str]:
    """Yield a line for each setting and file that differs from the record in a folder."""
    # Validating the old config again gives it the defaults of settings that are newer than it.
    before = load_settings(folder / "config.yaml").significant()
    now = recipe.settings.significant()
    for place in before | now:
        if before.get(place) != now.get(place):
            yield f"{place}: {before.get(place, 'unset')} -> {now.get(place, 'unset')}"
    record = json.loads((folder / "run.json").read_text())
    check_version(folder / "run.json", record["format_version"], FORMAT_VERSION)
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


def _digests(paths: list[Path]) -> list[str | None]:
    return digests(paths, store_path() / "shared" / "digests.json")
