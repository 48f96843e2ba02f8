"""The YAML file as validated, typed settings, and the recipe that its `kind` picks."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.recipes.code_search import require_modules, snapshot_of
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import Settings
from tfpipe.workflow.config_file import SettingPlace, read_yaml
from tfpipe.workflow.kinds import DEFAULT_KIND, recipe_type, template_path
from tfpipe.workflow.overrides import (
    Layer,
    data_folder,
    merged_values,
    override_place,
    read_layers,
    with_overrides,
)

DEFAULT_CONFIG = Path("tfpipe.yaml")


def store_path() -> Path:
    """The folder for all outputs."""
    return Path(os.environ.get("TFPIPE_STORE") or "store").expanduser().absolute()


def synthetic_folder(kind: str) -> Path:
    return store_path() / "synthetic" / kind


def find_config(name: str | os.PathLike[str] | None) -> Path:
    """The named config, else `./tfpipe.yaml`, else the demo."""
    if name:
        return Path(name).expanduser().absolute()
    return DEFAULT_CONFIG.absolute() if DEFAULT_CONFIG.exists() else template_path(DEFAULT_KIND)


def _values_of(written: Json, overrides: dict[str, str]) -> Json:
    """The values to validate, overrides included. A config without `data` takes its kind's demo."""
    kind = written["kind"]
    demo = None if "data" in written else read_yaml(template_path(kind)).values
    return with_overrides(recipe_type(kind).settings_type.completed(written, demo), overrides)


def settings_of(written: Json, overrides: dict[str, str]) -> RunSettings:
    """Validate what a config says, with its overrides and with today's defaults filled in."""
    settings_type = recipe_type(written["kind"]).settings_type
    return settings_type.model_validate(_values_of(written, overrides))


class Config:
    """A config file with those that it extends and with `--set`, checked.

    Attributes:
        written: what the files say, without any default.
        settings: the same with the overrides, and with today's defaults filled in.
    """

    def __init__(self, path: Path, overrides: dict[str, str] | None = None) -> None:
        self.path = path
        self.overrides = overrides or {}
        self._layers = read_layers(path)
        self.written = self._written_values()
        try:
            self.settings = settings_of(self.written, self.overrides)
        except ValidationError as error:
            raise ConfigError("\n".join(map(self._explain, error.errors()[:10]))) from None

    def varied(self, further: dict[str, str]) -> "Config":
        """Return a copy with `further` overrides after its own, as if one file said all of it."""
        varied = copy.copy(self)
        varied.written = with_overrides(_values_of(self.written, self.overrides), further)
        varied.overrides = {}
        try:
            varied.settings = settings_of(varied.written, {})
        except ValidationError as error:
            raise ConfigError(_described(error.errors()[0]).text) from None
        return varied

    def recipe(self, data_dir: Path | None = None) -> AnyRecipe:
        """Make the recipe. Its files are relative to `data_dir`, else to the config naming them."""
        settings = self.settings
        code = settings.training_code() | settings.config_code()
        places = {f"{self.path}: {setting}": name for setting, name in code.items()}
        require_modules(places, self.code_folders)
        if not settings.synthetic:
            data_dir = data_dir or data_folder(self._layers)
        elif data_dir is None:
            data_dir = synthetic_folder(settings.kind)
        else:
            raise ConfigError(
                f"{self.path} uses synthetic data, so --data-dir needs your own --config."
            )
        with snapshot_of(settings.config_code(), self.code_folders).imported():
            return recipe_type(settings.kind)(settings, data_dir, {})

    @property
    def code_folders(self) -> list[Path]:
        """Where the user's modules are looked for."""
        return [*(layer.path.parent for layer in self._layers), Path.cwd()]

    def _written_values(self) -> Json:
        values = merged_values(self._layers)
        kind = str(values.get("kind", DEFAULT_KIND))
        try:
            recipe_type(kind)
        except ConfigError as error:
            raise ConfigError(f"{self._origin(('kind',))}: {error}") from None
        is_demo = any(layer.path == template_path(kind) for layer in self._layers)
        return {"kind": kind} if is_demo else {**values, "kind": kind}

    def _origin(self, place: SettingPlace) -> str:
        """Where a setting was written, or else the section around it."""
        if not place:  # settings that do not go together
            return f"{self.path} with --set" if self.overrides else str(self.path)
        parts = list(map(str, place))
        suspects = []
        for key in self.overrides:
            pairs = zip(override_place(key), parts, strict=False)
            if all(overridden == part for overridden, part in pairs):
                suspects.append(key)
        if suspects:
            return f"--set {' or '.join(suspects)}"

        def stated_depth(layer: Layer) -> int:
            return len(layer.document.nearest_stated(place))

        closest = max(self._layers, key=stated_depth)
        return f"{closest.path}, line {closest.document.line_of(place)}"

    def _explain(self, problem: ErrorDetails) -> str:
        place, text = _described(problem)
        return f"{self._origin(place)}: {text}"


def checked_options(model: type[Settings], values: Mapping[str, object]) -> Settings:
    """Validate the options that a kind takes for a prediction."""
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        raise ConfigError(f"options: {_described(error.errors()[0]).text}") from None


class _Mistake(NamedTuple):
    """The place of a setting, and what is wrong with it."""

    place: SettingPlace
    text: str


def _described(problem: ErrorDetails) -> _Mistake:
    """Put a problem that pydantic has found into the words of the config."""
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
    return _Mistake(place, f"{name[1:] or 'config'}: {message}")


def load_settings(path: Path) -> RunSettings:
    return Config(path).settings


def load_recipe(path: Path, data_dir: Path | None = None) -> AnyRecipe:
    return Config(path).recipe(data_dir)
