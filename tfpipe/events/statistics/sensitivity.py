"""`Sensitivity`: the figures, models and plots of each signal."""

import json
import logging
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import DataError, listing
from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key
from tfpipe.base.summary import Summary
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.limits import limit_plot
from tfpipe.events.plots.style import experiment_style
from tfpipe.events.results.tables import score_column
from tfpipe.events.statistics import datacard, workspace
from tfpipe.events.statistics.channels import Channel, channels_by_signal, in_pyhf_order
from tfpipe.events.statistics.likelihood import BANDS, Likelihood, asimov_significance
from tfpipe.recipes.stored import check_version
from tfpipe.reporting.plots import plot_style, save_plot

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def write_sensitivity(plan: Plan, table: Table, folder: Path) -> None:
    """The result for all signals together, if there is one, is at the top; others in folders."""
    tests = _possible_tests(plan, table)
    first = next(iter(tests.values()))[0].hypothesis
    signals = {name for channels in tests.values() for name in channels[0].hypothesis.signals}
    main = first.name if signals == set(first.signals) else None
    names = datacard.card_names(plan.settings.data, list(tests))
    stacks = Stacks(plan, table)
    results = {}
    for name, channels in tests.items():
        place = folder if name == main else folder / names[name]
        place.mkdir(exist_ok=True)
        results[name] = _result(plan, channels, names, place)
        results[name]["warnings"] += table.warnings
        results[name]["folder"] = str(place.relative_to(folder))
        with experiment_style(plan.plots):
            for channel in channels:
                stem = f"region_{channel.name}" if plan.analysis.regions else "scores"
                save_plot(stacks.figure(channel.histogram), place / stem)
    if len(results) > 1:
        with plot_style():
            save_plot(limit_plot(results), folder / "limits")
    top = {"format_version": FORMAT_VERSION, "blind": bool(plan.analysis.blind)}
    top |= results.get(main or "", {})
    write_json(folder / "sensitivity.json", top | {"results": results, "names": name_key(names)})
    logger.info("%s", sensitivity_table(results))
    for line in sensitivity_warnings(results):
        logger.warning("warning: %s", line)


def _possible_tests(plan: Plan, table: Table) -> dict[str, list[Channel]]:
    """The channels of each signal that has a positive yield in them."""
    wanted = channels_by_signal(plan, table)
    yields = {name: sum(c.signal.values.sum() for c in wanted[name]) for name in wanted}
    tests = {name: channels for name, channels in wanted.items() if yields[name] > 0}
    if not tests:
        name = next(iter(wanted))
        raise DataError(
            f"Signal {name!r} has the yield {yields[name]:g} in the fit. It must be positive."
        )
    if left_out := [name for name in wanted if name not in tests]:
        logger.warning("warning: no result for %s, without a positive yield.", listing(left_out))
    for channels in tests.values():
        for channel in channels:
            channel.check(has_regions=bool(plan.analysis.regions))
    return tests


def _result(
    plan: Plan, channels: Sequence[Channel], names: Mapping[str, str], folder: Path
) -> Json:
    hypothesis = channels[0].hypothesis
    is_blind = bool(plan.analysis.blind)
    ordered = in_pyhf_order(channels)
    signal = np.concatenate([channel.signal.values for channel in ordered])
    background = np.concatenate([channel.background.values for channel in ordered])
    observed = np.concatenate([channel.observed(is_blind) for channel in ordered])
    likelihood = Likelihood(workspace.pyhf_workspace(channels, is_blind, 10.0), signal, background)
    limit = dict(zip(BANDS, likelihood.expected_limits(BANDS.values()), strict=True))
    regions = {channel.name: _bins(channel) for channel in channels}
    score = score_column(hypothesis.class_name, hypothesis.point)
    result: Json = {
        "signals": hypothesis.signals,
        "backgrounds": hypothesis.backgrounds,
        "class": hypothesis.class_name,
        "parameters": hypothesis.point.as_dict() if hypothesis.point else {},
        "score": score if hypothesis.class_name in plan.outputs.classes else None,
        "significance": likelihood.expected_significance(),
        "significance_stat_only": asimov_significance(signal, background),
        "limit": limit,
        **({} if is_blind else likelihood.observed(observed)),
        **(regions[channels[0].name] if len(channels) == 1 else _joined_yields(channels)),
        "regions": regions,
    }
    result["impacts"] = _impacts(likelihood, channels, result)
    largest = max(10.0, 3 * limit["plus_2_sigma"], 3 * result.get("observed_limit", 0))
    write_json(folder / "workspace.json", workspace.pyhf_workspace(channels, is_blind, largest))
    warnings = []
    for channel in channels:
        effective = (channel.background.values**2 / channel.background.variances).min()
        if effective < plan.analysis.min_effective_events * (1 - 1e-6):
            place = f" of {channel.name}" if plan.analysis.regions else ""
            warnings.append(f"A bin{place} has only {effective:.1f} effective background events.")
    if find_spec("uproot"):
        warnings += datacard.write_combine(channels, is_blind, names, folder)
    else:
        warnings.append(
            'No datacard: it needs the root extra, pip install ".[root]" in a checkout.'
        )
    return result | {"warnings": warnings}


