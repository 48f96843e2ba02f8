"""The significances and limits of one signal, and what each uncertainty and region does to them."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from tfpipe.base.json_types import Json
from tfpipe.base.progress import with_progress
from tfpipe.events.likelihood.asymptotics import Expectation, Observation, Profile
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.statistics.doubts import few_events
from tfpipe.events.statistics.workspace import MC_STAT, Ranges

# Combine lets a shape go to 4 sigma, and any other constrained parameter to 7.
_COMBINES_LARGEST_PULL = 4.0
_COMBINES_LARGEST_BIN_PULL = 7.0
# pyhf's minimisers work in the parameter's own units, and fail far below their starting point.
_SMALL_LIMIT = 0.01


class Figures:
    """The asymptotic figures of one signal. The expected ones are for the model before any fit."""

    def __init__(self, likelihood: Likelihood, is_blind: bool) -> None:
        self._likelihood = likelihood
        self._discovery = Expectation(likelihood.asimov(1))
        self._exclusion = Expectation(likelihood.asimov(0))
        self._observation = None if is_blind else Observation(likelihood)
        self.significance = self._discovery.significance()
        self.limit = self._exclusion.limits()

    @cached_property
    def observed(self) -> Json:
        """The figures of the data, or none while the analysis is blind."""
        observation = self._observation
        if observation is None:
            return {}
        return {
            "observed_significance": observation.significance(),
            "observed_limit": observation.limit(),
            "limit_after_fit": observation.background.limits(),
            "signal_strength": observation.best.strength,
            "signal_strength_interval": list(observation.interval()),
        }

    def impacts(self) -> Json:
        """What each uncertainty costs: the figures without it, and what adding it changes."""
        likelihood = self._likelihood
        model = likelihood.model
        others = [name for place, name in enumerate(model.names) if place != model.strength]
        without = {name: likelihood.fixing([model.places[name]]) for name in others}
        without[MC_STAT] = likelihood.fixing_statistics(np.ones(model.shape))
        return {
            name: self._compared_with(reduced)
            for name, reduced in with_progress(without.items(), "uncertainties")
        }

    def regions(self) -> Json:
        """What each region adds: the figures without it, their change with it, and its own."""
        names = list(self._likelihood.model.spans)
        if len(names) <= 1:
            return {}
        found = {}
        for name in with_progress(names, "regions"):
            others = self._likelihood.in_channels(set(names) - {name})
            alone = self._likelihood.in_channels([name])
            significance, limit = self._expected(alone)
            own = {"significance_alone": significance, "limit_alone": limit}
            found[name] = self._compared_with(others) | own
        return found

    def _expected(self, reduced: Likelihood) -> tuple[float, float | None]:
        """The significance and the median limit, with the search that the whole model needed."""
        is_thorough = self._discovery.needed_search or self._exclusion.needed_search
        significance = Expectation(reduced.asimov(1), is_thorough).significance()
        return significance, Expectation(reduced.asimov(0), is_thorough).limit()

    def _compared_with(self, reduced: Likelihood) -> Json:
        significance, limit = self._expected(reduced)
        whole = self.limit["expected"]
        return {
            "significance_without": significance,
            "limit_without": limit,
            "significance_change": self.significance - significance,
            "limit_change": None if whole is None or limit is None else whole - limit,
        }

    @cached_property
    def _limits(self) -> list[float]:
        found = [*self.limit.values(), self.observed.get("observed_limit")]
        return [limit for limit in found if limit is not None]

    @cached_property
    def _points(self) -> list[Point]:
        """The fits that the figures come from, which another program must be able to reach."""
        points = [self._discovery.point(0), *map(self._exclusion.point, self._limits)]
        if self._observation:
            points += [self._observation.best, self._observation.point(0)]
        return points

    def ranges(self) -> Ranges:
        """Ranges within which another program can reach every fit that the figures come from."""
        model = self._likelihood.model
        reached = np.abs([point.parameters for point in self._points]).max(axis=0)
        reached[model.strength] = 0
        factor = reached[model.is_factor].max()
        pull = reached[~model.is_factor].max(initial=0)
        usual = Ranges()
        largest_limit = max(self._limits, default=1.0)
        is_small = min(self._limits, default=1.0) < _SMALL_LIMIT
        return Ranges(
            first_strength=0.0 if is_small else usual.first_strength,
            largest_strength=max(3 * largest_limit, 0 if is_small else usual.largest_strength),
            largest_factor=max(usual.largest_factor, math.ceil(3 * factor)),
            largest_pull=max(usual.largest_pull, math.ceil(1.5 * pull)),
        )

    def warnings(self, has_toys: bool) -> Iterator[str]:
        """Warn of missing limits, of too few events for the formulas, and of far pulls."""
        missing = [name for name, limit in self.limit.items() if limit is None]
        if missing:
            yield (
                f"There is no limit for {', '.join(missing)}: the uncertainties, or a free factor, "
                "can absorb any amount of this signal."
            )
        signal, background = self._likelihood.signal_and_background
        reason = few_events(signal * (self.limit["expected"] or 1), background)
        if reason and has_toys:
            yield f"{reason}. The limits are from toys, but the significance is only asymptotic."
        elif reason:
            yield (
                f"{reason}, too few for the asymptotic formulas, whose limit is then too low. Set "
                "analysis.toys: 2000 for a limit from toys."
            )
        yield from self._far_pulls()

    def _far_pulls(self) -> Iterator[str]:
        """Warn once if a fit without the signal pulls a parameter farther than Combine can."""
        model = self._likelihood.model
        discoveries: list[Profile] = [self._discovery]
        if self._observation:
            discoveries.append(self._observation)
        for profile in discoveries:
            point = profile.point(0)
            pull = np.abs(point.parameters[~model.is_factor]).max(initial=0)
            shifts = (point.bins.factors - 1) / np.where(model.stat_widths, model.stat_widths, 1)
            of_bins = np.abs(shifts).max()
            if pull > _COMBINES_LARGEST_PULL or of_bins > _COMBINES_LARGEST_BIN_PULL:
                yield (
                    f"Without the signal, an uncertainty is pulled by {max(pull, of_bins):.3g} "
                    "sigma. Combine stops at 4 or 7, and so may give a higher significance."
                )
                return
