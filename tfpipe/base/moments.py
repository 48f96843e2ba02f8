"""Mean and standard deviation in one streaming pass."""

import numpy as np

from tfpipe.base.arrays import Array


class Moments:
    """Per-column statistics in float64, merged as by Chan, Golub and LeVeque (1979)."""

    def __init__(self, columns: int) -> None:
        self.count = np.zeros(columns, np.int64)
        self.mean = np.zeros(columns)
        self.squares = np.zeros(columns)

    def add(self, values: Array, present: Array) -> None:
        """Add the present entries of an array whose axis 1 holds the columns."""
        axes = (0, *range(2, values.ndim))
        absent = None if present.all() else ~present
        wide = values.astype(np.float64)
        count = np.full(len(self.count), values.size // max(1, len(self.count)))
        if absent is not None:
            wide[absent] = 0
            count = present.sum(axes)
        mean = wide.sum(axes) / np.maximum(count, 1)
        wide -= np.expand_dims(mean, axes)
        if absent is not None:
            wide[absent] = 0
        squares = np.square(wide, out=wide).sum(axes)
        self.merge(count, mean, squares)

    def merge(self, count: Array, mean: Array, squares: Array) -> None:
        """Add the statistics of other rows."""
        shift = mean - self.mean
        weight = count / np.maximum(self.count + count, 1)
        self.squares += squares + shift**2 * self.count * weight
        self.mean += shift * weight
        self.count += count

    @property
    def std(self) -> Array:
        """The standard deviation; 0 where all values are equal to within rounding."""
        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        return np.where(std > 1e-12 * np.abs(self.mean), std, 0.0)
