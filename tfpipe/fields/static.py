"""Arrays that come with the frames: static fields and statistics, given or in `.npy` files."""

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.fields.archive import Archive
from tfpipe.sources.handles import reading

ArrayOrFile: TypeAlias = ArrayLike | str | os.PathLike[str]


def load_array(setting: str, value: ArrayOrFile) -> tuple[Array, str]:
    if isinstance(value, str | os.PathLike):
        with reading(f"{setting} {value}"):
            return np.load(value).astype(np.float64), f"{setting} {value}"
    return np.asarray(value, np.float64), setting


def static_fields(static: Any, grid: bool, archive: Archive) -> Array:
    fields = [np.empty((0, *archive.grid))]
    for value in [] if static is None else static if isinstance(static, list | tuple) else [static]:
        values, what = load_array("static", value)
        if values.shape[-2:] != archive.grid or not np.isfinite(values).all():
            raise DataError(
                f"{what} has shape {values.shape}, but must be finite and on the {archive.grid} "
                f"grid of {archive.name}."
            )
        fields.append(values.reshape(-1, *archive.grid))
    if grid:
        fields.append(
            np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in archive.grid), indexing="ij"))
        )
    return np.concatenate(fields).astype(np.float32)
