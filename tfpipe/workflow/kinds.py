"""The kinds of data. Each is a folder of tfpipe with a `template.yaml` and a `recipe.RECIPE`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfpipe.recipes.recipe import AnyRecipe
    from tfpipe.recipes.record import Record

DEFAULT_KIND = "events"

_PACKAGE = Path(__file__).parent.parent
KINDS = tuple(sorted(path.parent.name for path in _PACKAGE.glob("*/template.yaml")))


def template_path(kind: str) -> Path:
    """The kind's synthetic demo, which is also what `tfpipe init` writes."""
    return _PACKAGE / kind / "template.yaml"


def recipe_type(kind: str) -> "type[AnyRecipe]":
    return import_module(f"tfpipe.{kind}.recipe").RECIPE


def recipe_of(record: "Record") -> "AnyRecipe":
    make = recipe_type(record.settings.kind)
    return make(record.settings, record.data_dir, record.training.rules)


def register_with_keras() -> None:
    """Import the loss and each kind's `models`: Keras loads only classes that it has been shown."""
    for name in ("tfpipe.losses", *(f"tfpipe.{kind}.models" for kind in KINDS)):
        if find_spec(name):
            import_module(name)
