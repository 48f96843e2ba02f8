"""`Fit`: the strength of each signal, and all that the fit has done to get it."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.base.progress import with_progress
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.likelihood import diagnostics
from tfpipe.events.likelihood.confirming import confirm_with_pyhf
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.minimiser import minimise_at
from tfpipe.events.likelihood.uncertainty import Uncertainty
from tfpipe.events.statistics import stored, summaries
from tfpipe.events.statistics.channels import (
    Channel,
    main_signal,
    shown_channels,
    signals_to_fit,
    warn_of_untested,
)
from tfpipe.events.statistics.doubts import few_events, model_warnings
from tfpipe.events.statistics.fit_page import write_fit_page
from tfpipe.events.statistics.post_fit import AfterFit, yields_after, yields_before
from tfpipe.events.statistics.workspace import MC_STAT, STRENGTH, pyhf_workspace
from tfpipe.recipes.record import Record

logger = logging.getLogger(__name__)

_POOR_FIT = 0.01
_FAR_PULL = 3.0


def write_fit(plan: Plan, record: Record, folder: Path) -> None:
    """Fit each signal, and write `fit.json` and its page.

    The result for all signals together, if there is one, is also at the top of the file.
    """
    table = Table(record.folder / "Histograms")
    tests = signals_to_fit(plan, table)
    warn_of_untested(plan, tests)
    shown = shown_channels(plan, table, tests)
    results = {}
    for name, channels in with_progress(tests.items(), "signals"):
        with threadpool_limits(1):  # on matrices this small, more threads only wait
            results[name] = _result(plan, channels, shown[name])
        results[name]["warnings"] += table.warnings
    top = {"blind": bool(plan.analysis.blind), **results.get(main_signal(tests) or "", {})}
    stored.write_results(folder / stored.FIT, results, top)
    logger.info("%s", summaries.strength_table(results))
    alone = summaries.background_only_table(results)
    if alone:
        logger.info("%s", alone)
    for line in summaries.all_warnings(results):
        logger.warning("warning: %s", line)
    write_fit_page(plan, table, shown, results, f"Fit of {record.name}", folder)


def _result(plan: Plan, channels: Sequence[Channel], shown: Sequence[Channel]) -> Json:
    hypothesis = channels[0].hypothesis
    result = {"signals": hypothesis.signals, "backgrounds": hypothesis.backgrounds}
    found = result | _with_signal(plan, channels, shown)
    warnings = model_warnings(plan.analysis, channels) + found["warnings"]
    if plan.analysis.blind:
        alone = _background_only(plan, channels, shown)
        found["background_only"] = alone
        if alone:
            warnings += [f"With the background alone: {line}" for line in alone.pop("warnings")]
    return found | {"warnings": warnings}


def _with_signal(plan: Plan, channels: Sequence[Channel], shown: Sequence[Channel]) -> Json:
    """Fit signal and background, with a strength that may be negative.

    While the analysis is blind, no data are read here.
    """
    is_blind = bool(plan.analysis.blind)
    workspace = pyhf_workspace(channels, is_blind)
    likelihood = Likelihood.of_workspace(workspace).with_signed_strength()
    if is_blind:
        likelihood = likelihood.asimov(1)
    observation, strengths = diagnostics.scanned(likelihood)
    best = observation.best
    confirm_with_pyhf(workspace, best)
    uncertainty = Uncertainty(best)
    result = _described(plan, best, uncertainty, is_asimov=is_blind)
    result |= diagnostics.strength_interval(observation, strengths)
    result["ranking"] = diagnostics.ranking(best, uncertainty)
    result["yields"] = {}
    for channel in shown:
        data = _asimov(channel, best) if is_blind else _data(channel)
        result["yields"][channel.name] = _region(channel, best, uncertainty, data)
    result["warnings"] += _unfitted_factors(shown, best, has_signal=True)
    signal, background = likelihood.signal_and_background
    expected = background + max(0, best.strength) * signal
    reason = few_events(observation.unit * signal, expected)
    if reason:
        result["warnings"].append(f"{reason}, so the interval may not cover 68%.")
    if None in result["interval"]:
        result["parameters"][STRENGTH]["error"] = None
        result["warnings"].append(
            f"The interval on {STRENGTH} has no end: the uncertainties, or a free factor, can "
            "absorb any amount of this signal."
        )
    return result


def _background_only(
    plan: Plan, channels: Sequence[Channel], shown: Sequence[Channel]
) -> Json | None:
    """Fit the background to the data of the fitted regions that have no hidden event, if any."""
    open_channels = [
        _visible(each)
        for each in channels
        if each.histogram.data is not None and not each.histogram.is_partly_hidden.any()
    ]
    if not open_channels:
        return None
    workspace = pyhf_workspace(open_channels, is_blind=False, is_part=len(channels) > 1)
    likelihood = Likelihood.of_workspace(workspace).without_signal()
    best = minimise_at(likelihood, 0, likelihood.model.nominal)
    uncertainty = Uncertainty(best)
    result = _described(plan, best, uncertainty, is_asimov=False)
    result["warnings"] += _unfitted_factors(shown, best, has_signal=False)
    result["yields"] = {each.name: _region(each, best, uncertainty, _data(each)) for each in shown}
    for channel in shown:
        if channel.histogram.is_partly_hidden.any():
            visible = AfterFit(_visible(channel), best, uncertainty)
            region = result["yields"][channel.name]
            region["visible_after"] = yields_after(visible, channel.hypothesis)
    return result


def _visible(channel: Channel) -> Channel:
    """The channel with the prediction for its visible events alone."""
    histogram = channel.histogram
    return Channel(channel.hypothesis, replace(histogram, prediction=histogram.visible))


def _described(plan: Plan, best: Point, uncertainty: Uncertainty, is_asimov: bool) -> Json:
    """What every fit reports: its parameters, pulls, correlations, goodness and warnings."""
    parameters = diagnostics.parameters(best, uncertainty)
    seed = [plan.settings.training.seed]
    result = {
        "data": "asimov" if is_asimov else "observed",
        "regions": list(best.likelihood.model.spans),
        "parameters": parameters,
        "pulls": diagnostics.pulls(best.likelihood, parameters),
        "correlations": diagnostics.correlations(best, uncertainty),
        "goodness_of_fit": None if is_asimov else diagnostics.goodness_of_fit(best, seed),
    }
    return result | {"warnings": list(_warnings(result))}


def _warnings(result: Json) -> Iterator[str]:
    """Warn of parameters without an error, of far pulls, and of a poor goodness of fit."""
    without_error = {
        name: each["value"]
        for name, each in result["parameters"].items()
        if each["error"] is None and not name.startswith(MC_STAT)
    }
    at_zero = [name for name, value in without_error.items() if value == 0]
    if at_zero:
        yield f"{listing(at_zero)} stopped at zero, and so got no error."
    loose = [name for name, value in without_error.items() if value != 0]
    if loose:
        yield (
            f"The data do not determine {listing(loose)}, so no error is given. A free factor "
            "needs a region or bins of its own."
        )
    pulls = {name: each["pull"] for name, each in result["pulls"].items()}
    far = [f"{name} by {pull:.1f}" for name, pull in pulls.items() if abs(pull) > _FAR_PULL]
    if far:
        yield f"The fit pulls {listing(far, 5)} sigma."
    p_value = (result["goodness_of_fit"] or {}).get("p_value")
    if p_value is not None and p_value < _POOR_FIT:
        yield f"The model does not describe the data: the goodness of fit is {p_value:.2g}."


def _unfitted_factors(shown: Sequence[Channel], best: Point, has_signal: bool) -> Iterator[str]:
    """Warn of each free factor that a shown region has and the fit lacks."""
    regions = defaultdict[str, dict[str, None]](dict)
    for channel in shown:
        for sample in channel.samples:
            if sample.template.nominal.values.any() and (has_signal or not sample.is_signal):
                for name in sample.template.free:
                    regions[name][channel.name] = None
    for name, channel_names in regions.items():
        if name not in best.likelihood.model.places:
            yield (
                f"{name} is not in this fit, so the yields of {listing(channel_names, 5)} take it "
                "as 1, and their errors leave it out."
            )


def _region(
    channel: Channel, best: Point, uncertainty: Uncertainty, data: list[float | None] | None
) -> Json:
    return {
        "variable": channel.histogram.axis.variable,
        "bin_edges": channel.edges,
        "data": data,
        "before": yields_before(channel.prediction, channel.hypothesis),
        "after": yields_after(AfterFit(channel, best, uncertainty), channel.hypothesis),
    }


def _data(channel: Channel) -> list[float | None] | None:
    histogram = channel.histogram
    return None if histogram.data is None else histogram.unless_hidden(histogram.data.astype(int))


def _asimov(channel: Channel, best: Point) -> list[float | None]:
    """The Asimov data of a region: those that were fitted, or else its whole prediction."""
    span = best.likelihood.model.spans.get(channel.name)
    if span:
        return best.likelihood.counts[span.bins].tolist()
    return (channel.signal.values + channel.background.values).tolist()