def _bins(channel: Channel) -> Json:
    histogram = channel.histogram
    backgrounds = channel.hypothesis.backgrounds
    nominal = {name: template.nominal for name, template in channel.processes.items()}

    def unless_hidden(values: Array) -> list[float | None]:
        pairs = zip(values.tolist(), histogram.is_hidden, strict=True)
        return [None if is_hidden else value for value, is_hidden in pairs]

    return {
        "variable": histogram.axis.variable,
        "bin_edges": histogram.axis.edges,
        "yields": {name: sums.values.tolist() for name, sums in nominal.items()},
        "yield_errors": {name: np.sqrt(sums.variances).tolist() for name, sums in nominal.items()},
        "background_error": channel.prediction.error(backgrounds).tolist(),
        "visible_bins": int(np.append(histogram.is_hidden, True).argmax()),
        "data": None if histogram.data is None else unless_hidden(histogram.data.astype(int)),
        "visible_background": unless_hidden(histogram.visible.total(backgrounds).values),
    }


def _joined_yields(channels: Sequence[Channel]) -> Json:
    """Those in the bins of all regions, end to end."""
    yields = {
        name: np.concatenate([each.prediction[name].nominal.values for each in channels]).tolist()
        for name in channels[0].processes
    }
    return {"yields": yields}


def _impacts(likelihood: Likelihood, channels: Sequence[Channel], result: Json) -> Json:
    """What each uncertainty costs: the figures without it, and their change when it is added."""
    groups = {
        name: [name]
        for channel in channels
        for template in channel.processes.values()
        for name in (*template.norms, *template.shapes)
    }
    groups[workspace.MC_STAT] = [
        name for channel in channels for name in workspace.statistics_names(channel, channels)
    ]
    impacts = {}
    for name, frozen in groups.items():
        significance = likelihood.expected_significance(frozen)
        (limit,) = likelihood.expected_limits([0], frozen)
        impacts[name] = {
            "significance_without": significance,
            "limit_without": limit,
            "significance_change": result["significance"] - significance,
            "limit_change": result["limit"]["expected"] - limit,
        }
    return impacts


def read_sensitivity(folder: Path) -> Json:
    content = json.loads((folder / "sensitivity.json").read_text())
    check_version(folder / "sensitivity.json", content["format_version"], FORMAT_VERSION)
    return content["results"]


def sensitivity_table(results: Json) -> Summary:
    rows = []
    for name, result in results.items():
        limit = result["limit"]
        row = {
            "signal": name,
            "yield": sum(sum(result["yields"][process]) for process in result["signals"]),
            "bins": len(result["yields"][result["signals"][0]]),
            "significance": result["significance"],
            "without uncertainties": result["significance_stat_only"],
            "95% CL limit": limit["expected"],
            "68% band": f"{limit['minus_1_sigma']:.3g} to {limit['plus_1_sigma']:.3g}",
        }
        observed = ("observed_significance", "observed_limit", "signal_strength")
        rows.append(row | {key.replace("_", " "): result[key] for key in observed if key in result})
    return Summary("Expected sensitivity; limits are on the signal strength", rows)


def sensitivity_warnings(results: Json) -> list[str]:
    return list({line: None for result in results.values() for line in result["warnings"]})
