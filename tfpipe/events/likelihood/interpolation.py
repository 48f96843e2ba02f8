"""How a systematic acts between and beyond its two sides, as pyhf's codes 4 and 4p have it."""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array

_POWERS = np.arange(1, 7)[:, None]


class Smooth(NamedTuple):
    """A function at some point, with its first and second derivative."""

    value: Array
    slope: Array
    curvature: Array


def smooth_magnitude(pulls: Array) -> Smooth:
    """The magnitude of each pull, rounded off within one sigma.

    It scales what up and down have in common.
    """
    inner = np.clip(pulls, -1, 1)
    square = inner**2
    return Smooth(
        value=square * (15 - 10 * square + 3 * square**2) / 8 + np.abs(pulls - inner),
        slope=inner * (30 - 40 * square + 18 * square**2) / 8,
        curvature=(30 - 120 * square + 90 * square**2) / 8,
    )


def _monomials(pulls: Array) -> Array:
    """The first six powers and two derivatives of each, with the shape (3, 6, pulls)."""
    slopes = _POWERS * pulls ** (_POWERS - 1)
    curvatures = _POWERS * (_POWERS - 1) * pulls ** np.maximum(_POWERS - 2, 0)
    return np.array([pulls**_POWERS, slopes, curvatures])


class YieldFactors:
    """What each systematic multiplies the yield of each sample by.

    That is exponential beyond one sigma, and within it the polynomial that joins both sides
    smoothly.

    Args:
        down, up: the factors at one sigma, with the shape (samples, parameters).
    """

    def __init__(self, down: Array, up: Array) -> None:
        self._rate_below = -np.log(down)
        self._rate_above = np.log(up)
        # The polynomial less 1 must have this value, slope and curvature at each end.
        below = [down - 1, down * self._rate_below, down * self._rate_below**2]
        above = [up - 1, up * self._rate_above, up * self._rate_above**2]
        at_ends = _monomials(np.array([-1.0, 1.0])).transpose(2, 0, 1).reshape(6, 6)
        coefficients = np.tensordot(np.linalg.inv(at_ends), [*below, *above], axes=1)
        self._coefficients = np.ascontiguousarray(coefficients.transpose(2, 0, 1))

    def at(self, pulls: Array, places: Array) -> Smooth:
        """The factors of the parameters at these `places`, each with its pull."""
        monomials = _monomials(pulls.clip(-1, 1)).transpose(2, 0, 1)
        found = (monomials @ self._coefficients[places]).transpose(1, 2, 0)
        found[0] += 1
        (beyond,) = (np.abs(pulls) > 1).nonzero()
        if beyond.size:
            far = pulls[beyond]
            columns = places[beyond]
            rates = np.where(far > 0, self._rate_above[:, columns], self._rate_below[:, columns])
            factors = np.exp(rates * far)
            found[:, :, beyond] = factors, factors * rates, factors * rates**2
        return Smooth(*found)
