"""Significances, limits and intervals (Cowan, Cranmer, Gross and Vitells 2011).

A limit or the end of an interval is `None` where no strength is far enough.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from tfpipe.base.arrays import Array
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.minimiser import minimise, minimise_at

ALPHA = 0.05
BANDS = {
    "minus_2_sigma": -2,
    "minus_1_sigma": -1,
    "expected": 0,
    "plus_1_sigma": 1,
    "plus_2_sigma": 2,
}

_MOST_DOUBLINGS = 24
_ROUNDING = 1e-13


class _Fitted(NamedTuple):
    """What is kept of the best fit at one strength."""

    parameters: Array
    deviance: float


def asimov_significance(signal: Array, background: Array) -> float:
    """The expected significance of these bins without any uncertainty."""
    return math.sqrt(2 * special.kl_div(np.maximum(signal + background, 0), background).sum())


def unit_strength(likelihood: Likelihood) -> float:
    """About the least strength that the data can tell from none."""
    signal, background = likelihood.signal_and_background
    if signal.sum() <= 0:
        return 1.0
    return float((signal**2 / background).sum() ** -0.5 + 1 / signal.sum())


class Profile:
    """The best fit at each strength. Each starts from the nearest one that is known.

    Only a strength that a figure rests on gets the thorough search, through `search_at`, and
    only if the profile `is_thorough`.

    Attributes:
        needed_search: whether that search has found a minimum that the quick one had missed.
    """

    def __init__(self, best: Point, is_thorough: bool = True) -> None:
        self._is_thorough = is_thorough
        self.needed_search = False
        self.best = best
        self.likelihood = best.likelihood
        self.unit = unit_strength(best.likelihood)
        self._known = {best.strength: _Fitted(best.parameters, best.deviance)}

    def _fit(self, strength: float, start: Array, is_thorough: bool = False) -> bool:
        """Keep the result if it is the lowest yet, and return whether it is."""
        point = minimise_at(self.likelihood, strength, start, is_thorough)
        known = self._known.get(strength)
        is_lower = known is None or point.deviance < known.deviance * (1 - 1e-6) - _ROUNDING
        if is_lower:
            self._known[strength] = _Fitted(point.parameters, point.deviance)
        return is_lower

    def _fitted(self, strength: float) -> _Fitted:
        if strength not in self._known:
            nearest = min(self._known, key=lambda known: abs(known - strength))
            self._fit(strength, self._known[nearest].parameters)
        return self._known[strength]

    def point(self, strength: float) -> Point:
        return Point(self.likelihood, self._fitted(strength).parameters)

    def deviance(self, strength: float) -> float:
        return self._fitted(strength).deviance

    def rise(self, strength: float) -> float:
        """How far the deviance at a strength lies above the best one."""
        rise = self.deviance(strength) - self.best.deviance
        return rise if rise > _ROUNDING else 0.0

    def separation(self, strength: float) -> float:
        """The distance of a strength from the best one, in sigmas."""
        return math.sqrt(self.rise(strength))

    def significance(self) -> float:
        self.search_at(0)
        return self.separation(0) if self.best.strength > 0 else 0.0

    def search_at(self, strength: float) -> bool:
        """Search thoroughly for a lower minimum at a strength, and return whether there is one.

        If so, it is tried at all known strengths.
        """
        start = self._fitted(strength).parameters
        if not (self._is_thorough and self._fit(strength, start, is_thorough=True)):
            return False
        self.needed_search = True
        for other in self._known:
            self._fit(other, self._known[strength].parameters)
        return True

    def crossing(
        self, rising: Callable[[float], float], level: float, start: float, direction: int = 1
    ) -> float | None:
        """The first strength from `start` on at which a function of this profile has a level."""
        found = _first_crossing(rising, level, start, direction * self.unit)
        while found is not None and self.search_at(found):
            found = _first_crossing(rising, level, start, direction * self.unit)
        return found


def _first_crossing(
    rising: Callable[[float], float], level: float, start: float, step: float
) -> float | None:
    """Step on from `start`, twice as far each time, and solve once the level is passed."""
    for _ in range(_MOST_DOUBLINGS):
        end = start + step
        if rising(end) >= level:
            precision = 1e-6 * abs(step)
            return optimize.brentq(lambda each: rising(each) - level, start, end, xtol=precision)
        start = end
        step *= 2
    return None


class Expectation(Profile):
    """The profile of Asimov data, whose centres are also their true parameters."""

    def __init__(self, asimov: Likelihood, is_thorough: bool = True) -> None:
        super().__init__(Point(asimov, asimov.centres), is_thorough)

    def limit(self, sigma: int = 0) -> float | None:
        """The 95% CLs limit, for a background that has fluctuated by this much."""
        needed = special.ndtri(1 - ALPHA * special.ndtr(sigma)) + sigma
        return self.crossing(self.separation, needed, 0)

    def limits(self) -> dict[str, float | None]:
        return {name: self.limit(sigma) for name, sigma in BANDS.items()}


class Observation(Profile):
    """The profile of a likelihood's own data."""

    def __init__(self, likelihood: Likelihood, start: Array | None = None) -> None:
        # The strength and a systematic may each explain an excess, in minima of their own.
        starts = map(likelihood.nominal, (1, 0)) if start is None else [start]
        fits = [minimise(likelihood, each) for each in starts]
        super().__init__(min(fits, key=lambda point: round(point.deviance, 7)))

    @cached_property
    def background(self) -> Expectation:
        """What is expected of the background as these data have it."""
        self.search_at(0)
        return Expectation(self.likelihood.asimov_at(self.point(0)))

    def cls(self, strength: float) -> float:
        """CLs at a strength, for the test statistic q-tilde. The strength must not be signed."""
        seen = self.rise(strength) if strength > self.best.strength else 0.0
        root = self.background.separation(strength)
        if root <= 1e-6:
            return 1.0
        is_gaussian = seen <= root**2
        shift = math.sqrt(seen) - root if is_gaussian else (seen - root**2) / (2 * root)
        return math.exp(special.log_ndtr(-shift - root) - special.log_ndtr(-shift))

    def limit(self) -> float | None:
        return self.crossing(lambda strength: -self.cls(strength), -ALPHA, self.best.strength)

    def interval(self) -> tuple[float | None, float | None]:
        """The 68% interval, where the deviance rises by one. It spans each minimum met."""
        inside = [self.best.strength, *(each for each in self._known if self.rise(each) < 1)]
        upper = self.crossing(self.separation, 1, max(inside))
        is_signed = self.likelihood.lowest[self.likelihood.model.strength] < 0
        if is_signed:
            return self.crossing(self.separation, 1, min(inside), direction=-1), upper
        if self.separation(0) <= 1:
            return 0.0, upper
        low = min(inside)
        lower = optimize.brentq(lambda each: self.rise(each) - 1, 0, low, xtol=1e-7 * low)
        return lower, upper
