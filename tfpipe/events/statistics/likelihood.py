"""Asymptotic significances and CLs limits (Cowan, Cranmer, Gross and Vitells 2011).

pyhf gives the model. Its minimisers work in the parameters' own units, which loses accuracy at
large yields or tiny errors, and take seconds for each limit. So the fits here are least squares on
the signed roots of the same likelihood's terms.
"""

import math
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np
import pyhf
from scipy import optimize, special

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json

ALPHA = 0.05
BANDS = {
    "minus_2_sigma": -2,
    "minus_1_sigma": -1,
    "expected": 0,
    "plus_1_sigma": 1,
    "plus_2_sigma": 2,
}

_STEP = 1e-6


class Fit(NamedTuple):
    """`deviance` is -2 ln L, counted from a model that meets every bin and constraint."""

    parameters: Array
    deviance: float


def asimov_significance(signal: Array, background: Array) -> float:
    """Without any uncertainty."""
    return math.sqrt(2 * special.kl_div(np.maximum(signal + background, 0), background).sum())


class Likelihood:
    """A parameter whose name is in `frozen` stays at its nominal value."""

    def __init__(self, workspace: Json, signal: Array, background: Array) -> None:
        self._config = config = (spec := pyhf.Workspace(workspace)).model().config
        # A batch holds the point and a step in each parameter, and so gives the whole Jacobian.
        self._model = spec.model(batch_size=config.npars + 1, validate=False)
        self._nominal, self._bins = np.array(config.suggested_init()), len(signal)
        self._widths = np.concatenate([config.param_set(n).width() for n in config.auxdata_order])
        # The size of a small but visible change in each parameter.
        self._units = np.ones(config.npars)
        for name in config.auxdata_order:
            self._units[config.par_slice(name)] = config.param_set(name).width()
        self._unit_strength = 1 / math.sqrt((signal**2 / background).sum()) + 1 / signal.sum()
        self._units[config.poi_index] = self._unit_strength

    def _expected(self, parameters: Array) -> Array:
        """The bins and the constraints' values: at the point, and after each step."""
        points = parameters + np.vstack([0 * parameters, np.diag(_STEP * self._units)])
        return self._model.expected_data(points)

    def asimov(self, strength: float) -> Array:
        parameters = self._nominal.copy()
        parameters[self._config.poi_index] = strength
        return self._expected(parameters)[0]

    def _residuals(self, parameters: Array, data: Array) -> Array:
        expected, counts = self._expected(parameters), data[: self._bins]
        means = np.maximum(expected[:, : self._bins], 1e-12)
        excess = (means - counts) / np.maximum(counts, 1e-300)
        with np.errstate(over="ignore", invalid="ignore"):
            terms = np.where(
                counts > 0, counts * (excess - np.log1p(np.maximum(excess, -1 + 1e-16))), means
            )
        pulls = (expected[:, self._bins :] - data[self._bins :]) / self._widths
        return np.hstack([np.sign(means - counts) * np.sqrt(2 * np.maximum(terms, 0)), pulls])

    def fit(self, data: Array, strength: float | None, frozen: Collection[str] = ()) -> Fit:
        """With the strength fixed, or for `None` free but not negative."""
        config, start = self._config, self._nominal.copy()
        free = ~np.array(config.suggested_fixed())
        for name in frozen:
            free[config.par_slice(name)] = False
        free[config.poi_index] = strength is None
        start[config.poi_index] = self._unit_strength if strength is None else strength
        lowest = np.where(np.array(config.suggested_bounds())[:, 0] >= 0, 0.0, -np.inf)

        def at(steps: Array) -> Array:
            parameters = start.copy()
            parameters[free] += steps * self._units[free]
            return parameters

        def jacobian(steps: Array) -> Array:
            residuals = self._residuals(at(steps), data)
            return (residuals[1:] - residuals[0])[free].T / _STEP

        if not free.any():
            return Fit(start, float(np.square(self._residuals(start, data)[0]).sum()))
        found = optimize.least_squares(
            lambda steps: self._residuals(at(steps), data)[0],
            np.zeros(free.sum()),
            jacobian,
            bounds=(((lowest - start) / self._units)[free], np.inf),
            x_scale="jac",
            ftol=1e-10,
            max_nfev=2000,
        )
        if not found.success:
            raise DataError(f"The fit did not converge ({found.message}). Use fewer analysis.bins.")
        return Fit(at(found.x), 2 * found.cost)

    def expected_significance(self, frozen: Collection[str] = ()) -> float:
        return math.sqrt(self.fit(self.asimov(1), 0, frozen).deviance)

    def expected_limits(self, sigmas: Collection[int], frozen: Collection[str] = ()) -> list[float]:
        """On the signal strength, for a background that fluctuates by each of these."""
        data = self.asimov(0)
        separation = cache(lambda strength: math.sqrt(self.fit(data, strength, frozen).deviance))
        needed = (special.ndtri(1 - ALPHA * special.ndtr(sigma)) + sigma for sigma in sigmas)
        return [self._crossing(separation, level) for level in needed]

    def _crossing(self, rising: Callable[[float], float], level: float, low: float = 0.0) -> float:
        """The strength above `low` at which a function reaches a level."""
        step = self._unit_strength
        for _ in range(60):
            if rising(low + step) >= level:
                return optimize.brentq(
                    lambda mu: rising(mu) - level, low, low + step, xtol=1e-12 * step, rtol=1e-5
                )
            low, step = low + step, 2 * step
        raise DataError("No signal strength can be excluded: the systematics absorb any signal.")

    def observed(self, counts: Array) -> Json:
        data = np.concatenate([counts, self._config.auxdata])
        best, null = self.fit(data, None), self.fit(data, 0)
        best = min(best, null, key=lambda fit: fit.deviance - 1e-9 * (fit is null))
        strength, asimov = (
            best.parameters[self._config.poi_index],
            self._expected(null.parameters)[0],
        )

        def excess(mu: float) -> float:
            return max(0.0, self.fit(data, mu).deviance - best.deviance)

        def exclusion(mu: float) -> float:
            """1 - CLs, for the test statistic q-tilde."""
            seen, expected = excess(mu) if mu > strength else 0.0, self.fit(asimov, mu).deviance
            if expected <= 0:
                return 0.0
            root = math.sqrt(expected)
            shift = math.sqrt(seen) - root if seen <= expected else (seen - expected) / (2 * root)
            return -math.expm1(special.log_ndtr(-shift - root) - special.log_ndtr(-shift))

        low = optimize.brentq(lambda mu: excess(mu) - 1, 0, strength) if excess(0) > 1 else 0.0
        return {
            "observed_significance": math.sqrt(max(0.0, null.deviance - best.deviance)),
            "observed_limit": self._crossing(exclusion, 1 - ALPHA, strength),
            "signal_strength": float(strength),
            "signal_strength_interval": [low, self._crossing(excess, 1, strength)],
        }
