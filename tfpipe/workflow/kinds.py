"""The kinds of data: our own, and those that other packages name under `tfpipe.kinds`.

A kind is a `Recipe`, with a `template.yaml` beside the module that defines it.
"""

import inspect
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base.errors import ConfigError, listing, suggest

if TYPE_CHECKING:
    from tfpipe.recipes.recipe import AnyRecipe
    from tfpipe.recipes.record import Record

DEFAULT_KIND = "events"
OUR_KINDS = ("embeddings", "events", "fields", "multitask", "proteins")

_ENTRY_POINTS = "tfpipe.kinds"
_TEMPLATE = "template.yaml"


def installed_kinds() -> list[str]:
    return sorted({*OUR_KINDS, *entry_points(group=_ENTRY_POINTS).names})


def template_path(kind: str) -> Path:
    """The kind's synthetic demo, which is also what `tfpipe init` writes."""
    if kind in OUR_KINDS:
        return Path(__file__).parent.parent / kind / _TEMPLATE
    return Path(inspect.getfile(recipe_type(kind))).with_name(_TEMPLATE)


@cache
def recipe_type(kind: str) -> "type[AnyRecipe]":
    """Return the recipe class of a kind.

    Ours come first, so that no package can change what a config of them means.
    """
    if kind in OUR_KINDS:
        return import_module(f"tfpipe.{kind}.recipe").RECIPE
    return _of_another_package(kind)


def _of_another_package(kind: str) -> "type[AnyRecipe]":
    """Import the recipe class that exactly one installed package offers for a kind."""
    from tfpipe.recipes.recipe import Recipe

    offers = {point.value: point for point in entry_points(group=_ENTRY_POINTS, name=kind)}
    if not offers:
        raise ConfigError(
            f"kind: {kind!r} is unknown. {suggest(kind, installed_kinds())} For a kind of another "
            "package, install that package."
        )
    if len(offers) > 1:
        raise ConfigError(f"kind: {kind!r} could be any of {listing(offers)}. Keep one installed.")
    ((name, point),) = offers.items()
    try:
        found = point.load()
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"kind: {kind!r} is {name}, which cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Recipe)):
        raise ConfigError(f"kind: {kind!r} is {name}, which is no tfpipe.recipes.Recipe.")
    return found


def recipe_of(record: "Record") -> "AnyRecipe":
    make = recipe_type(record.settings.kind)
    return make(record.settings, record.data_dir, record.training.rules)


def register_with_keras() -> None:
    """Import the loss and each kind's `models`: Keras loads only classes that it has been shown."""
    models = [f"tfpipe.{kind}.models" for kind in OUR_KINDS]
    for name in ["tfpipe.losses", *models]:
        if find_spec(name):
            import_module(name)
