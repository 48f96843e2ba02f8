"""The one minimiser: Newton's method, and a search for lower minima than the nearest one.

A systematic that moves some bins the same way up and down can give a minimum on each side.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.newton import (
    LEAST_CURVATURE,
    descend,
    in_own_units,
    moving_parameters,
)

# The pulls at which each systematic is tried, and the predicted loss up to which a fit follows.
_TRIED_PULLS = np.array([-3, -2.2, -1.5, -1, -0.6, -0.3, -0.1, 0.1, 0.3, 0.6, 1, 1.5, 2.2, 3])
_MOST_PREDICTED_LOSS = 2.0
# The interpolation multiplies it by up to 3.75.
_LEAST_BENDING = 0.1
_MOST_CORNERS = 16
_SYSTEMATICS_AT_ONCE = 8


def minimise(likelihood: Likelihood, start: Array, is_thorough: bool = True) -> Point:
    """The lowest minimum that the search finds. A fixed parameter keeps its value in `start`.

    Each systematic that may bend the likelihood is tried in other valleys, one at a time. A
    thorough search also starts afresh with those on either side, which finds a minimum that needs
    several of them to change at once.
    """
    best = descend(likelihood, start)
    suspects = _suspects(best)
    if not suspects.size:
        return best
    if is_thorough:
        for corner in _corners(likelihood, start, suspects):
            best = _first_lower(best, [corner]) or best
    while True:
        lower = _first_lower(best, _other_starts(best, suspects))
        if lower is None:
            return best
        best = lower


def minimise_at(
    likelihood: Likelihood, strength: float, start: Array, is_thorough: bool = True
) -> Point:
    """The lowest minimum with the strength fixed."""
    fixed = likelihood.fixing([likelihood.model.strength])
    return minimise(fixed, likelihood.with_strength(start, strength), is_thorough)


def _first_lower(best: Point, starts: Iterable[Array]) -> Point | None:
    """The first minimum from these starts that is lower than the best one, if there is any."""
    for start in starts:
        with suppress(DataError):  # a start that leads nowhere takes nothing from the best one
            point = descend(best.likelihood, start)
            if point.deviance < best.deviance * (1 - 1e-7) - 1e-12:
                return point
    return None


def _suspects(point: Point) -> Array:
    """The places of the systematics whose sides have enough in common to make a second minimum.

    That needs a curvature against the constraint's, which is 1. What the sides have in common
    gives one in proportion to how far the bins are from their counts, or can be moved from them.
    """
    (places,) = (point.likelihood.is_free & point.likelihood.model.is_asymmetric).nonzero()
    if not places.size:
        return places
    # Each at -1, 0 and 1. What the sides have in common is their mean, less the middle.
    changes = _bin_changes(point, places.repeat(3), np.tile([-1.0, 0.0, 1.0], len(places)))
    common = changes.reshape(-1, len(places), 3) @ [0.5, -1, 0.5]
    bending = np.abs(point.bins.excess @ common) + point.bins.information @ common**2
    return places[bending > _LEAST_BENDING]


def _bin_changes(point: Point, places: Array, pulls: Array) -> Array:
    """How the bins that count change, in a column for each place and its pull."""
    model = point.likelihood.model
    weights = model.by_cell(point.bins.factors * point.likelihood.is_used)
    return model.into_bins @ (weights[:, None] * point.yields.changes(places, pulls))


def _corners(likelihood: Likelihood, start: Array, places: Array) -> Iterator[Array]:
    """Starts with these systematics one sigma up or down: all combinations, or seeded ones."""
    model = likelihood.model
    is_constrained = likelihood.is_free & np.isfinite(model.widths)
    sides: Iterable[object] = itertools.product((-1, 1), repeat=len(places))
    if 2 ** len(places) > _MOST_CORNERS:
        sides = np.random.default_rng(0).choice([-1, 1], (_MOST_CORNERS, len(places)))
    for each in sides:
        corner = np.where(is_constrained, model.nominal, start)
        corner[places] = each
        yield corner


def _other_starts(point: Point, tried: Array) -> Iterator[Array]:
    """The parameters with one systematic in another valley, the most promising first."""
    covariance = _linear_covariance(point)
    valleys: list[tuple[float, Array]] = []
    for first in range(0, len(tried), _SYSTEMATICS_AT_ONCE):
        places = tried[first : first + _SYSTEMATICS_AT_ONCE]
        present = point.parameters[places, None]
        # The present minimum takes its place among the tried pulls.
        pulls = np.hstack([_TRIED_PULLS * np.maximum(1, np.abs(present) / 2), present])
        pulls.sort(axis=1)
        losses, starts = _predicted(point, covariance, places.repeat(pulls.shape[1]), pulls.ravel())
        is_promising = losses < _MOST_PREDICTED_LOSS + point.deviance / 2
        is_valley = _are_valleys(losses.reshape(pulls.shape)) & (pulls != present)
        chosen = is_valley.ravel() & is_promising
        valleys += zip(losses[chosen], starts[chosen], strict=True)
    for _, start in sorted(valleys, key=lambda valley: valley[0]):
        yield np.maximum(start, point.likelihood.lowest)


def _are_valleys(rows: Array) -> Array:
    """Mark the local minima of each row, which may lie at its ends."""
    is_falling = np.diff(rows, prepend=np.inf, append=np.inf) < 0
    return is_falling[:, :-1] & ~is_falling[:, 1:]


def _linear_covariance(point: Point) -> Array:
    places = moving_parameters(point)
    information, units = in_own_units(point, point.information, places)
    inverse = np.linalg.inv(information + LEAST_CURVATURE * np.eye(len(places)))
    covariance = np.zeros(point.information.shape)
    covariance[np.ix_(places, places)] = inverse * units * units[:, None]
    return covariance


def _predicted(point: Point, covariance: Array, places: Array, pulls: Array) -> tuple[Array, Array]:
    """Predict the rise of the deviance if the systematic at each place is held at its pull.

    The other parameters follow in the linear approximation. The second array has where they go.
    """
    changes = _bin_changes(point, places, pulls)
    weighted = point.bins.information[:, None] * changes
    of_bins = 2 * point.bins.excess @ changes + (changes * weighted).sum(axis=0)
    centres = point.likelihood.centres[places]
    of_constraints = (pulls - centres) ** 2 - (point.parameters[places] - centres) ** 2

    forces = point.slopes.T @ weighted
    following = covariance @ forces
    held = places, np.arange(len(places))
    following -= covariance[:, places] * following[held] / covariance[places, places]
    regained = (forces * following).sum(axis=0)

    starts = point.parameters[:, None] - following
    starts[held] = pulls
    return of_bins + of_constraints - regained, starts.T
