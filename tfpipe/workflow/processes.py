"""A config's processes for code that is built on `order`."""

import os

import order

from tfpipe.base.errors import ConfigError
from tfpipe.events.recipe import EventRecipe
from tfpipe.events.settings.order_trees import as_trees
from tfpipe.workflow.config import find_config, load_recipe


def order_processes(
    config: str | os.PathLike[str] | None = None, ecm: float = 13
) -> list[order.Process]:
    """Return an `order.Process` tree for each class of a config, with its processes as leaves.

    Args:
        config: the YAML file; by default `./tfpipe.yaml`, else the synthetic demo.
        ecm: the energy under which each `xsec` is filed.

    Example:
        labels = {tree.name: tree.label for tree in tfpipe.order_processes("tfpipe.yaml")}
    """
    recipe = load_recipe(find_config(config))
    if not isinstance(recipe, EventRecipe):
        raise ConfigError(f"{config} has kind: {recipe.settings.kind}, which has no processes.")
    return as_trees(recipe.settings.data, ecm)
