"""What the report says, section by section."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report import inputs, plots
from tfpipe.events.report.physics import Physics
from tfpipe.events.report.sample import draw_sample
from tfpipe.events.report.subject import Sections, Subject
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


def write_report(analysis: Analysis, models: FoldModels, record: Record, folder: Path) -> None:
    """Write `report.html`, and each of its plots into `plots/`."""
    settings = analysis.settings
    events = HeldOut(analysis, record.folder / "EvaluateModel")
    plan = Plan(settings, has_scores=True)
    subject = Subject(analysis, plan, models, events, draw_sample(analysis, events))
    origin = "synthetic events" if settings.synthetic else record.config.name
    page = Page(f"{analysis.objective.title} {record.name} ({origin})", folder)
    with plot_style(), page.drawing_meanwhile():
        physics = Physics(page, plan, Table(record.folder / "Histograms"))
        if plan.has_fit:
            results = stored.read_results(record.folder / "Sensitivity" / stored.SENSITIVITY)
            physics.add_sensitivity(results)
            add_fit(page, record.folder / "Fit", summaries.all_warnings(results))
        sections: Sections = analysis.objective.module("report").SECTIONS(page, subject)
        sections.add_performance()
        physics.add_yields(analysis)
        sections.add_overtraining()
        page.plots([("learning_curves", fold_curves(record.fold_folders))], large=True)
        _add_inputs(sections, physics)
        sections.add_dependences()
        _add_settings(page, analysis, models, record)
    page.write()


def _add_inputs(sections: Sections, physics: Physics) -> None:
    """Add the sections on the importance of the inputs, and on their distributions."""
    page = sections.page
    analysis, _, models, _, sample = sections.subject
    importances = inputs.importances(analysis, sample, models, sections.quality)
    ranked = importances.ranked()
    columns = inputs.leading_columns(importances, analysis.layout)
    page.section(
        "Importance",
        "An input's importance is how much worse the held-out outputs get when it is "
        f"shuffled between events; here for {len(ranked):,} inputs or collections, on a sample of "
        f"{importances.events:,} events. Correlated inputs share the credit. The correlations are "
        f"those of the leading inputs, on {len(sample.fold):,} events.",
    )
    page.finding(f"The most important inputs are {', '.join(ranked[:3])}.")
    weights = sections.weights(sample)
    present = analysis.layout.present(sample.features)
    leading = sorted(columns[:_MOST_CORRELATED])
    figures = [("importance", plots.importance(importances.drops, sections.importance))]
    if len(leading) > 1:
        figures += _correlation_plots(sections.subject, leading, present, weights)
    page.plots(figures, large=True)
    _add_distributions(sections, physics, columns[:_MOST_INPUT_PLOTS], present, weights)


def _correlation_plots(
    subject: Subject, columns: list[int], present: Array, weights: Array
) -> Iterator[tuple[str, Figure]]:
    """The correlations of some columns in the first class, and in any others together."""
    sample = subject.sample
    classes = plots.looks(subject.analysis.classes)
    names = [subject.analysis.layout.inputs[column].name for column in columns]

    def drawn(title: str, rows: Array) -> Figure:
        values = sample.features[rows][:, columns]
        matrix = inputs.correlations(values, present[rows][:, columns], weights[rows])
        return plots.correlation_matrix(matrix, names, title)

    yield "correlations_first", drawn(classes[0].label, sample.truth == 0)
    if len(classes) > 1:
        title = classes[1].label if len(classes) == 2 else "The other classes"
        yield "correlations_others", drawn(title, sample.truth > 0)


def _add_distributions(
    sections: Sections, physics: Physics, drawn: list[int], present: Array, weights: Array
) -> None:
    """Add the section that shows the columns `drawn`, as stacks and as the shape of each class."""
    page = sections.page
    sample = sections.subject.sample
    layout = sections.subject.analysis.layout
    classes = plots.looks(sections.subject.analysis.classes)
    count = len(layout.inputs) - len(layout.masks)
    which = f"All {count}" if len(drawn) == count else f"The leading {len(drawn)} of {count:,}"
    place = f" {physics.place}" if physics.place else ""
    page.section(
        "Inputs",
        f"{which} inputs, without padding and missing values: first in physics weights{place}, "
        "then the shape of each class in the sample. The outer bins include the overflow.",
    )
    names = {column: layout.inputs[column].name for column in drawn}
    physics.add_input_stacks(names)

    def distribution(column: int) -> Figure:
        rows = present[:, column]
        values = sample.features[rows, column]
        name = names[column]
        return plots.input_distribution(name, values, weights[rows], sample.truth[rows], classes)

    page.draw(
        {f"input_{column}_{names[column]}": partial(distribution, column) for column in drawn}
    )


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
            text = yaml.safe_dump(written[name], sort_keys=False, allow_unicode=True, width=200)
            page.listing(name, text)
