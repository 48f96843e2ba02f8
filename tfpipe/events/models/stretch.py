"""Evening out numbers that span decades, so that nobody has to take their logarithm."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops
from scipy.special import ndtr

from tfpipe.base.arrays import Array
from tfpipe.events.models.encoding import Encoding, Scaling
from tfpipe.events.reading.normalisation import InputStatistics

# Values are compared with a normal distribution at these numbers of standard deviations.
_NORMAL = np.linspace(-3, 3, 61)
# In spreads. With the first, the stretch is as good as linear.
_UNITS_ABOUT_THE_MEDIAN = (1000, 3, 1, 0.3)
# About zero, the units are these quantiles of the magnitudes.
_LEVELS_ABOUT_ZERO = (0.002, 0.02, 0.2, 0.5)
# What a stretch must add to the correlation with the normal distribution, to be worth it.
_LEAST_GAIN = 0.01


class Stretch(NamedTuple):
    """A map that is linear within a `unit` of the `origin`, and logarithmic beyond.

    It is `asinh((value - origin) / unit)`. That keeps the order, so a quantile of stretched values
    is the stretched quantile.
    """

    origin: float
    unit: float

    def apply(self, values: Array) -> Array:
        return np.arcsinh((values - self.origin) / self.unit)

    @classmethod
    def fitting(cls, values: Array) -> "Stretch":
        """The stretch that makes these values most like a normal distribution."""
        points = np.quantile(values, ndtr(_NORMAL)) if len(values) else np.zeros(1)
        if points[0] == points[-1]:
            farthest = float(np.abs(values - points[0]).max(initial=0))
            return cls(float(points[0]), farthest or 1.0)
        median = float(points[len(points) // 2])
        spread = float(np.median(np.abs(values - median)[values != median]))
        units = np.quantile(np.abs(values[values != 0]), _LEVELS_ABOUT_ZERO)
        linear, *others = (cls(median, spread * each) for each in _UNITS_ABOUT_THE_MEDIAN)
        others += (cls(0.0, float(unit)) for unit in units)

        def normality(stretch: Stretch) -> float:
            return float(np.corrcoef(stretch.apply(points), _NORMAL)[0, 1])

        best = max(others, key=normality)
        return best if normality(best) > normality(linear) + _LEAST_GAIN else linear


class StretchedEncoding(Encoding):
    """An encoding that stretches each number first.

    A classifier needs only the order of large values, but a prediction may have to follow their
    size.
    """

    def __init__(self, statistics: InputStatistics, sample: Callable[[], Array]) -> None:
        super().__init__(statistics, sample)
        values = super().present_values
        self._stretches = [Stretch(0.0, 1.0)] * len(values)
        for group in self._alike():
            stretch = Stretch.fitting(np.concatenate([values[column] for column in group]))
            for column in group:
                self._stretches[column] = stretch
        self.present_values = list(map(Stretch.apply, self._stretches, values))

    def _alike(self) -> list[Sequence[int]]:
        """The groups of inputs that share a stretch: the slots of a field, as for a scaling."""
        layout = self.layout
        flat = [column for column in layout.numbers if not layout.is_slot[column]]
        groups: list[Sequence[int]] = [[column] for column in flat]
        for name in layout.objects:
            groups += zip(*self.slots(name).columns, strict=True)
        return groups

    def standard_scaling(self) -> Scaling:
        centre, factor = np.zeros((2, len(self._stretches)))
        varies = super().standard_scaling().factor > 0
        for column, values in enumerate(self.present_values):
            if varies[column] and len(values):
                centre[column] = values.mean()
                factor[column] = 1 / (values.std() or 1.0)
        return Scaling(centre, factor)

    def scaled(
        self, raw: keras.KerasTensor, present: keras.KerasTensor, scaling: Scaling
    ) -> keras.KerasTensor:
        origins, units = np.array(self._stretches).T
        shifted = layers.Rescaling(1.0, (-origins).tolist(), name="origin")(raw)
        in_units = layers.Rescaling((1 / units).tolist(), name="unit")(shifted)
        return super().scaled(ops.arcsinh(in_units), present, scaling)
