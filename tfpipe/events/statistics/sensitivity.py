"""`Sensitivity`: the figures, models and plots of each signal."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key
from tfpipe.base.progress import with_progress
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.likelihood.asymptotics import asimov_significance
from tfpipe.events.likelihood.deviance import Likelihood
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.limits import limit_plot
from tfpipe.events.plots.style import experiment_style
from tfpipe.events.reading.parameters import at_point
from tfpipe.events.statistics import stored, summaries
from tfpipe.events.statistics.channels import (
    Channel,
    main_signal,
    parameter_names,
    signals_to_fit,
    warn_of_untested,
)
from tfpipe.events.statistics.datacard import Datacard
from tfpipe.events.statistics.doubts import model_warnings
from tfpipe.events.statistics.names import card_names, combine_parameters, pyhf_parameters
from tfpipe.events.statistics.significance import Figures
from tfpipe.events.statistics.workspace import for_other_programs, pyhf_workspace
from tfpipe.reporting.plots import plot_style, save_plot, save_plots

logger = logging.getLogger(__name__)


def write_sensitivity(plan: Plan, version: Path, folder: Path) -> None:
    """Write the figures, models and plots of each signal.

    The result for all signals together, if there is one, is at the top, and the others are in
    folders of their own.
    """
    table = Table(version / "Histograms")
    tests = signals_to_fit(plan, table)
    warn_of_untested(plan, tests)
    main = main_signal(tests)
    names = card_names(plan.settings.data, list(tests))
    toys = stored.read_results(version / "Toys" / stored.TOYS) if plan.analysis.toys else {}
    stacks = Stacks(plan, table)
    results = {}
    drawers = {}
    for name, channels in with_progress(tests.items(), "signals"):
        place = folder if name == main else folder / names[name]
        place.mkdir(exist_ok=True)
        with threadpool_limits(1):  # on matrices this small, more threads only wait
            result = _result(plan, channels, names, place)
        results[name] = _with_toys(result, toys[name]) if name in toys else result
        results[name]["warnings"] += table.warnings
        results[name]["folder"] = str(place.relative_to(folder))
        for channel in channels:
            stem = f"region_{channel.name}" if plan.analysis.regions else "scores"
            drawers[place / stem] = partial(stacks.figure, channel.histogram)
    with experiment_style(plan.plots):
        save_plots(drawers)
    if len(results) > 1:
        with plot_style():
            save_plot(limit_plot(results), folder / "limits")
    top = {"blind": bool(plan.analysis.blind), **results.get(main or "", {})}
    stored.write_results(folder / stored.SENSITIVITY, results, top | {"names": name_key(names)})
    _log_results(results)


def _log_results(results: Json) -> None:
    logger.info("%s", summaries.sensitivity_table(results))
    first = next(iter(results))
    gains = summaries.region_table({first: results[first]})
    if gains:
        logger.info("%s", gains)
    for line in summaries.all_warnings(results):
        logger.warning("warning: %s", line)


def _result(
    plan: Plan, channels: Sequence[Channel], names: Mapping[str, str], folder: Path
) -> Json:
    """Compute the figures of one signal, and write its models to `folder`."""
    hypothesis = channels[0].hypothesis
    is_blind = bool(plan.analysis.blind)
    workspace = pyhf_workspace(channels, is_blind)
    likelihood = Likelihood.of_workspace(workspace)
    figures = Figures(likelihood, is_blind)
    regions = {channel.name: _bins(channel) for channel in channels}
    score = plan.outputs.scores.get(hypothesis.class_name)
    parameters = parameter_names(channels)
    yields = regions[channels[0].name] if len(channels) == 1 else _joined_yields(channels)
    result: Json = {
        "signals": hypothesis.signals,
        "backgrounds": hypothesis.backgrounds,
        "class": hypothesis.class_name,
        "parameters": hypothesis.point.as_dict() if hypothesis.point else {},
        "score": score and at_point(score.name, hypothesis.point),
        "significance": figures.significance,
        "significance_stat_only": asimov_significance(*likelihood.signal_and_background),
        "limit": figures.limit,
        **figures.observed,
        **yields,
        "regions": regions,
        "region_gains": figures.regions(),
        "impacts": figures.impacts(),
        "workspace_names": name_key(pyhf_parameters(parameters)),
        "datacard_names": name_key(combine_parameters(parameters)),
        "warnings": model_warnings(plan.analysis, channels),
    }
    result["warnings"] += figures.warnings(has_toys=bool(plan.analysis.toys))
    ranges = figures.ranges()
    written = for_other_programs(workspace, ranges, pyhf_parameters(parameters))
    write_json(folder / "workspace.json", written)
    if find_spec("uproot"):
        Datacard(channels, is_blind, names, ranges).write(folder)
    else:
        result["warnings"].append(
            'No datacard: it needs the root extra, pip install ".[root]" in a checkout.'
        )
    return result


def _with_toys(result: Json, toys: Json) -> Json:
    """Put the limits from toys in place of the asymptotic ones, which are kept beside them."""
    limits = ("limit", "observed_limit", "limit_after_fit")
    asymptotic = {key: result[key] for key in limits if key in result}
    others = {key: value for key, value in result.items() if key not in limits}
    warnings = [*result["warnings"], *toys["warnings"]]
    return others | toys | {"asymptotic": asymptotic, "warnings": warnings}


def _bins(channel: Channel) -> Json:
    """What `sensitivity.json` says of the bins of one region."""
    histogram = channel.histogram
    backgrounds = channel.hypothesis.backgrounds
    nominal = {name: template.nominal for name, template in channel.processes.items()}
    data = histogram.data
    # The bins before the first hidden one; the appended value serves if none is hidden.
    visible_bins = int(np.append(histogram.is_hidden, True).argmax())
    return {
        "variable": histogram.axis.variable,
        "bin_edges": histogram.axis.edges,
        "yields": {name: sums.values.tolist() for name, sums in nominal.items()},
        "yield_errors": {name: np.sqrt(sums.variances).tolist() for name, sums in nominal.items()},
        "background_error": channel.prediction.error(backgrounds).tolist(),
        "visible_bins": visible_bins,
        "data": None if data is None else histogram.unless_hidden(data.astype(int)),
        "visible_background": histogram.unless_hidden(histogram.visible.total(backgrounds).values),
    }


def _joined_yields(channels: Sequence[Channel]) -> Json:
    """The yields of each process in the bins of all regions, end to end."""
    yields = {
        name: np.concatenate([each.prediction[name].nominal.values for each in channels]).tolist()
        for name in channels[0].processes
    }
    return {"yields": yields}
