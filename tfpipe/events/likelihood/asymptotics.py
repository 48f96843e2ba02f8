"""Significances, limits and intervals (Cowan, Cranmer, Gross and Vitells 2011).

A limit or the end of an interval is `None` where no strength is far enough.
"""

import math
from collections.abc import Callable
from functools import cached_property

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


def asimov_significance(signal: Array, background: Array) -> float:
    """Without any uncertainty."""
    return math.sqrt(2 * special.kl_div(np.maximum(signal + background, 0), background).sum())


def unit_strength(likelihood: Likelihood) -> float:
    """About the least strength that the data can tell from none."""
    signal, background = likelihood.signal_and_background
    if signal.sum() <= 0:
        return 1.0
    return float((signal**2 / background).sum() ** -0.5 + 1 / signal.sum())


class Profile:
    """The best fit at each strength. Each starts from the nearest one that is known."""

    def __init__(self, likelihood: Likelihood, start: Array) -> None:
        self.likelihood = likelihood
        self.unit = unit_strength(likelihood)
        self._start = start
        self._known: dict[float, tuple[Array, float]] = {}

    def _fitted(self, strength: float) -> tuple[Array, float]:
        if strength not in self._known:
            nearest = min(self._known, key=lambda known: abs(known - strength), default=None)
            start = self._start if nearest is None else self._known[nearest][0]
            point = minimise_at(self.likelihood, strength, start)
            self._known[strength] = point.parameters, point.deviance
        return self._known[strength]

    def point(self, strength: float) -> Point:
        return Point(self.likelihood, self._fitted(strength)[0])

    def deviance(self, strength: float) -> float:
        return self._fitted(strength)[1]

    def crossing(
        self, rising: Callable[[float], float], level: float, start: float, direction: int = 1
    ) -> float | None:
        """The first strength from `start` on at which a function reaches a level."""
        step = direction * self.unit
        for _ in range(_MOST_DOUBLINGS):
            if rising(start + step) >= level:
                return optimize.brentq(
                    lambda strength: rising(strength) - level,
                    start,
                    start + step,
                    xtol=1e-6 * abs(step),
                )
            start += step
            step *= 2
        return None


class Expectation(Profile):
    """The profile of Asimov data, whose centres are also their true parameters."""

    def __init__(self, asimov: Likelihood) -> None:
        super().__init__(asimov, asimov.centres)

    def separation(self, strength: float) -> float:
        """In sigmas, from the true strength."""
        return math.sqrt(max(0, self.deviance(strength)))

    def limit(self, sigma: int = 0) -> float | None:
        """The 95% CLs limit, for a background that has fluctuated by this much."""
        needed = special.ndtri(1 - ALPHA * special.ndtr(sigma)) + sigma
        return self.crossing(self.separation, needed, 0)

    def limits(self) -> dict[str, float | None]:
        return {name: self.limit(sigma) for name, sigma in BANDS.items()}

    def cls(self, strength: float) -> float:
        """The median CLs of a strength."""
        return float(2 * special.ndtr(-self.separation(strength)))


def expected_significance(likelihood: Likelihood) -> float:
    return Expectation(likelihood.asimov(1)).separation(0)


def expected_limit(likelihood: Likelihood) -> float | None:
    return Expectation(likelihood.asimov(0)).limit()


class Observation(Profile):
    """The profile of a likelihood's own data, and its `best` point."""

    def __init__(self, likelihood: Likelihood, start: Array | None = None) -> None:
        # The strength and a systematic may each explain an excess, in minima of their own.
        starts = map(likelihood.nominal, (1, 0)) if start is None else [start]
        fits = [minimise(likelihood, each) for each in starts]
        self.best = min(fits, key=lambda point: round(point.deviance, 7))
        super().__init__(likelihood, self.best.parameters)

    def rise(self, strength: float) -> float:
        return max(0.0, self.deviance(strength) - self.best.deviance)

    @property
    def significance(self) -> float:
        return math.sqrt(self.rise(0)) if self.best.strength > 0 else 0.0

    @cached_property
    def background(self) -> Expectation:
        """What is expected of the background as these data have it."""
        return Expectation(self.likelihood.asimov_at(self.point(0)))

    def cls(self, strength: float) -> float:
        """For the test statistic q-tilde. The strength must not be signed."""
        seen = self.rise(strength) if strength > self.best.strength else 0.0
        root = self.background.separation(strength)
        if root <= 1e-6:
            return 1.0
        shift = math.sqrt(seen) - root if seen <= root**2 else (seen - root**2) / (2 * root)
        return math.exp(special.log_ndtr(-shift - root) - special.log_ndtr(-shift))

    def limit(self) -> float | None:
        return self.crossing(lambda strength: -self.cls(strength), -ALPHA, self.best.strength)

    def interval(self) -> tuple[float | None, float | None]:
        """At 68%, where the deviance has risen by one. It spans every minimum that was met."""
        inside = [self.best.strength, *(each for each in self._known if self.rise(each) < 1)]

        def sigmas(strength: float) -> float:
            return math.sqrt(self.rise(strength))

        upper = self.crossing(sigmas, 1, max(inside))
        if self.likelihood.lowest[self.likelihood.model.strength] < 0:
            return self.crossing(sigmas, 1, min(inside), direction=-1), upper
        if sigmas(0) <= 1:
            return 0.0, upper
        low = min(inside)
        return optimize.brentq(lambda each: sigmas(each) - 1, 0, low, xtol=1e-7 * low), upper
