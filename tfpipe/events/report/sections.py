"""What the report says, section by section."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from matplotlib.figure import Figure

from tfpipe.events.models.budget import resolved_training
from tfpipe.events.reading.check import Findings
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report import checks, plots
from tfpipe.events.report.performance import add_overtraining, add_performance, add_sensitivity
from tfpipe.events.report.physics import Physics
from tfpipe.events.report.sample import Sample, draw_sample
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.whole import EventSettings
from tfpipe.events.statistics.sensitivity import read_sensitivity
from tfpipe.recipes.record import Record
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import fold_curves, plot_style

_MOST_INPUT_PLOTS = 15
_MOST_CORRELATED = 25
_MOST_SPECTATORS = 6


def write_report(analysis: Analysis, models: FoldModels, record: Record, folder: Path) -> None:
    """Write `report.html`, and each of its plots into `plots/`."""
    settings, sample = analysis.settings, draw_sample(analysis)
    events = HeldOut(analysis, record.folder / "EvaluateModel")
    results = read_sensitivity(record.folder / "Sensitivity") if settings.analysis else {}
    physics = Physics(analysis, events, results)
    origin = "synthetic events" if settings.synthetic else record.config.name
    with plot_style():
        page = Page(f"Classifier {record.name} ({origin})", folder)
        if results:
            add_sensitivity(page, analysis, results)
        add_performance(page, analysis, events, sample, models)
        _add_yields(page, analysis, physics)
        add_overtraining(page, analysis, events, sample, models)
        page.plots([("learning_curves", fold_curves(record.fold_folders))], large=True)
        _add_inputs(page, analysis, sample, models, physics)
        signal = next(iter(results.values()))["class"] if results else analysis.classes[0].name
        _add_sculpting(page, analysis, events, [c.name for c in analysis.classes].index(signal))
        _add_settings(page, analysis, models, record)
        page.write()


def _add_yields(page: Page, analysis: Analysis, physics: Physics) -> None:
    text = "In signed physics weights. The bands are the simulation's statistical uncertainty."
    if analysis.fold_rule.folds == 1:
        text += " The test events are scaled to the full yield."
    if physics.collisions and physics.blind:
        text += " The analysis is blind, so data appear only at scores that are insensitive."
        text += "" if analysis.settings.analysis else " Set analysis.signal to say which those are."
    page.section("Yields", text)
    # Even the number of all data would give away that in the hidden bins.
    shown = [p for p in analysis.processes if not (physics.blind and p.settings.role == "data")]
    readings = (reading for process in shown for reading in process.readings)
    findings = Findings(analysis.settings, readings)
    for warning in findings.warnings():
        page.warning(warning)
    page.table(physics.yields())
    page.plots(physics.score_plots(), large=len(analysis.classes) == 2)
    for table in findings.tables():
        page.table(table, folded=True)


def _add_inputs(
    page: Page, analysis: Analysis, sample: Sample, models: FoldModels, physics: Physics
) -> None:
    layout, classes = analysis.layout, plots.looks(analysis.classes)
    importances = checks.importances(analysis, sample, models)
    ranked = importances.ranked()
    columns = [
        c for name in ranked for c in importances.columns[name] if layout.inputs[c].role != "mask"
    ]
    page.section(
        "Importance",
        "An input's importance is the loss of held-out AUC, averaged over the classes, when it is "
        f"shuffled between events; here for {len(ranked):,} inputs or collections, on a sample of "
        f"{importances.events:,} events. Correlated inputs share the credit. The correlations are "
        f"those of the leading inputs, on {len(sample.fold):,} events.",
    )
    page.finding(f"The most important inputs are {', '.join(ranked[:3])}.")
    weights, present = sample.mix(analysis), layout.present(sample.features)
    leading = sorted(columns[:_MOST_CORRELATED])
    names = [layout.inputs[column].name for column in leading]

    def matrices() -> Iterator[tuple[str, Figure]]:
        others = classes[1].label if len(classes) == 2 else "The other classes"
        for name, title, rows in (
            ("first", classes[0].label, sample.truth == 0),
            ("others", others, sample.truth > 0),
        ):
            matrix = checks.correlations(
                sample.features[rows][:, leading], present[rows][:, leading], weights[rows]
            )
            yield f"correlations_{name}", plots.correlation_matrix(matrix, names, title)

    page.plots([("importance", plots.importance(importances.drops)), *matrices()], large=True)

    drawn = columns[:_MOST_INPUT_PLOTS]
    count = len(layout.inputs) - len(layout.masks)
    which = f"All {count}" if len(drawn) == count else f"The leading {len(drawn)} of {count:,}"
    events = (
        "the events at insensitive scores" if physics.shows_data and physics.blind else "all events"
    )
    page.section(
        "Inputs",
        f"{which} inputs, without padding and missing values: first {events} in physics weights, "
        "then the shape of each class in the sample. The outer bins include the overflow.",
    )
    values = {c: (sample.features[present[:, c], c], weights[present[:, c]]) for c in drawn}
    bins = {column: plots.choose_bins(*values[column]) for column in drawn}
    page.plots(physics.input_plots(bins))
    page.plots(
        (
            f"input_{column}_{layout.inputs[column].name}",
            plots.input_distribution(
                layout.inputs[column].name,
                bins[column],
                *values[column],
                sample.truth[present[:, column]],
                classes,
            ),
        )
        for column in drawn
    )


def _add_sculpting(page: Page, analysis: Analysis, events: HeldOut, signal: int) -> None:
    rows, figures = events.trained & (events.truth != signal), list[tuple[str, Figure]]()
    for name in analysis.settings.data.spectators:
        values = events.spectator(name)[rows]
        if not values.dtype.hasobject and len(figures) < _MOST_SPECTATORS:
            values = values.astype(np.float64)
            kept = np.isfinite(values)
            cut = values[kept], events.scores[rows, signal][kept], events.physics[rows][kept]
            figures += [(f"sculpting_{name}", plots.sculpting(name, *cut))] if kept.any() else []
    if figures:
        page.section(
            "Sculpting",
            f"The shape of each spectator outside the class {analysis.classes[signal].name}, in "
            "physics weights, under cuts on that class's score. A shape that moves is correlated "
            "with the score, and a peak that appears could pass for a signal.",
        )
        page.plots(figures)


def _add_settings(page: Page, analysis: Analysis, models: FoldModels, record: Record) -> None:
    settings = record.planned_settings
    assert isinstance(settings, EventSettings)
    events = sum(process.events for process in analysis.trained)
    page.section(
        "Settings",
        f"Each of the {len(models.models)} fold models has {models.models[0].count_params():,} "
        "weights. The physics weight is weight * xsec * lumi / sum of weights.",
    )
    written = settings.as_dict() | {"training": resolved_training(settings, events).as_dict()}
    for name in ("model", "training", "data", "analysis"):
        if name in written:
            page.listing(
                name, yaml.safe_dump(written[name], sort_keys=False, allow_unicode=True, width=200)
            )
