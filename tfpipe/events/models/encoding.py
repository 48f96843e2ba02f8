"""From the raw inputs to what a network takes, by the statistics of a fold's training events."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops

from tfpipe.base.arrays import Array
from tfpipe.events.reading.normalisation import LARGEST, InputStatistics
from tfpipe.training.ensemble import joined


class Slots(NamedTuple):
    """Where a collection lies among the inputs: at `columns[slot][field]` and `masks[slot]`."""

    fields: list[str]
    columns: list[list[int]]
    masks: list[int]


class InputDescription(NamedTuple):
    """What a user's `build` is told of its inputs: the name of each, and the objects among them."""

    names: list[str]
    objects: dict[str, Slots]


class Scaling(NamedTuple):
    """How each input is scaled: a value becomes `(value - centre) * factor`."""

    centre: Array
    factor: Array


def take_columns(matrix: keras.KerasTensor, columns: Sequence[int] | Array) -> keras.KerasTensor:
    if list(columns) == list(range(matrix.shape[1])):
        return matrix
    return ops.take(matrix, np.asarray(columns, np.int32), axis=1)


class Encoding:
    """Builds the first layers of a network, which scale, flag and embed the raw inputs.

    Args:
        statistics: those of the fold's training events.
        sample: gives the raw inputs of some of these.
    """

    def __init__(self, statistics: InputStatistics, sample: Callable[[], Array]) -> None:
        self._statistics = statistics
        self._sample = sample
        self.layout = statistics.layout
        counts = statistics.moments.count
        layout = self.layout
        # The inputs that get a flag, since a declared missing value occurs in them.
        self.flagged = [
            column
            for column in layout.numbers
            if layout.missing[column] and counts[column] < statistics.events
        ]

    @cached_property
    def present_values(self) -> list[Array]:
        """The sampled values of each input, without padding and missing ones."""
        sample = self._sample()
        columns = zip(sample.T, self.layout.present(sample).T, strict=True)
        return [values[present].astype(np.float64) for values, present in columns]

    def slots(self, name: str) -> Slots:
        inputs = self.layout.inputs
        masks = [i for i in self.layout.masks if inputs[i].origin == name]
        members = np.flatnonzero(self.layout.is_slot & np.isin(self.layout.mask_of, masks))
        columns = members.reshape(-1, len(masks)).T.tolist()
        return Slots([inputs[i].origin for i in columns[0]], columns, masks)

    def standard_scaling(self) -> Scaling:
        """Scale by the mean and standard deviation.

        An input that is constant in training has no trained meaning, and so is switched off.
        """
        mean = self._statistics.moments.mean
        std = self._statistics.moments.std
        return Scaling(mean, np.divide(1, std, out=np.zeros_like(std), where=std > 0))

    def robust_scaling(self, alike: Sequence[Sequence[int]] = ()) -> Scaling:
        """Scale by the median and interquartile range. Each group of `alike` inputs shares one."""
        centre, factor = (array.copy() for array in self.standard_scaling())
        groups = [[column] for column in self.layout.numbers]
        groups += map(list, alike)
        for group in groups:
            values = np.concatenate([self.present_values[column] for column in group])
            if not len(values) or values.min() == values.max():
                centre[group] = centre[group[0]]
                factor[group] = factor[group[0]]
                continue
            low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
            # Where most values are equal, the others set the scale.
            spread = high - low or np.median(np.abs(values - median)[values != median])
            centre[group] = median
            factor[group] = 1 / spread
        return Scaling(centre, factor)

    def present(self, raw: keras.KerasTensor) -> keras.KerasTensor:
        """Which values are neither padding nor declared missing, as in `InputLayout.present`."""
        layout = self.layout
        present = ops.less(ops.absolute(raw), float(LARGEST))
        for row in layout.missing_rows:
            present = ops.logical_and(present, ops.not_equal(raw, row))
        if layout.masks:
            filled = ops.greater(take_columns(raw, layout.mask_of), 0.5)
            present = ops.logical_and(present, ops.logical_or(filled, ~layout.is_slot))
        return present

    def scaled(
        self, raw: keras.KerasTensor, present: keras.KerasTensor, scaling: Scaling
    ) -> keras.KerasTensor:
        """All inputs, with 0 where one is absent."""
        # `Rescaling` in place of `Normalization`, whose constants ONNX would turn into inputs.
        centred = layers.Rescaling(1.0, (-scaling.centre).tolist(), name="centre")(raw)
        scaled = layers.Rescaling(scaling.factor.tolist(), name="scale")(centred)
        return ops.where(present, scaled, ops.zeros_like(scaled))

    def beside_numbers(
        self, raw: keras.KerasTensor, present: keras.KerasTensor, embedding_size: int
    ) -> list[keras.KerasTensor]:
        """The masks, the flags, and the embedded categories."""
        parts = [take_columns(raw, self.layout.masks)] if self.layout.masks else []
        if self.flagged:
            parts.append(take_columns(ops.cast(present, "float32"), self.flagged))
        return parts + self.embedded(raw, embedding_size)

    def embedded(self, raw: keras.KerasTensor, size: int) -> list[keras.KerasTensor]:
        """An embedding of each categorical input."""
        parts = []
        for column, values in self._statistics.categories.items():
            # Number 0 is for a category that training has not seen.
            matches = ops.cast(ops.equal(take_columns(raw, [column]), values), "float32")
            numbers = ops.multiply(matches, np.arange(1, len(values) + 1, dtype=np.float32))
            number = ops.cast(ops.sum(numbers, axis=1), "int32")
            parts.append(layers.Embedding(len(values) + 1, size)(number))
        return parts

    def standardised(self, raw: keras.KerasTensor, embedding_size: int) -> keras.KerasTensor:
        """All inputs as one matrix, as a plain network and a user's take them."""
        present = self.present(raw)
        numbers = self.layout.numbers
        scaled = self.scaled(raw, present, self.standard_scaling())
        parts = [take_columns(scaled, numbers)] if numbers else []
        return joined(parts + self.beside_numbers(raw, present, embedding_size))

    def describe_standardised(self, embedding_size: int) -> InputDescription:
        """Name the columns of what `standardised` gives, and say where its objects lie."""
        layout = self.layout
        names = [each.name for each in self.layout.inputs]
        places = {column: place for place, column in enumerate(layout.numbers + layout.masks)}
        objects = {}
        for name in layout.objects:
            fields, columns, masks = self.slots(name)
            moved = [[places[column] for column in slot] for slot in columns]
            objects[name] = Slots(fields, moved, [places[mask] for mask in masks])
        described = [names[column] for column in places]
        described += [f"{names[column]}.present" for column in self.flagged]
        for column in layout.categories:
            described += [f"{names[column]}.embedding[{i}]" for i in range(embedding_size)]
        return InputDescription(described, objects)
