"""The one minimiser: Newton's method, and a search for lower minima than the nearest one."""

import math
from collections.abc import Iterator

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.likelihood.deviance import Likelihood, Point

_MOST_STEPS = 1000
_MOST_HALVINGS = 40
# The share of the deviance that may be left to gain.
_TOLERANCE = 1e-10
_ROUNDING = 1e-14
# Where rounding hides every further gain, this much of one is no failure.
_HIDDEN_GAIN = 1e-4
# It keeps a step finite along parameters that nothing determines.
_LEAST_CURVATURE = 1e-11

# The pulls at which each systematic is tried, and the predicted loss up to which a fit follows.
_TRIED_PULLS = np.array([-3, -2.2, -1.5, -1, -0.6, -0.3, -0.1, 0.1, 0.3, 0.6, 1, 1.5, 2.2, 3])
_MOST_PREDICTED_LOSS = 2.0


def minimise(likelihood: Likelihood, start: Array) -> Point:
    """The lowest minimum that the search finds. A fixed parameter keeps its value in `start`.

    A systematic that moves some bins the same way up and down can give a minimum on each side.
    """
    best = descend(likelihood, start)
    while True:
        enough = best.deviance * (1 - 1e-7) - 1e-12
        others = (descend(likelihood, other) for other in _other_starts(best))
        lower = next((point for point in others if point.deviance < enough), None)
        if lower is None:
            return best
        best = lower


def minimise_at(likelihood: Likelihood, strength: float, start: Array) -> Point:
    """With the strength fixed."""
    fixed = likelihood.fixing([likelihood.model.strength])
    return minimise(fixed, likelihood.with_strength(start, strength))


def descend(likelihood: Likelihood, start: Array) -> Point:
    """The nearest minimum."""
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
    farthest = np.abs(point.parameters - likelihood.model.nominal) * likelihood.is_free
    raise DataError(
        f"The fit did not converge. It had moved {likelihood.model.names[farthest.argmax()]} the "
        f"most, to {point.parameters[farthest.argmax()]:.3g}: look at what that does to each bin."
    )


def moving_parameters(point: Point) -> Array:
    """The places of those that are free, have an effect, and do not press against their bound."""
    likelihood = point.likelihood
    is_held = (point.parameters <= likelihood.lowest) & (point.gradient > 0)
    return np.flatnonzero(likelihood.is_free & ~is_held & (point.information.diagonal() > 0))


def in_own_units(point: Point, matrix: Array, places: Array) -> tuple[Array, Array]:
    """A part of a matrix, and the units: for each parameter, its error if all others are fixed."""
    units = point.information.diagonal()[places] ** -0.5
    return matrix[np.ix_(places, places)] * units * units[:, None], units


def _newton_step(point: Point) -> Array:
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
    ridged = hessian + _LEAST_CURVATURE * np.eye(len(gradient))
    try:
        np.linalg.cholesky(ridged)
    except np.linalg.LinAlgError:
        curvatures, directions = np.linalg.eigh(hessian)
        sizes = np.abs(curvatures) + _LEAST_CURVATURE
        steps = -(gradient @ directions) / sizes
        # On a ridge the slope may be zero, and the way down is still open.
        steps[0] += math.copysign(0.1 / math.sqrt(sizes[0] + 1e-4), steps[0])
        return directions @ steps
    return -np.linalg.solve(ridged, gradient)


def _lower_along(point: Point, step: Array) -> Point | None:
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


def _other_starts(point: Point) -> Iterator[Array]:
    """The parameters with one systematic in another valley, the most promising first."""
    likelihood = point.likelihood
    is_tried = likelihood.is_free & likelihood.model.is_asymmetric
    if not is_tried.any():
        return
    pulls = np.outer(_TRIED_PULLS, np.maximum(1, np.abs(point.parameters) / 2))
    losses, starts = _predicted_losses(point, pulls)
    # The present minimum takes its place among the tried pulls, where it loses nothing.
    order = np.vstack([pulls, point.parameters]).argsort(axis=0)
    ordered = np.take_along_axis(np.vstack([losses, 0 * point.parameters]), order, axis=0)
    padded = np.pad(ordered, ((1, 1), (0, 0)), constant_values=np.inf)
    is_valley = (ordered < padded[:-2]) & (ordered < padded[2:]) & (order < len(pulls))
    is_promising = ordered < _MOST_PREDICTED_LOSS + point.deviance / 2
    rows, places = np.nonzero(is_valley & is_promising & is_tried)
    for index in ordered[rows, places].argsort():
        place = places[index]
        yield np.maximum(starts[order[rows[index], place], place], likelihood.lowest)


def _predicted_losses(point: Point, pulls: Array) -> tuple[Array, Array]:
    """For each row and parameter, the rise of the deviance if it alone is set to that pull.

    The others follow in the linear approximation. The second array has where they would be.
    """
    likelihood = point.likelihood
    model = likelihood.model
    places = moving_parameters(point)
    information, units = in_own_units(point, point.information, places)
    inverse = np.linalg.inv(information + _LEAST_CURVATURE * np.eye(len(places)))
    covariance = np.zeros(point.information.shape)
    covariance[np.ix_(places, places)] = inverse * units * units[:, None]
    variances = np.where(covariance.diagonal() > 0, covariance.diagonal(), 1)
    weights = model.by_cell(point.bins.factors * likelihood.is_used)[:, None]

    def penalty(values: Array) -> Array:
        return ((values - likelihood.centres) / model.widths) ** 2

    losses = []
    starts = []
    for row in pulls:
        moved = point.yields.with_each_moved(row) - point.yields.cells[:, None]
        changes = model.into_bins @ (weights * moved)
        weighted = point.bins.information[:, None] * changes
        forces = point.slopes.T @ weighted
        following = covariance @ forces
        following -= covariance * following.diagonal() / variances  # the tried one is held
        of_bins = 2 * point.bins.excess @ changes + (changes * weighted).sum(axis=0)
        regained = (forces * following).sum(axis=0)
        losses.append(of_bins + penalty(row) - penalty(point.parameters) - regained)
        starts.append(point.parameters - following.T + np.diag(row - point.parameters))
    return np.array(losses), np.array(starts)
