"""A config's processes for code that is built on `order`."""

import os

import order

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
    return load_recipe(find_config(config)).process_trees(ecm)
