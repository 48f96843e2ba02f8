"""`Sensitivity`: the figures, models and plots of each signal."""

import json
import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tfpipe.base.atomic import write_json
from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key
from tfpipe.base.summary import Summary
from tfpipe.events.histograms.binning import variances, visible_bins
from tfpipe.events.histograms.templates import Templates, add_systematics, nominal_templates
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.stacks import limit_plot, result_plot
from tfpipe.events.results.held_out import HeldOut, score_column
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.analysis import AnalysisSettings
from tfpipe.events.settings.hypotheses import analysis_of, hypotheses
from tfpipe.events.statistics import workspace
from tfpipe.events.statistics.likelihood import BANDS, Likelihood, asimov_significance
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.stored import check_version
from tfpipe.reporting.plots import plot_style, save_plot

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def write_sensitivity(
    analysis: Analysis,
    prepared: PreparedFiles,
    models: Callable[[], FoldModels],
    version_folder: Path,
    folder: Path,
) -> None:
    """The result for all signals together, if there is one, is at the top; others in folders."""
    settings = analysis_of(analysis.settings)
    events = HeldOut(analysis, version_folder / "EvaluateModel")
    wanted = hypotheses(analysis.settings)
    possible = [h for h in wanted if events.physics[events.of(*h.signals)].sum() > 0] or wanted
    if left_out := [hypothesis.name for hypothesis in wanted if hypothesis not in possible]:
        logger.warning("warning: no result for %s, without a positive yield.", listing(left_out))
    tests = [nominal_templates(analysis, events, hypothesis) for hypothesis in possible]
    add_systematics(analysis, prepared.further, models, tests)
    signals = {name for hypothesis in possible for name in hypothesis.signals}
    main = possible[0].name if signals == set(possible[0].signals) else None
    names = workspace.card_names(analysis, [hypothesis.name for hypothesis in possible])
    results = {}
    for test in tests:
        name = test.hypothesis.name
        place = folder if name == main else folder / names[name]
        place.mkdir(exist_ok=True)
        results[name] = _result(test, settings, names, place)
        results[name]["folder"] = str(place.relative_to(folder))
        with plot_style():
            save_plot(result_plot(analysis, results[name]), place / "scores")
    if len(results) > 1:
        with plot_style():
            save_plot(limit_plot(results), folder / "limits")
    top = {"format_version": FORMAT_VERSION, "blind": settings.blind, **results.get(main or "", {})}
    write_json(folder / "sensitivity.json", top | {"results": results, "names": name_key(names)})
    logger.info("%s", sensitivity_table(results))
    for line in sensitivity_warnings(results):
        logger.warning("warning: %s", line)


def _result(
    templates: Templates, settings: AnalysisSettings, names: dict[str, str], folder: Path
) -> Json:
    hypothesis, signal, background = templates.hypothesis, templates.signal, templates.background
    observed = background if settings.blind or templates.data is None else templates.data
    likelihood = Likelihood(workspace.pyhf_workspace(templates, observed, 10.0), signal, background)
    limit = dict(zip(BANDS, likelihood.expected_limits(BANDS.values()), strict=True))
    result: Json = {
        "signals": hypothesis.signals,
        "backgrounds": hypothesis.backgrounds,
        "class": hypothesis.class_name,
        "parameters": hypothesis.point.as_dict() if hypothesis.point else {},
        "score": score_column(hypothesis.class_name, hypothesis.point),
        "significance": likelihood.expected_significance(),
        "significance_stat_only": asimov_significance(signal, background),
        "limit": limit,
        **({} if settings.blind else likelihood.observed(observed)),
        **_bins(templates, settings.blind),
    }
    result["impacts"] = _impacts(likelihood, templates, result)
    largest = max(10.0, 3 * limit["plus_2_sigma"], 3 * result.get("observed_limit", 0))
    write_json(folder / "workspace.json", workspace.pyhf_workspace(templates, observed, largest))
    effective = background**2 / variances(templates.total(hypothesis.backgrounds))
    warnings = []
    if effective.min() < settings.min_effective_events * (1 - 1e-6):
        warnings.append(f"A bin has only {effective.min():.1f} effective background events.")
    if find_spec("uproot"):
        warnings += workspace.write_combine(templates, observed, names, folder)
    else:
        warnings.append(
            'No datacard: it needs the root extra, pip install ".[root]" in a checkout.'
        )
    return result | {"warnings": warnings}


def _bins(templates: Templates, blind: bool) -> Json:
    nominal = {name: template.nominal for name, template in templates.processes.items()}
    count = len(templates.edges) - 1
    visible = visible_bins(templates.signal, templates.background) if blind else count
    counts = None if templates.data is None else [int(n) for n in templates.data[:visible]]
    return {
        "bin_edges": templates.edges.tolist(),
        "yields": {name: each.values().tolist() for name, each in nominal.items()},
        "yield_errors": {name: np.sqrt(variances(each)).tolist() for name, each in nominal.items()},
        "background_error": templates.background_error().tolist(),
        "visible_bins": visible,
        "data": None if counts is None else [*counts, *[None] * (count - visible)],
    }


def _impacts(likelihood: Likelihood, templates: Templates, result: Json) -> Json:
    """What each uncertainty costs: the figures without it, and their change when it is added."""
    groups = {
        name: [name]
        for template in templates.processes.values()
        for name in (*template.norms, *template.shapes)
    }
    groups[workspace.MC_STAT] = [workspace.MC_STAT, f"{workspace.MC_STAT}_signal"]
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
            "bins": len(result["bin_edges"]) - 1,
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
