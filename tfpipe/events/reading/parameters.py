"""The values at which a parametrised network is trained and scored."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.reading.request import parameters_of
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.order.hashing import derive_key, random_uniform


class Point(NamedTuple):
    """One value for each parameter of the network, such as the mass of a signal."""

    parameters: tuple[str, ...]
    values: tuple[float, ...]

    @property
    def name(self) -> str:
        return "_".join(f"{name}_{value:.12g}" for name, value in self.as_dict().items())

    def as_dict(self) -> dict[str, float]:
        return dict(zip(self.parameters, self.values, strict=True))

    def filled_in(self, features: Array) -> Array:
        """A copy of the inputs with these values in its last columns, which are the parameters."""
        features = features.copy()
        features[:, -len(self.values) :] = self.values
        return features


def at_point(column: str, point: Point | None) -> str:
    """The name of an output of the model, where it is run at a point."""
    return f"{column}__{point.name}" if point else column


def point_of(data: DataSettings, process: ProcessSettings) -> Point | None:
    """The point that a signal defines, or `None` for a background."""
    values = tuple(value for value in parameters_of(data, process).values() if value is not None)
    return Point(tuple(data.parameters), values) if values else None


def scored_points(data: DataSettings) -> list[Point]:
    """The points of every signal, trained on or not, and those of `score_at`."""
    of_processes = (point_of(data, process) for process in data.process_list())
    points = {point for point in of_processes if point}
    if data.score_at:
        axes = [data.score_at[name] for name in data.parameters]
        for values in product(*axes):
            points.add(Point(tuple(data.parameters), values))
    return sorted(points)


class ParameterDraw:
    """Gives each background event the values of a signal, chosen in proportion to its share."""

    def __init__(self, values: Sequence[Sequence[float]], shares: Sequence[float]) -> None:
        self.values = [list(point) for point in values]
        self.shares = list(shares)

    def fill(self, features: Array, key: int, counters: Array) -> None:
        """Replace the NaN that backgrounds hold, as a pure function of each row's counter."""
        rows = np.flatnonzero(np.isnan(features[:, -1]))
        edges = np.cumsum(self.shares[:-1]) / sum(self.shares)
        drawn = np.searchsorted(edges, random_uniform(key, counters[rows]), "right")
        features[rows, -len(self.values[0]) :] = np.array(self.values)[drawn]

    def filled_by_id(self, features: Array, event_ids: Array) -> Array:
        """A filled copy for scoring, where an event must get the same value every time."""
        features = features.copy()
        self.fill(features, derive_key("parameters"), event_ids)
        return features
