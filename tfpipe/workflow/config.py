"""The YAML file as validated, typed settings, and the recipe that its `kind` picks."""

import os
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.settings import RunSettings
from tfpipe.recipes.user_code import make_importable
from tfpipe.workflow.config_file import Document, read_yaml
from tfpipe.workflow.kinds import DEFAULT_KIND, KINDS, recipe_type, template_path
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


def find_config(name: str | os.PathLike[str] | None) -> Path:
    """The named config, else `./tfpipe.yaml`, else the demo."""
    if name:
        return Path(name).expanduser().absolute()
    return DEFAULT_CONFIG.absolute() if DEFAULT_CONFIG.exists() else template_path(DEFAULT_KIND)


class Config:
    """A config file with those that it extends, or the `recorded` values that it once had.

    `released` asks for the defaults and rules of release 99a01e5.
    """

    def __init__(
        self,
        path: Path,
        overrides: dict[str, str] | None = None,
        released: bool = False,
        recorded: Json | None = None,
    ) -> None:
        self.path, self._overrides, self._released = path, overrides or {}, released
        self._layers = [Layer(path, Document(recorded, {(): 1}))] if recorded else read_layers(path)
        self._contents = {} if recorded else {file: file.read_bytes() for file, _ in self._layers}
        self.settings = self._validated()

    def is_unchanged(self) -> bool:
        return all(file.read_bytes() == content for file, content in self._contents.items())

    def recipe(self, data_dir: Path | None = None) -> AnyRecipe:
        """Its files are relative to `data_dir`, else to the config that names them."""
        settings, folders = self.settings, [layer.path.parent for layer in self._layers]
        for setting, name in settings.user_code().items():
            make_importable(f"{self.path}: {setting}", name, [*folders, Path.cwd()])
        if settings.synthetic:
            if data_dir is not None:
                raise ConfigError(
                    f"{self.path} uses synthetic data, so --data-dir needs your own --config."
                )
            data_dir = store_path() / "synthetic" / settings.kind
        recipe = recipe_type(settings.kind)(settings, data_dir or data_folder(self._layers))
        recipe.released_rules = self._released
        return recipe

    def _validated(self) -> RunSettings:
        """A config without `data` takes its kind's synthetic demo."""
        values = merged_values(self._layers)
        kind = values.get("kind", DEFAULT_KIND)
        if kind not in KINDS:
            place = self._origin(("kind",))
            raise ConfigError(f"{place}: kind: {kind!r} is unknown. {suggest(kind, KINDS)}")
        is_demo = template_path(kind) in self._contents
        values = {"kind": kind} if is_demo else {**values, "kind": kind}
        demo = None if "data" in values else read_yaml(template_path(kind)).values
        settings_type = recipe_type(kind).settings_type
        values = settings_type.completed(values, demo, self._released)
        try:
            return settings_type.model_validate(with_overrides(values, self._overrides))
        except ValidationError as error:
            raise ConfigError("\n".join(map(self._explain, error.errors()[:10]))) from None

    def _origin(self, place: tuple[str | int, ...]) -> str:
        """Where a setting was written, or else the section around it."""
        parts = list(map(str, place))
        for key in self._overrides:
            if parts and all(a == b for a, b in zip(override_place(key), parts, strict=False)):
                return f"--set {key}"

        def depth(layer: Layer) -> int:
            return max(n for n in range(len(place) + 1) if place[:n] in layer.document.lines)

        path, document = max(self._layers, key=depth)
        return f"{path}, line {document.line_of(place)}"

    def _explain(self, problem: ErrorDetails) -> str:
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
        return f"{self._origin(place)}: {name[1:] or 'config'}: {message}"


def load_settings(path: Path) -> RunSettings:
    return Config(path).settings


def load_recipe(path: Path, data_dir: Path | None = None) -> AnyRecipe:
    return Config(path).recipe(data_dir)
