"""The yields of any region after a fit, process by process and with all correlations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.templates import Prediction, Shape, Sums, Template
from tfpipe.events.likelihood.deviance import Point
from tfpipe.events.likelihood.model import Model, Yields
from tfpipe.events.likelihood.uncertainty import StatisticalFactors, Uncertainty
from tfpipe.events.settings.hypotheses import Hypothesis
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.samples import why_not_log_normal
from tfpipe.events.statistics.workspace import channel_entry, workspace_of

# It makes nothing of what the model leaves of a process whose factor is zero.
_DECIMALS = 30


class Estimate(NamedTuple):
    """The yield of a sum of processes, with its errors in each bin and in all together."""

    values: Array
    errors: Array
    total_error: float

    def as_json(self) -> Json:
        return {
            "value": float(self.values.sum()),
            "error": float(self.total_error),
            "bins": self.values.tolist(),
            "bin_errors": self.errors.tolist(),
        }


def _before_fit(prediction: Prediction, names: Sequence[str]) -> Estimate:
    """The estimate before a fit, as the plots have it: a free factor is 1, and adds no error."""
    in_one_bin = Prediction({name: _in_one_bin(prediction[name]) for name in names})
    total_error = in_one_bin.error(names)[0]
    return Estimate(prediction.total(names).values, prediction.error(names), total_error)


def _in_one_bin(template: Template) -> Template:
    def added(sums: Sums) -> Sums:
        return Sums(*np.sum(sums, axis=1, keepdims=True))

    shapes = {name: Shape(*map(added, shape)) for name, shape in template.shapes.items()}
    return replace(template, nominal=added(template.nominal), shapes=shapes)


class AfterFit:
    """One region under the fitted parameters. It need not have been fitted itself.

    A systematic that the fit did not have keeps its prior, and such a free factor stays at 1.
    """

    def __init__(self, channel: Channel, best: Point, uncertainty: Uncertainty) -> None:
        """Build the model of this region alone, and take over what the fit has found."""
        fitted = best.likelihood.model
        span = fitted.spans.get(channel.name)
        samples = channel.samples
        is_linear = bool(why_not_log_normal(samples))
        if span and not is_linear:
            is_linear = channel.model.is_linear
        entry = channel_entry(channel.name, samples, is_linear, is_alone=True)
        model = Model(workspace_of([entry], []))
        self._model = model
        self._processes = np.array([sample.process for sample in samples])[model.sample_of_cell]
        # The fit's parameters come first, and then those that only this region has.
        names = list(dict.fromkeys([*fitted.names, *model.names]))
        self._places = [names.index(name) for name in model.names]
        parameters, self._covariance = self._with_priors(best, uncertainty, len(names))
        self._yields = Yields(model, parameters[self._places])
        self._factors = StatisticalFactors.unfitted(model.stat_widths, len(names))
        if span:
            groups = len(span.groups)
            factors = uncertainty.statistical.in_bins(groups, span.bins)
            self._take_factors(factors, best.groups[:groups, span.bins])

    def _with_priors(
        self, best: Point, uncertainty: Uncertainty, count: int
    ) -> tuple[Array, Array]:
        """All `count` parameters and their covariance: the fitted ones, and priors for the rest."""
        fitted = len(best.parameters)
        parameters = np.zeros(count)
        parameters[self._places] = self._model.nominal
        parameters[:fitted] = best.parameters
        variances = np.zeros(count)
        variances[self._places] = np.nan_to_num(self._model.widths**2, posinf=0)
        covariance = np.diag(variances)
        covariance[:fitted, :fitted] = uncertainty.covariance
        return parameters, covariance

    def _take_factors(self, factors: StatisticalFactors, fitted_groups: Array) -> None:
        """Take over the statistical factors of a fitted region.

        Where bins were merged for the fit, the processes are scaled to add up to its sums.
        """
        groups = self._model.by_group(self._yields.cells)
        scales = np.divide(fitted_groups, groups, out=np.ones(groups.shape), where=groups != 0)
        slopes = np.zeros_like(self._factors.slopes)
        slopes[..., : factors.slopes.shape[-1]] = scales[..., None] * factors.slopes
        covariances = np.einsum("gb,bgh,hb->bgh", scales, factors.covariances, scales)
        self._factors = StatisticalFactors(scales * factors.values, slopes, covariances)

    def of(self, names: Sequence[str]) -> Estimate:
        """The yield of these processes together, with all errors propagated linearly."""
        model = self._model
        factors = self._factors
        is_chosen = np.isin(self._processes, names)
        groups = model.by_group(self._yields.cells * is_chosen)
        group_slopes = model.by_group(self._yields.slopes * is_chosen[:, None])
        slopes = np.einsum("gb,gbp->bp", groups, factors.slopes)
        slopes[:, self._places] += np.einsum("gb,gbp->bp", factors.values, group_slopes)
        own = np.einsum("gb,bgh,hb->b", groups, factors.covariances, groups)
        covariance = slopes @ self._covariance @ slopes.T + np.diag(own)
        return Estimate(
            (groups * factors.values).sum(axis=0).round(_DECIMALS),
            np.sqrt(covariance.diagonal().clip(0)).round(_DECIMALS),
            np.sqrt(max(0, covariance.sum())).round(_DECIMALS),
        )


def yields_before(prediction: Prediction, hypothesis: Hypothesis) -> Json:
    return _yields(partial(_before_fit, prediction), hypothesis)


def yields_after(fitted: AfterFit, hypothesis: Hypothesis) -> Json:
    return _yields(fitted.of, hypothesis)


def _yields(estimate: Callable[[Sequence[str]], Estimate], hypothesis: Hypothesis) -> Json:
    names = [*hypothesis.signals, *hypothesis.backgrounds]
    return {
        "processes": {name: estimate([name]).as_json() for name in names},
        "background": estimate(hypothesis.backgrounds).as_json(),
        "total": estimate(names).as_json(),
    }
