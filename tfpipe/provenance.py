"""What a finished fold was made from, and how the present config and files differ from it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tfpipe import __version__
from tfpipe.atomic import write_json
from tfpipe.config import load_settings, store_path
from tfpipe.digests import digests
from tfpipe.stored import check_version
from tfpipe.training.recipe import Recipe

FORMAT_VERSION = 1

# Settings that leave the trained model as it is.
_COSMETIC = ("label", "color", "checkpoint_every")


def fingerprint(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_state(path: Path) -> dict[str, int]:
    status = path.stat()
    return {"size": status.st_size, "modified_ns": status.st_mtime_ns}


def input_files(recipe: Recipe[Any]) -> dict[str, Path]:
    """The input files, named relative to the data folder so that it may move."""
    paths = (file.path for part in recipe.parts() for file in part.files)
    inside = recipe.data_dir
    return {str(p.relative_to(inside) if p.is_relative_to(inside) else p): p for p in paths}


def significant_settings(values: Any, place: str = "") -> dict[str, Any]:
    """Flatten settings to `{place: value}`, in their order, without the cosmetic ones."""
    if isinstance(values, list) and any(isinstance(item, dict) for item in values):
        children = {f"{place}[{index}]": item for index, item in enumerate(values)}
    elif isinstance(values, dict):
        # Below these, keys are the user's names, which may well be "label".
        named = place.endswith(("define", "objects", "missing", "splits", "weights"))
        keys = [key for key in values if named or key not in _COSMETIC]
        children = {f"{place}.{key}".lstrip("."): values[key] for key in keys}
        if place == "data.objects":  # their order is that of the model's inputs
            children[place] = list(values)
    else:
        return {place: values}
    flat = (significant_settings(child, name) for name, child in children.items())
    return {name: value for own in flat for name, value in own.items()}


def describe_inputs(recipe: Recipe[Any]) -> dict[str, dict[str, Any]]:
    files = input_files(recipe)
    found = zip(files.items(), _digests(list(files.values())), strict=True)
    return {name: {**file_state(path), "digest": digest} for (name, path), digest in found}


def write_record(folder: Path, recipe: Recipe[Any], inputs: dict[str, dict[str, Any]]) -> None:
    """Write the resolved config and the state of the input files."""
    text = yaml.safe_dump(recipe.settings.as_dict(), sort_keys=False, allow_unicode=True)
    (folder / "config.yaml").write_text(text, "utf-8")
    record = {"format_version": FORMAT_VERSION, "tfpipe": __version__, "inputs": inputs}
    write_json(folder / "run.json", record)


def changes(folder: Path, recipe: Recipe[Any]) -> Iterator[str]:
    """Yield a line for each setting and file that differs from the record in a folder."""
    # Validating the old config again gives it the defaults of settings that are newer than it.
    before = significant_settings(load_settings(folder / "config.yaml").as_dict())
    now = significant_settings(recipe.settings.as_dict())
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
