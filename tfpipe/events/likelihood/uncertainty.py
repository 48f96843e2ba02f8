"""The covariance of all that a fit has found, from the exact Hessian."""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.likelihood.deviance import Point
from tfpipe.events.likelihood.newton import in_own_units, moving_parameters

# Along a direction with less curvature, in the parameters' own units, nothing is determined.
_FLAT = 1e-10


class StatisticalFactors(NamedTuple):
    """The statistical factors of some bins, after a fit.

    Attributes:
        values: with the shape (groups, bins).
        slopes: how they follow each parameter, along a last axis.
        covariances: at fixed parameters, with the shape (bins, groups, groups).
    """

    values: Array
    slopes: Array
    covariances: Array

    @classmethod
    def unfitted(cls, widths: Array, parameters: int) -> "StatisticalFactors":
        """Factors of 1 with their prior widths, which follow none of so many parameters."""
        slopes = np.zeros((*widths.shape, parameters))
        return cls(np.ones(widths.shape), slopes, _diagonal(widths**2))

    def in_bins(self, groups: int, bins: slice) -> "StatisticalFactors":
        return StatisticalFactors(
            self.values[:groups, bins],
            self.slopes[:groups, bins],
            self.covariances[bins, :groups, :groups],
        )


class Uncertainty:
    """The errors around a minimum, in the Gaussian approximation.

    Attributes:
        covariance: of the parameters. It is zero for those that are fixed or at their bound.
        is_determined: for each, whether it has an error.
    """

    def __init__(self, best: Point) -> None:
        places = moving_parameters(best)
        hessian, units = in_own_units(best, best.hessian, places)
        curvatures, directions = np.linalg.eigh(hessian)
        is_flat = curvatures < _FLAT
        steep = directions[:, ~is_flat] * units[:, None]
        self.covariance = np.zeros(best.hessian.shape)
        self.covariance[np.ix_(places, places)] = steep / curvatures[~is_flat] @ steep.T
        self.is_determined = np.zeros(len(best.parameters), bool)
        self.is_determined[places] = np.square(directions[:, is_flat]).sum(axis=1) < 1e-8
        self.errors = np.sqrt(self.covariance.diagonal())
        self.statistical = _statistical_factors(best)

    @property
    def statistical_errors(self) -> Array:
        """The error of each statistical factor: its own, and that from following the parameters."""
        _, slopes, covariances = self.statistical
        following = (slopes @ self.covariance * slopes).sum(axis=-1)
        return np.sqrt(following + np.einsum("bgg->gb", covariances).clip(0))


def _statistical_factors(best: Point) -> StatisticalFactors:
    bins = best.bins
    leverage = bins.variances * best.groups
    through_mean = (leverage * bins.stiffness)[..., None] * best.profiled_slopes
    through_yield = (bins.variances * bins.excess)[..., None] * best.group_slopes
    learned = np.einsum("b,gb,hb->bgh", bins.stiffness, leverage, leverage)
    covariances = _diagonal(bins.variances) - learned
    return StatisticalFactors(bins.factors, -through_mean - through_yield, covariances)


def _diagonal(variances: Array) -> Array:
    """A diagonal matrix for each bin, given variances of shape (groups, bins)."""
    return variances.T[:, :, None] * np.eye(len(variances))
