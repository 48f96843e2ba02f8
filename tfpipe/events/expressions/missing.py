"""`data.missing`: the numbers that stand for no value, such as -999."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tfpipe.base.arrays import Column, Jagged

# The values for each name, and under "*" those for all.
Missing: TypeAlias = Mapping[str, Sequence[float]]


def declared_for(name: str, missing: Missing) -> list[float]:
    return [*missing.get("*", ()), *missing.get(name, ())]


def blanked(column: Column, declared: Sequence[float]) -> Column:
    """The column with NaN for each declared value, compared as float32 like a model's inputs."""
    if isinstance(column, Jagged):
        return replace(column, values=blanked(column.values, declared))
    if not declared or column.dtype.kind not in "iuf":
        return column
    with np.errstate(over="ignore"):
        is_missing = np.isin(column.astype(np.float32), np.array(declared, np.float32))
    if not is_missing.any():
        return column
    numbers = column.astype(column.dtype if column.dtype.kind == "f" else np.float64)
    numbers[is_missing] = np.nan
    return numbers
