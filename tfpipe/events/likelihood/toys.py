"""Pseudo-experiments, and CLs limits from them as the LHC experiments compute those.

The counts and the centres of the constraints are both drawn, around the fit to the data at the
strength in question (ATLAS and CMS, ATL-PHYS-PUB-2011-11).
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tfpipe.base.arrays import Array
from tfpipe.events.likelihood.asymptotics import ALPHA, BANDS, Observation
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.minimiser import minimise, minimise_at

_STRENGTHS = 12
# With the same counts, two test statistics differ only by the minimiser's tolerance.
_TIE = 1e-6
_RESAMPLINGS = 100


class Statistics(NamedTuple):
    """The test statistic q-tilde at each strength: of the data, and of each toy by hypothesis."""

    strengths: Array
    observed: Array
    background: Array
    signal: Array


def toys_around(truth: Point, count: int, seed: Sequence[int]) -> Iterator[Likelihood]:
    """Draw pseudo-experiments around a point.

    One seed gives the same quantiles around any truth, so that a scan is smooth.
    """
    likelihood = truth.likelihood
    random = np.random.default_rng(seed)
    widths = np.nan_to_num(likelihood.model.widths, posinf=0)
    quantiles = 1 - random.random((count, len(likelihood.counts)))
    for counts in stats.poisson.isf(quantiles, truth.bins.means).clip(0):
        centres = random.normal(truth.parameters, widths)
        stat_centres = random.normal(truth.bins.factors, likelihood.stat_widths)
        yield replace(likelihood, counts=counts, centres=centres, stat_centres=stat_centres)


def tested_strengths(observation: Observation) -> Array:
    """Strengths that reach well beyond the asymptotic limits, or none without any such limit."""
    asymptotic = [observation.limit(), *observation.background.limits().values()]
    limits = [limit for limit in asymptotic if limit is not None]
    if not limits:
        return np.zeros(0)
    reach = 1.6 if len(limits) == len(asymptotic) else 4
    return np.geomspace(0.7 * min(limits), reach * max(limits), _STRENGTHS)


def draw_statistics(observation: Observation, count: int, seed: Sequence[int]) -> Statistics:
    """Fit `count` toys of the background, and as many with the signal at each strength."""
    strengths = tested_strengths(observation)
    null = observation.point(0)
    background = [_statistics(toy, null, strengths) for toy in toys_around(null, count, [*seed, 0])]
    signal = []
    for strength in strengths:
        truth = observation.point(strength)
        toys = toys_around(truth, count, [*seed, 1])
        signal.append([_statistics(toy, truth, [truth.strength]) for toy in toys])
    best = observation.best.strength
    observed = [observation.rise(strength) if strength > best else 0.0 for strength in strengths]
    shape = (len(strengths), count)
    return Statistics(
        strengths, np.array(observed), np.transpose(background), np.reshape(signal, shape)
    )


def _statistics(toy: Likelihood, truth: Point, strengths: Sequence[float] | Array) -> list[float]:
    """The test statistic of one toy at each of these rising strengths."""
    best = minimise(toy, truth.parameters, is_thorough=False)
    point = best
    found = []
    for strength in strengths:
        if strength > best.strength:
            point = minimise_at(toy, strength, point.parameters, is_thorough=False)
        found.append(max(0.0, point.deviance - best.deviance))
    return found


def toy_limits(statistics: Statistics) -> dict[str, float | None]:
    """The `observed` limit and the bands. One that these toys cannot resolve is `None`."""
    shares = special.ndtr(-np.array(list(BANDS.values())))
    typical = np.quantile(statistics.background, shares, axis=1, method="inverted_cdf")
    limits = {}
    higher = np.inf
    for name, thresholds in reversed(list(zip(BANDS, typical, strict=True))):
        limit = _limit(statistics, thresholds)
        # A lower band rests on fewer toys, whose noise must not lift it above a higher one.
        if limit is not None:
            limit = min(limit, higher)
            higher = limit
        limits[name] = limit
    bands = {name: limits[name] for name in BANDS}
    return bands | {"observed": _limit(statistics, statistics.observed)}


def toy_errors(statistics: Statistics) -> dict[str, float | None]:
    """What the number of toys costs each limit: its spread when they are resampled."""
    random = np.random.default_rng(0)
    count = statistics.signal.shape[1]
    resampled = []
    for background, signal in random.integers(count, size=(_RESAMPLINGS, 2, count)):
        again = statistics._replace(
            background=statistics.background[:, background], signal=statistics.signal[:, signal]
        )
        resampled.append(toy_limits(again))
    errors = {}
    for name in resampled[0]:
        found = [each[name] for each in resampled]
        limits = [limit for limit in found if limit is not None]
        errors[name] = float(np.std(limits)) if len(limits) > _RESAMPLINGS / 2 else None
    return errors


def _limit(statistics: Statistics, thresholds: Array) -> float | None:
    """Where CLs first falls below 5%, interpolated in its logarithm from 1 without a signal."""
    least = thresholds[:, None] - _TIE
    signal = (statistics.signal >= least).sum(axis=1)
    background = (statistics.background >= least).sum(axis=1)
    # No toy at all says only that fewer than about one are to be expected.
    cls = np.append(1, np.maximum(signal, 0.5) / np.maximum(background, 0.5))
    strengths = np.append(0, statistics.strengths)
    excluded = np.flatnonzero(cls < ALPHA)
    if not excluded.size:
        return None
    # In this order CLs rises, as the interpolation needs.
    pair = [excluded[0], excluded[0] - 1]
    return float(np.interp(np.log(ALPHA), np.log(cls[pair]), strengths[pair]))
