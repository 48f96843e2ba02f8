"""What a fit has done: its parameters, pulls, correlations, impacts and goodness, by name."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfpipe.base.json_types import Json
from tfpipe.base.progress import with_progress
from tfpipe.events.likelihood.asymptotics import Observation
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.minimiser import minimise
from tfpipe.events.likelihood.newton import descend
from tfpipe.events.likelihood.toys import toys_around
from tfpipe.events.likelihood.uncertainty import Uncertainty

_SCAN_POINTS = 41
_SCAN_SIGMAS = 2.6
_MOST_RANKED_BINS = 20
_LEAST_COUNT_FOR_CHI_SQUARE = 5
_GOODNESS_TOYS = 500


class _StatisticalFactor(NamedTuple):
    """The factor of one group in one bin. `place` has the indices of both."""

    name: str
    place: tuple[int, int]


def _statistical_factors(likelihood: Likelihood) -> Iterator[_StatisticalFactor]:
    """The statistical factors that can move, under the names that pyhf gives them."""
    for span in likelihood.model.spans.values():
        for group, name in enumerate(span.groups):
            for index in np.flatnonzero(likelihood.stat_widths[group, span.bins]).tolist():
                yield _StatisticalFactor(f"{name}[{index}]", (group, span.bins.start + index))


def parameters(best: Point, uncertainty: Uncertainty) -> Json:
    """The value and error of each free parameter and statistical factor.

    The error is `None` for one that is at its bound, or that the data do not determine.
    """
    likelihood = best.likelihood
    found = {}
    for place in np.flatnonzero(likelihood.is_free):
        error = float(uncertainty.errors[place]) if uncertainty.is_determined[place] else None
        value = float(best.parameters[place])
        found[likelihood.model.names[place]] = {"value": value, "error": error}
    errors = uncertainty.statistical_errors
    for name, cell in _statistical_factors(likelihood):
        found[name] = {
            "value": float(best.bins.factors[cell]),
            "error": float(errors[cell]) or None,
        }
    return found


def pulls(likelihood: Likelihood, fitted: Json) -> Json:
    """The shift and the error of each constrained parameter, in units of its constraint."""
    model = likelihood.model
    priors = {
        model.names[place]: (likelihood.centres[place], model.widths[place])
        for place in np.flatnonzero(likelihood.is_free & np.isfinite(model.widths))
    }
    for name, cell in _statistical_factors(likelihood):
        priors[name] = likelihood.stat_centres[cell], likelihood.stat_widths[cell]
    found = {}
    for name, (centre, width) in priors.items():
        error = fitted[name]["error"]
        found[name] = {
            "pull": float((fitted[name]["value"] - centre) / width),
            "constraint": float(error / width) if error else error,
        }
    return found


def correlations(best: Point, uncertainty: Uncertainty) -> Json:
    places = np.flatnonzero(uncertainty.is_determined)
    errors = uncertainty.errors[places]
    matrix = uncertainty.covariance[np.ix_(places, places)] / errors / errors[:, None]
    names = [best.likelihood.model.names[place] for place in places]
    return {"names": names, "matrix": matrix.clip(-1, 1).tolist()}


def goodness_of_fit(best: Point, seed: Sequence[int]) -> Json:
    """Test a fit against the saturated model.

    With few events in a bin, toys replace the chi-square.
    """
    likelihood = best.likelihood
    is_unconstrained = np.isinf(likelihood.model.widths) & likelihood.is_free
    freedom = len(likelihood.counts) - int((is_unconstrained & best.has_effect).sum())
    found: Json = {
        "deviance": best.deviance,
        "degrees_of_freedom": freedom,
        "p_value": None,
        "toys": [],
    }
    if freedom <= 0:
        return found
    if best.bins.means.min() >= _LEAST_COUNT_FOR_CHI_SQUARE:
        return found | {"p_value": float(stats.chi2.sf(best.deviance, freedom))}
    toys = list(toys_around(best, _GOODNESS_TOYS, seed))
    fits = (
        minimise(toy, best.parameters, is_thorough=False) for toy in with_progress(toys, "toys")
    )
    deviances = [fit.deviance for fit in fits]
    as_bad = sum(deviance >= best.deviance - 1e-6 for deviance in deviances)
    return found | {"p_value": (as_bad + 1) / (len(toys) + 1), "toys": deviances}


def scanned(likelihood: Likelihood) -> tuple[Observation, list[float]]:
    """The profile and the strengths of its scan, which may itself have met a lower minimum."""
    observation = Observation(likelihood)
    strengths = _scan_strengths(observation)
    lowest = min(strengths, key=observation.deviance)
    if observation.deviance(lowest) < observation.best.deviance - 1e-5:
        observation = Observation(likelihood, observation.point(lowest).parameters)
        strengths = _scan_strengths(observation)
    return observation, strengths


def _scan_strengths(observation: Observation) -> list[float]:
    best = observation.best.strength
    low, high = observation.interval()
    below = 4 * observation.unit if low is None else best - low
    above = 4 * observation.unit if high is None else high - best
    sigmas = np.linspace(-_SCAN_SIGMAS, _SCAN_SIGMAS, _SCAN_POINTS)
    return (best + sigmas * np.where(sigmas < 0, below, above)).tolist()


def strength_interval(observation: Observation, strengths: Sequence[float]) -> Json:
    """The interval of the strength, its errors by source, and the scan at these strengths.

    The statistical part has every constrained parameter held at its best value.
    """
    best = observation.best
    likelihood = observation.likelihood
    held = likelihood.fixing(np.flatnonzero(np.isfinite(likelihood.model.widths)))
    statistical = Observation(held.fixing_statistics(best.bins.factors), best.parameters)
    profiles = {"total": observation, "statistical": statistical}
    scan = {name: list(map(profile.rise, strengths)) for name, profile in profiles.items()}
    intervals = {name: profile.interval() for name, profile in profiles.items()}
    errors = {
        name: [None if end is None else abs(end - best.strength) for end in ends]
        for name, ends in intervals.items()
    }
    errors["systematic"] = [
        None if total is None or part is None else max(0.0, total**2 - part**2) ** 0.5
        for total, part in zip(errors["total"], errors["statistical"], strict=True)
    ]
    return {
        "interval": list(intervals["total"]),
        "interval_errors": errors,
        "scan": {"strength": list(strengths), **scan},
    }


def ranking(best: Point, uncertainty: Uncertainty) -> list[Json]:
    """How the strength moves when a parameter is held one error below or above its best value.

    The error is the one `before` the fit, which a free factor lacks, or the one `after` it. Of
    the statistical factors, those are ranked that lead in the linear approximation.
    """
    model = best.likelihood.model
    if not uncertainty.is_determined[model.strength]:
        return []
    determined = np.flatnonzero(uncertainty.is_determined).tolist()
    places = [place for place in determined if place != model.strength]
    found = [_impact(best, uncertainty, place) for place in with_progress(places, "impacts")]
    errors = uncertainty.statistical_errors
    covariances = uncertainty.statistical.slopes @ uncertainty.covariance[model.strength]
    factors = [each for each in _statistical_factors(best.likelihood) if errors[each.place]]
    factors.sort(key=lambda each: -abs(covariances[each.place] / errors[each.place]))
    for factor in factors[:_MOST_RANKED_BINS]:
        found.append(_statistical_impact(best, factor, errors[factor.place]))
    return sorted(found, key=lambda each: -max(map(abs, each["after"])))


def _impact(best: Point, uncertainty: Uncertainty, place: int) -> Json:
    """How the strength moves when one parameter is held an error below and above its best."""
    likelihood = best.likelihood
    held = likelihood.fixing([place])

    def shifts(error: float) -> list[float]:
        found = []
        for step in (-error, error):
            start = best.parameters.copy()
            start[place] = max(start[place] + step, likelihood.lowest[place])
            found.append(descend(held, start).strength - best.strength)
        return found

    width = likelihood.model.widths[place]
    return {
        "name": likelihood.model.names[place],
        "before": shifts(width) if np.isfinite(width) else None,
        "after": shifts(uncertainty.errors[place]),
    }


def _statistical_impact(best: Point, factor: _StatisticalFactor, error: float) -> Json:
    """The same as `_impact`, for a statistical factor whose error after the fit is `error`."""
    likelihood = best.likelihood
    is_held = np.zeros(likelihood.model.shape, bool)
    is_held[factor.place] = True

    def shifts(size: float) -> list[float]:
        found = []
        for step in (-size, size):
            moved = np.maximum(best.bins.factors + step, 0)
            held = likelihood.fixing_statistics(moved, is_held)
            found.append(descend(held, best.parameters).strength - best.strength)
        return found

    width = likelihood.stat_widths[factor.place]
    return {"name": factor.name, "before": shifts(width), "after": shifts(error)}
