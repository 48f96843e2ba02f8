"""Where an event goes: the regions, the bins of each variable, and the bins that hide it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.viewed import Viewed

# The variable of the histogram that has one bin, for all events of a region.
YIELD = "yield"


class Region(NamedTuple):
    """A region, or one part of a split one.

    Attributes:
        name: unique among all. It is the `channel`, and any `point` of a parametrised network.
        channel: its name in a fit, such as `sr_2018`.
        origin: its name in the config.
        selection, split: the columns that decide which events it holds.
        value: that of its events in the column `split`.
    """

    name: str
    channel: str
    origin: str
    is_fitted: bool
    point: str | None
    selection: str
    split: str | None = None
    value: float | str | None = None

    def holds(self, block: Viewed) -> Array:
        """Mark the events of a block that are in this region."""
        inside = block.holds(self.selection)
        if self.split:
            return inside & (block.columns[self.split] == self.value)
        return inside


def value_text(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return str(int(value)) if float(value).is_integer() else f"{value:.7g}"


class Axis(NamedTuple):
    """The bins of one variable in one region.

    Attributes:
        use: `own` for the region's own variable, `plot` for the others, or `yield`.
        signal: for its own variable, the one that it is binned for.
        column: the values that it bins. A yield has none.
        overflow: whether the outer bins take what lies beyond them.
        is_adaptive: whether the bins follow the signal, and so are best drawn equally wide.
    """

    region: str
    variable: str
    use: Literal["own", "plot", "yield"]
    signal: str
    column: str | None
    edges: list[float]
    overflow: bool = True
    is_adaptive: bool = False
    is_score: bool = False

    @property
    def key(self) -> tuple[str, str, str, str]:
        return self.region, self.variable, self.use, self.signal


class HiddenBins(NamedTuple):
    """The bins of an axis that hide the events which fall into them."""

    axis: Axis
    bins: list[int]


@dataclass(frozen=True)
class Layout:
    """The regions, the axes, and what hides an event.

    All histograms of a process lie end to end in one array of *cells*.

    Attributes:
        blind_columns: an event is hidden if one of these holds.
        hidden_bins: it is also hidden if it falls into one of these.
        hides_all: whether every event is, since no signal says which are safe.
    """

    regions: list[Region]
    axes: list[Axis]
    blind_columns: list[str]
    hidden_bins: list[HiddenBins]
    hides_all: bool = False

    @cached_property
    def starts(self) -> Array:
        """The first cell of each axis, and then the number of all cells."""
        return np.cumsum([0, *(len(axis.edges) - 1 for axis in self.axes)])

    def cells(self, index: int) -> slice:
        """The cells of the axis with this index."""
        return slice(int(self.starts[index]), int(self.starts[index + 1]))

    @cached_property
    def axes_by_region(self) -> dict[str, list[int]]:
        """The indices of each region's axes, by its name."""
        found: dict[str, list[int]] = {region.name: [] for region in self.regions}
        for index, axis in enumerate(self.axes):
            found[axis.region].append(index)
        return found

    def region(self, name: str) -> Region:
        return next(region for region in self.regions if region.name == name)

    def as_json(self) -> Json:
        return {
            "regions": [region._asdict() for region in self.regions],
            "axes": [axis._asdict() for axis in self.axes],
            "blind_columns": self.blind_columns,
            "hidden_bins": [
                {"axis": each.axis._asdict(), "bins": each.bins} for each in self.hidden_bins
            ],
            "hides_all": self.hides_all,
        }

    @classmethod
    def from_json(cls, content: Json) -> "Layout":
        return cls(
            [Region(**region) for region in content["regions"]],
            [Axis(**axis) for axis in content["axes"]],
            content["blind_columns"],
            [HiddenBins(Axis(**each["axis"]), each["bins"]) for each in content["hidden_bins"]],
            content["hides_all"],
        )
