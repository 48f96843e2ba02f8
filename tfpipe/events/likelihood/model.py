"""A pyhf workspace as arrays, and its yields with their derivatives.

A *cell* is one bin of one sample. The samples of a channel that share a `staterror` are a *group*.
The *parameters* are all but those of the `staterror`s, which have the shape (groups, bins).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.likelihood.interpolation import Smooth, YieldFactors, smooth_magnitude

_FACTORS = ("normfactor", "lumi")
_PULLS = ("normsys", "histosys")
# It stands in for a factor of zero, so that derivatives can be taken relative to the yield.
NEXT_TO_NOTHING = 1e-60


class Span(NamedTuple):
    """Where a channel lies in the arrays. `groups` are named after their `staterror`, if any."""

    bins: slice
    cells: slice
    groups: list[str | None]


class Model:
    """The model of a workspace without `shapesys` and `shapefactor`.

    Attributes:
        names: those of the parameters. `strength` is the place of the one of interest.
        nominal: their values before any fit.
        widths: those of their Gaussian constraints, which are infinite for a free factor.
        stat_widths: the same for each group and bin, where zero means that it is fixed.
        has_parameter, has_factor: for each sample and parameter, whether the one depends on the
            other, and whether it is simply multiplied by it.
        odd, even: for each cell and parameter, half the difference of up and down, and how far
            their mean is from the nominal value.
    """

    def __init__(self, workspace: Json) -> None:
        channels = workspace["channels"]
        samples = [sample for channel in channels for sample in channel["samples"]]
        self._read_parameters(samples, workspace["measurements"][0]["config"])
        self._read_layout(channels)
        self._read_systematics(samples)

    def _read_parameters(self, samples: list[Json], config: Json) -> None:
        """Give each parameter its place, its nominal value and its constraint."""
        types = {each["name"]: each["type"] for sample in samples for each in sample["modifiers"]}
        unknown = set(types.values()) - {*_FACTORS, *_PULLS, "staterror"}
        if unknown:
            raise NotImplementedError(f"The fit has no {min(unknown)}.")
        types = {name: type_ for name, type_ in types.items() if type_ != "staterror"}
        types.setdefault(config["poi"], "normfactor")
        self.names = list(types)
        self.places = {name: place for place, name in enumerate(self.names)}
        self.strength = self.places[config["poi"]]
        self.is_factor = np.isin(list(types.values()), _FACTORS)
        self.nominal = self.is_factor.astype(float)
        self.widths = np.where(self.is_factor, np.inf, 1.0)
        self.is_fixed = np.zeros(len(types), bool)
        for given in config["parameters"]:
            name = given["name"]
            if name not in types:
                continue
            place = self.places[name]
            self.is_fixed[place] = given.get("fixed", False)
            if types[name] == "lumi":
                self.nominal[place] = given["auxdata"][0]
                self.widths[place] = given["sigmas"][0]

    def _read_layout(self, channels: list[Json]) -> None:
        """Put the bins of all samples end to end, and note where each of those cells belongs."""
        self.spans: dict[str, Span] = {}
        # For each sample, five rows: its yields and errors, and each cell's sample, group and bin.
        columns: list[Array] = []
        bins = 0
        cells = 0
        for channel in channels:
            count = len(channel["samples"][0]["data"])
            first_cell = cells
            groups: dict[str | None, int] = {}
            for sample in channel["samples"]:
                name, own_errors = _statistics_of(sample)
                group = groups.setdefault(name, len(groups))
                sample_numbers = np.full(count, len(columns))
                group_numbers = np.full(count, group)
                bin_numbers = bins + np.arange(count)
                rows = [sample["data"], own_errors, sample_numbers, group_numbers, bin_numbers]
                columns.append(np.array(rows))
                cells += count
            span = Span(slice(bins, bins + count), slice(first_cell, cells), list(groups))
            self.spans[channel["name"]] = span
            bins += count
        self.cells, errors, *places = np.concatenate(columns, axis=1)
        self.sample_of_cell, self.group_of_cell, self.bin_of_cell = np.array(places, int)
        self.shape = (int(self.group_of_cell.max()) + 1, bins)
        flat_groups = self.group_of_cell * bins + self.bin_of_cell
        self._into_groups = _adding(flat_groups, self.shape[0] * bins)
        self.into_samples = _adding(self.sample_of_cell, len(columns))
        self.into_bins = _adding(self.bin_of_cell, bins)
        totals = self.by_group(self.cells)
        errors = np.sqrt(self.by_group(errors**2))
        self.stat_widths = np.divide(errors, totals, out=np.zeros(self.shape), where=totals > 0)

    def _read_systematics(self, samples: list[Json]) -> None:
        """Note what each parameter does to each sample."""
        by_sample = (len(samples), len(self.names))
        by_cell = (len(self.cells), len(self.names))
        factors = np.ones((2, *by_sample))  # down, and up
        self.has_factor = np.zeros(by_sample, bool)
        self.has_parameter = np.zeros(by_sample, bool)
        self.odd, self.even = np.zeros((2, *by_cell))
        first = 0
        for number, sample in enumerate(samples):
            cells = slice(first, first + len(sample["data"]))
            first = cells.stop
            for modifier in sample["modifiers"]:
                place = self.places.get(modifier["name"])
                if place is None:
                    continue
                self.has_parameter[number, place] = True
                sides = modifier["data"]
                if modifier["type"] in _FACTORS:
                    self.has_factor[number, place] = True
                elif modifier["type"] == "normsys":
                    factors[:, number, place] = sides["lo"], sides["hi"]
                elif modifier["type"] == "histosys":
                    down, up = np.array([sides["lo_data"], sides["hi_data"]])
                    self.odd[cells, place] = (up - down) / 2
                    self.even[cells, place] = (up + down) / 2 - self.cells[cells]
        self._yield_factors = YieldFactors(*factors)
        is_skewed = ~np.isclose(factors.prod(axis=0), 1, rtol=1e-9).all(axis=0)
        self.is_asymmetric = is_skewed | self.even.any(axis=0)

    def by_group(self, cells: Array) -> Array:
        """Add up the first axis of an array, from cells to (groups, bins)."""
        return (self._into_groups @ cells).reshape(*self.shape, *cells.shape[1:])

    def by_cell(self, groups: Array) -> Array:
        """Give each cell its value in an array of shape (groups, bins)."""
        return groups[self.group_of_cell, self.bin_of_cell]

    def factors(self, values: Array, places: Array) -> Smooth:
        """What each of some parameters multiplies each sample by, at these values."""
        value, slope, curvature = self._yield_factors.at(values, places)
        has_factor = self.has_factor[:, places]
        nonzero = np.where(values == 0, NEXT_TO_NOTHING, values)
        return Smooth(np.where(has_factor, nonzero, value), slope + has_factor, curvature)


class Yields:
    """The cells of a model at some parameters, before the statistics of the bins move them."""

    def __init__(self, model: Model, parameters: Array) -> None:
        self._model = model
        self._parameters = parameters
        self._factors = model.factors(parameters, np.arange(len(parameters)))
        self._magnitude = smooth_magnitude(parameters)
        self._scales = self._factors.value.prod(axis=1)[model.sample_of_cell]
        self._shapes = model.cells + model.odd @ parameters + model.even @ self._magnitude.value
        self.cells = self._scales * self._shapes

    @cached_property
    def _relative_slopes(self) -> Array:
        return self._factors.slope / self._factors.value

    @cached_property
    def _shape_slopes(self) -> Array:
        return self._scales[:, None] * (self._model.odd + self._model.even * self._magnitude.slope)

    @cached_property
    def slopes(self) -> Array:
        """The derivative of each cell by each parameter."""
        of_factors = self._relative_slopes[self._model.sample_of_cell]
        return self._shape_slopes + self.cells[:, None] * of_factors

    def curvature(self, weights: Array) -> Array:
        """The second derivatives of a weighted sum of the cells."""
        model = self._model
        relative = self._relative_slopes
        totals = model.into_samples @ (weights * self.cells)
        of_factors = relative.T @ (totals[:, None] * relative)
        np.fill_diagonal(of_factors, totals @ (self._factors.curvature / self._factors.value))
        mixed = relative.T @ (model.into_samples @ (weights[:, None] * self._shape_slopes))
        of_shapes = (weights * self._scales) @ model.even * self._magnitude.curvature
        return of_factors + mixed + mixed.T + np.diag(of_shapes)

    def changes(self, places: Array, values: Array) -> Array:
        """How the cells change if one parameter alone takes its value; a column for each place."""
        model = self._model
        ratios = model.factors(values, places).value / self._factors.value[:, places]
        magnitudes = smooth_magnitude(values).value - self._magnitude.value[places]
        shapes = model.odd[:, places] * (values - self._parameters[places])
        shapes += model.even[:, places] * magnitudes + self._shapes[:, None]
        return self._scales[:, None] * ratios[model.sample_of_cell] * shapes - self.cells[:, None]


def _statistics_of(sample: Json) -> tuple[str | None, list[float]]:
    """The name and the errors of a sample's `staterror`, or `None` and zeros."""
    for modifier in sample["modifiers"]:
        if modifier["type"] == "staterror":
            return modifier["name"], modifier["data"]
    return None, [0.0] * len(sample["data"])


def _adding(targets: Array, count: int) -> sparse.csr_array:
    """The matrix that adds each cell to its target."""
    places = (targets, np.arange(len(targets)))
    return sparse.csr_array((np.ones(len(targets)), places), shape=(count, len(targets)))
