"""The rules that give each task its share."""

from collections.abc import Sequence

import numpy as np

from tfpipe.base.arrays import Array


def by_temperature(sizes: Sequence[int], temperature: float, max_limit: int | None) -> Array:
    """Shares proportional to `min(size, max_limit) ** temperature`."""
    capped = np.minimum(np.array(sizes, np.float64), max_limit or np.inf)
    weights = (capped / capped.max()) ** temperature  # scaled first, so that nothing overflows
    return weights / weights.sum()


def by_unimax(sizes: Sequence[int], budget: float, max_epochs: float) -> Array:
    """Spread a budget of rows as evenly as a cap on each task's epochs allows.

    Chung et al. (2023), "UniMax: Fairer and More Effective Language Sampling".
    """
    rows = np.zeros(len(sizes))
    for done, task in enumerate(np.argsort(sizes, kind="stable")):
        even_share = (budget - rows.sum()) / (len(sizes) - done)
        rows[task] = min(even_share, max_epochs * sizes[task])
    return rows / rows.sum()
