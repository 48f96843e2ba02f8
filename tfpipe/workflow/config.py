"""The YAML file as validated, typed settings, and the recipe that its `kind` picks."""

import os
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.settings import RunSettings
from tfpipe.recipes.user_code import make_importable
from tfpipe.workflow.config_file import Document, read_yaml
from tfpipe.workflow.kinds import DEFAULT_KIND, KINDS, recipe_type, template_path

DEFAULT_CONFIG = Path("tfpipe.yaml")


def store_path() -> Path:
    """The folder for all outputs."""
    return Path(os.environ.get("TFPIPE_STORE") or "store").expanduser().absolute()


def find_config(name: str | os.PathLike[str] | None) -> Path:
    """The named config, else `./tfpipe.yaml`, else the demo."""
    if name:
        return Path(name).expanduser().absolute()
    return DEFAULT_CONFIG.absolute() if DEFAULT_CONFIG.exists() else template_path(DEFAULT_KIND)


def load_recipe(path: Path, data_dir: Path | None = None) -> AnyRecipe:
    """Read a config. Its files are relative to `data_dir`, else to the config itself."""
    settings = load_settings(path)
    for setting, name in settings.user_code().items():
        make_importable(f"{path}: {setting}", name, [path.parent, Path.cwd()])
    if settings.synthetic:
        if data_dir is not None:
            raise ConfigError(f"{path} uses synthetic data, so --data-dir needs your own --config.")
        data_dir = store_path() / "synthetic" / settings.kind
    return recipe_type(settings.kind)(settings, data_dir or path.parent)


def load_settings(path: Path) -> RunSettings:
    """Read and validate a config. One without `data` takes its kind's synthetic demo."""
    document = read_yaml(path)
    values = document.values
    if not isinstance(values, dict):
        raise ConfigError(f"{path} holds no settings. `tfpipe init` writes an example.")
    kind = values.get("kind", DEFAULT_KIND)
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
        return recipe_type(kind).settings_type.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem, path, document) for problem in error.errors()[:10]]
        raise ConfigError("\n".join(problems)) from None


def _explain(problem: ErrorDetails, path: Path, document: Document) -> str:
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
