"""The YAML file as validated, typed settings, and the recipe that its `kind` picks."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tfpipe.config_file import Document, read_yaml
from tfpipe.errors import ConfigError, suggest
from tfpipe.training.recipe import Recipe
from tfpipe.training.settings import IMPORT_PATH, RunSettings
from tfpipe.training.user_code import make_importable

# Each is a folder with a `recipe.RECIPE`, and has a template of the same name.
KINDS = ("events", "proteins", "fields", "embeddings", "multitask")
DEFAULT_CONFIG = Path("tfpipe.yaml")


def template_path(kind: str) -> Path:
    return Path(__file__).parent / "templates" / f"{kind}.yaml"


def store_path() -> Path:
    """The folder for all outputs."""
    return Path(os.environ.get("TFPIPE_STORE") or "store").expanduser().absolute()


def find_config(name: str | None) -> Path:
    """The named config, else `./tfpipe.yaml`, else the demo."""
    if name:
        return Path(name).expanduser().absolute()
    return DEFAULT_CONFIG.absolute() if DEFAULT_CONFIG.exists() else template_path("events")


def load_recipe(path: Path, data_dir: Path | None = None) -> Recipe[Any]:
    """Read a config. Its files are relative to `data_dir`, else to the config itself."""
    settings = load_settings(path)
    code = {
        "model": getattr(settings.model, "function", None),
        "data.processes": getattr(settings.data, "processes", None),
    }
    for setting, name in code.items():
        if isinstance(name, str) and IMPORT_PATH.fullmatch(name):
            make_importable(f"{path}: {setting}", name, [path.parent, Path.cwd()])
    if settings.synthetic:
        if data_dir is not None:
            raise ConfigError(f"{path} uses synthetic data, so --data-dir needs your own --config.")
        data_dir = store_path() / "synthetic" / settings.kind
    return _recipe_type(settings.kind)(settings, data_dir or path.parent)


def load_settings(path: Path) -> RunSettings:
    """Read and validate a config. One without `data` takes its kind's synthetic demo."""
    document = read_yaml(path)
    values = document.values
    if not isinstance(values, dict):
        raise ConfigError(f"{path} holds no settings. `tfpipe init` writes an example.")
    kind = values.get("kind", "events")
    if kind not in KINDS:
        place = f"{path}, line {document.line_of(('kind',))}"
        raise ConfigError(f"{place}: kind: {kind!r} is unknown. {suggest(kind, KINDS)}")
    values = {**values, "kind": kind}
    if "data" not in values:
        demo = read_yaml(template_path(kind)).values
        for section in ("model", "training"):
            if isinstance(values.get(section), dict):
                values[section] = demo[section] | values[section]
        values = demo | values
    try:
        return _recipe_type(kind).settings_type.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem, path, document) for problem in error.errors()[:10]]
        raise ConfigError("\n".join(problems)) from None


def _recipe_type(kind: str) -> type[Recipe[Any]]:
    return import_module(f"tfpipe.{kind}.recipe").RECIPE


def _explain(problem: Any, path: Path, document: Document) -> str:
    # Pydantic puts the name of a union's member, in brackets, into the place.
    place = tuple(part for part in problem["loc"] if not str(part).startswith("["))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "unknown_key":
        place += (problem["ctx"]["key"],)
    elif problem["type"] == "missing":
        message = "this setting is required."
    elif not isinstance(problem["input"], dict):
        message = f"{message.rstrip('.')}; got {problem['input']!r:.200}."
    name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"{path}, line {document.line_of(place)}: {name[1:] or 'config'}: {message}"
