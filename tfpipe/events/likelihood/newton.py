"""Newton's method: from a start to the nearest minimum."""

import math

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.likelihood.deviance import Likelihood, Point

_MOST_STEPS = 3000
_MOST_HALVINGS = 40
# The share of the deviance that may be left to gain.
_TOLERANCE = 1e-10
_ROUNDING = 1e-14
# Where rounding hides every further gain, this much of one is no failure.
_HIDDEN_GAIN = 1e-4
# It keeps a step finite along parameters that nothing determines.
LEAST_CURVATURE = 1e-11


def descend(likelihood: Likelihood, start: Array) -> Point:
    """Follow Newton's steps from `start` to the nearest minimum. Raises if they reach none."""
    point = Point(likelihood, start)
    for _ in range(_MOST_STEPS):
        step = _newton_step(point)
        gain = -float(point.gradient @ step)
        is_saddle = step @ point.hessian @ step < 0
        if gain <= _TOLERANCE * point.deviance + _ROUNDING and not is_saddle:
            return point
        lower = _lower_along(point, step)
        if lower is None and gain <= _HIDDEN_GAIN * max(1, point.deviance):
            return point
        if lower is None:
            break
        point = lower
    distances = np.abs(point.parameters - likelihood.model.nominal) * likelihood.is_free
    farthest = distances.argmax()
    raise DataError(
        f"The fit did not converge. It had moved {likelihood.model.names[farthest]} the most, to "
        f"{point.parameters[farthest]:.3g}: look at what that does to each bin."
    )


def moving_parameters(point: Point) -> Array:
    """The places of the parameters that are free, have an effect, and press against no bound."""
    likelihood = point.likelihood
    is_held = (point.parameters <= likelihood.lowest) & (point.gradient > 0)
    return np.flatnonzero(likelihood.is_free & ~is_held & point.has_effect)


def in_own_units(point: Point, matrix: Array, places: Array) -> tuple[Array, Array]:
    """A part of a matrix, and the units: for each parameter, its error if all others are fixed."""
    units = point.information.diagonal()[places] ** -0.5
    return matrix[np.ix_(places, places)] * units * units[:, None], units


def _newton_step(point: Point) -> Array:
    """The step of the moving parameters, without those that it would take past their bound."""
    places = moving_parameters(point)
    at_bound = point.parameters <= point.likelihood.lowest
    while True:
        step = np.zeros(len(point.parameters))
        hessian, units = in_own_units(point, point.hessian, places)
        step[places] = units * _downhill(hessian, units * point.gradient[places])
        is_blocked = (at_bound & (step < 0))[places]
        if not is_blocked.any():
            return step
        places = places[~is_blocked]


def _downhill(hessian: Array, gradient: Array) -> Array:
    """Newton's step. Where the Hessian is not positive, its curvatures count by their size."""
    ridged = hessian + LEAST_CURVATURE * np.eye(len(gradient))
    try:
        np.linalg.cholesky(ridged)
    except np.linalg.LinAlgError:
        curvatures, directions = np.linalg.eigh(hessian)
        sizes = np.abs(curvatures) + LEAST_CURVATURE
        steps = -(gradient @ directions) / sizes
        # On a ridge the slope may be zero, and the way down is still open.
        steps[0] += math.copysign(0.1 / math.sqrt(sizes[0] + 1e-4), steps[0])
        return directions @ steps
    return -np.linalg.solve(ridged, gradient)


def _lower_along(point: Point, step: Array) -> Point | None:
    """The first lower point that halving a step leads to, if there is any."""
    likelihood = point.likelihood
    # In sigmas, no minimum is much farther than the root of the deviance.
    length = math.sqrt(max(0, step @ point.information @ step))
    share = min(1, (3 + 2 * math.sqrt(point.deviance)) / (length + 1e-300))
    for _ in range(_MOST_HALVINGS):
        parameters = np.maximum(point.parameters + share * step, likelihood.lowest)
        with np.errstate(all="ignore"):  # a step that overflows is simply too long
            tried = Point(likelihood, parameters)
        if tried.deviance < point.deviance:
            return tried
        share /= 2
    return None
