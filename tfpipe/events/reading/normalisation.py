"""Which input values count, and their statistics over the training events."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.base.moments import Moments
from tfpipe.events.reading.inputs import Input
from tfpipe.events.settings.data import DataSettings

MAX_CATEGORIES = 4096

# Beyond this, a float32 is taken for infinite. It also stands in for "no missing value".
LARGEST = np.float32(3.4e38)


class InputLayout:
    """The roles of the columns of the input matrix.

    Attributes:
        numbers, categories, masks: the places of the inputs of each role.
        missing: for each input, the values that stand for none.
        is_slot: whether each input is a field of a slot.
        mask_of: the place of each input's mask, or its own if it has none.
    """

    def __init__(self, inputs: Sequence[Input], data: DataSettings) -> None:
        self.inputs = list(inputs)
        self.numbers = _places_of("number", inputs)
        self.categories = _places_of("category", inputs)
        self.masks = _places_of("mask", inputs)
        self.missing = [_missing_values(input_, data) for input_ in inputs]
        places = {input_.name: index for index, input_ in enumerate(inputs)}
        self.objects = list(data.objects)
        self.is_slot = np.array([input_.mask is not None for input_ in inputs])
        self.mask_of = np.array([places[input_.mask or input_.name] for input_ in inputs])

    @cached_property
    def missing_rows(self) -> Array:
        """The missing values as rows to compare the input matrix with."""
        most_values = max(map(len, self.missing), default=0)
        rows = np.full((most_values, len(self.inputs)), LARGEST)
        for column, values in enumerate(self.missing):
            rows[: len(values), column] = values
        return rows

    def present(self, features: Array) -> Array:
        """Which values are neither padding nor declared missing."""
        present = np.abs(features) < LARGEST
        for row in self.missing_rows:
            present &= features != row
        if self.masks:
            present &= (features[:, self.mask_of] > 0.5) | ~self.is_slot
        return present


def _places_of(role: str, inputs: Sequence[Input]) -> list[int]:
    return [index for index, input_ in enumerate(inputs) if input_.role == role]


def _missing_values(input_: Input, data: DataSettings) -> list[float]:
    if input_.role != "number" or input_.name in data.parameters:
        return []
    values = [*data.missing.get("*", ()), *data.missing.get(input_.origin, ())]
    if data.nonfinite == "fill":
        values.append(data.fill_value)
    return values


class InputStatistics:
    """Mean, spread and categories of the present values, gathered block by block."""

    def __init__(self, layout: InputLayout) -> None:
        self.layout = layout
        self.moments = Moments(len(layout.inputs))
        self.events = 0
        self.categories = {column: np.empty(0, np.float32) for column in layout.categories}

    def add(self, features: Array) -> None:
        self.events += len(features)
        self.moments.add(features, self.layout.present(features))
        self._add_categories({column: features[:, column] for column in self.categories})

    def merge(self, other: "InputStatistics") -> None:
        self.events += other.events
        self.moments.merge(other.moments.count, other.moments.mean, other.moments.squares)
        self._add_categories(other.categories)

    def _add_categories(self, found: dict[int, Array]) -> None:
        for column, values in found.items():
            self.categories[column] = np.union1d(self.categories[column], values)
            if len(self.categories[column]) > MAX_CATEGORIES:
                name = self.layout.inputs[column].name
                raise DataError(f"categorical {name!r} has more than {MAX_CATEGORIES} values.")
