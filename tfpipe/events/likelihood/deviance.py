"""A model with its data, and -2 ln L with its derivatives at any parameters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.likelihood.bins import fit_bins
from tfpipe.events.likelihood.model import NEXT_TO_NOTHING, Model, Yields


@dataclass(frozen=True)
class Likelihood:
    """What a fit is asked: the data, and which parameters may move how far.

    Attributes:
        centres, stat_centres: those of the constraints.
        stat_widths: the model's, or zero where a factor is held at its centre.
        is_used: for each bin, whether it counts.
        is_free, lowest: for each parameter.
    """

    model: Model
    counts: Array
    centres: Array
    stat_centres: Array
    stat_widths: Array
    is_used: Array
    is_free: Array
    lowest: Array

    @classmethod
    def of_workspace(cls, workspace: Json) -> "Likelihood":
        """The likelihood of a workspace's observations.

        No factor may be negative, and the strength is one of the factors.
        """
        model = Model(workspace)
        observed = {each["name"]: each["data"] for each in workspace["observations"]}
        counts = np.concatenate([observed[name] for name in model.spans]).astype(float)
        return cls(
            model,
            counts,
            centres=model.nominal,
            stat_centres=np.ones(model.shape),
            stat_widths=model.stat_widths,
            is_used=np.ones(len(counts), bool),
            is_free=~model.is_fixed,
            lowest=np.where(model.is_factor, 0, -np.inf),
        )

    def nominal(self, strength: float) -> Array:
        """The parameters before any fit, with this strength."""
        return self.with_strength(self.model.nominal, strength)

    def with_strength(self, parameters: Array, strength: float) -> Array:
        return _with_value(parameters, self.model.strength, strength)

    def asimov(self, strength: float) -> "Likelihood":
        """A copy with the data that the model expects at a strength, before any fit."""
        parameters = self.nominal(strength)
        counts = self.model.into_bins @ Yields(self.model, parameters).cells
        ones = np.ones(self.model.shape)
        return replace(self, counts=counts, centres=parameters, stat_centres=ones)

    def asimov_at(self, point: "Point") -> "Likelihood":
        """A copy with the data that are expected at a fitted point, for the constraints too."""
        bins = point.bins
        return replace(self, counts=bins.means, centres=point.parameters, stat_centres=bins.factors)

    def fixing(self, places: Iterable[int]) -> "Likelihood":
        """A copy in which these parameters stay where a fit starts."""
        return replace(self, is_free=_with_value(self.is_free, list(places), False))

    def fixing_statistics(self, factors: Array, where: Array | bool = True) -> "Likelihood":
        """A copy in which the statistical factors are held at these values, `where` it says."""
        centres = np.where(where, factors, self.stat_centres)
        return replace(self, stat_centres=centres, stat_widths=np.where(where, 0, self.stat_widths))

    def without_signal(self) -> "Likelihood":
        """A copy that fixes all that acts on the signal alone, for a fit from a strength of 0."""
        model = self.model
        is_background = ~model.has_factor[:, model.strength]
        is_idle = ~model.has_parameter[is_background].any(axis=0)
        backgrounds = model.by_group(model.cells * is_background[model.sample_of_cell])
        fixed = self.fixing(np.flatnonzero(is_idle))
        return fixed.fixing_statistics(self.stat_centres, backgrounds == 0)

    def with_signed_strength(self) -> "Likelihood":
        return replace(self, lowest=_with_value(self.lowest, self.model.strength, -np.inf))

    def in_channels(self, names: Iterable[str]) -> "Likelihood":
        is_used = np.zeros(len(self.counts), bool)
        for name in names:
            is_used[self.model.spans[name].bins] = True
        return replace(self, is_used=is_used)

    @cached_property
    def signal_and_background(self) -> tuple[Array, Array]:
        """The signal and the background in the bins that count, before any fit."""
        background = self.asimov(0).counts
        has_strength = self.model.has_factor[self.model.sample_of_cell, self.model.strength]
        signal = self.model.into_bins @ (self.model.cells * has_strength)
        return signal[self.is_used], background[self.is_used]


class Point:
    """A likelihood at some parameters, with the best statistical factors for them.

    Attributes:
        deviance: -2 ln L, counted from a model that meets every count and constraint.
    """

    def __init__(self, likelihood: Likelihood, parameters: Array) -> None:
        model = likelihood.model
        self.likelihood = likelihood
        self.parameters = parameters
        self.yields = Yields(model, parameters)
        self.groups = model.by_group(self.yields.cells)
        self.bins = fit_bins(
            self.groups, likelihood.counts, likelihood.stat_centres, likelihood.stat_widths
        )
        self._pulls = (parameters - likelihood.centres) / model.widths
        self.deviance = float(self.bins.deviances @ likelihood.is_used + self._pulls @ self._pulls)

    @property
    def strength(self) -> float:
        return float(self.parameters[self.likelihood.model.strength])

    @cached_property
    def group_slopes(self) -> Array:
        return self.likelihood.model.by_group(self.yields.slopes)

    @cached_property
    def slopes(self) -> Array:
        """The derivative of each bin's prediction by each parameter. It is zero in unused bins."""
        factors = self.bins.factors * self.likelihood.is_used
        return np.einsum("gb,gbp->bp", factors, self.group_slopes)

    @property
    def gradient(self) -> Array:
        """The gradient of -ln L. The two matrices below are of -ln L too."""
        return self.bins.excess @ self.slopes + self._pulls / self.likelihood.model.widths

    @cached_property
    def information(self) -> Array:
        """Fisher's information. Unlike the Hessian, it is never negative."""
        of_bins = self.slopes.T @ (self.bins.information[:, None] * self.slopes)
        return of_bins + np.diag(self.likelihood.model.widths**-2)

    @property
    def has_effect(self) -> Array:
        """Whether each parameter changes anything.

        A factor does not if another one has made its samples zero.
        """
        return self.information.diagonal() > NEXT_TO_NOTHING

    @cached_property
    def profiled_slopes(self) -> Array:
        """The `slopes`, with the change in how far the statistical factors shift each bin."""
        weights = self.bins.variances * self.groups * self.bins.excess * self.likelihood.is_used
        return self.slopes - np.einsum("gb,gbp->bp", weights, self.group_slopes)

    @cached_property
    def hessian(self) -> Array:
        """The exact Hessian, which allows for the statistical factors following the parameters."""
        model = self.likelihood.model
        bins = self.bins
        excess = bins.excess * self.likelihood.is_used
        of_bins = self.profiled_slopes.T @ (bins.stiffness[:, None] * self.profiled_slopes)
        of_model = self.yields.curvature(model.by_cell(bins.factors * excess))
        shifts = (np.sqrt(bins.variances) * excess)[..., None] * self.group_slopes
        shifts = shifts.reshape(-1, len(self.parameters))
        return of_bins + of_model - shifts.T @ shifts + np.diag(model.widths**-2)


def _with_value(array: Array, places: int | list[int], value: float) -> Array:
    changed = array.copy()
    changed[places] = value
    return changed
