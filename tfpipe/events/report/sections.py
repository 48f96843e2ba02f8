"""What the report says, section by section."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from matplotlib.figure import Figure

from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report import checks, plots
from tfpipe.events.report.performance import add_overtraining, add_performance
from tfpipe.events.report.physics import Physics
from tfpipe.events.report.sample import Sample, draw_sample
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.whole import EventSettings
from tfpipe.events.statistics import stored, summaries
from tfpipe.events.statistics.fit_page import add_fit
from tfpipe.recipes.record import Record
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import fold_curves, plot_style

_MOST_INPUT_PLOTS = 15
_MOST_CORRELATED = 25
_MOST_SPECTATORS = 6


def write_report(analysis: Analysis, models: FoldModels, record: Record, folder: Path) -> None:
    """Write `report.html`, and each of its plots into `plots/`."""
    settings = analysis.settings
    sample = draw_sample(analysis)
    events = HeldOut(analysis, record.folder / "EvaluateModel")
    plan = Plan(settings, has_scores=True)
    origin = "synthetic events" if settings.synthetic else record.config.name
    with plot_style():
        page = Page(f"Classifier {record.name} ({origin})", folder)
        physics = Physics(page, plan, Table(record.folder / "Histograms"))
        if plan.has_fit:
            results = stored.read_results(record.folder / "Sensitivity" / stored.SENSITIVITY)
            physics.add_sensitivity(results)
            add_fit(page, record.folder / "Fit", summaries.all_warnings(results))
        add_performance(page, analysis, events, sample, models)
        physics.add_yields(analysis)
        add_overtraining(page, analysis, events, sample, models)
        page.plots([("learning_curves", fold_curves(record.fold_folders))], large=True)
        _add_inputs(page, analysis, sample, models, physics)
        classes = plan.outputs.classes
        signals = [each.class_name for each in plan.hypotheses if each.class_name in classes]
        _add_sculpting(page, analysis, events, classes.index(signals[0]) if signals else 0)
        _add_settings(page, analysis, models, record)
        page.write()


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
    page.section(
        "Inputs",
        f"{which} inputs, without padding and missing values: first in physics weights"
        f"{f' {physics.place}' if physics.place else ''}, then the shape of each class in the "
        "sample. The outer bins include the overflow.",
    )
    physics.add_input_stacks({column: layout.inputs[column].name for column in drawn})
    page.plots(
        (
            f"input_{column}_{layout.inputs[column].name}",
            plots.input_distribution(
                layout.inputs[column].name,
                sample.features[present[:, column], column],
                weights[present[:, column]],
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
    events = analysis.training_events
    page.section(
        "Settings",
        f"Each of the {len(models.models)} fold models has {models.models[0].count_params():,} "
        "weights. The physics weight is weight * xsec * lumi / sum of weights.",
    )
    written = settings.as_dict() | {"training": resolved_training(settings, events).as_dict()}
    for name in ("model", "training", "data", "analysis", "plots"):
        if name in written:
            page.listing(
                name, yaml.safe_dump(written[name], sort_keys=False, allow_unicode=True, width=200)
            )
