"""`Plot`: a figure for every variable in every region, and one page to browse them."""

import logging
from functools import partial
from pathlib import Path

from tfpipe.events.histograms.layout import Region, value_text
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram
from tfpipe.events.histograms.yields import process_table, yield_table
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.style import experiment_style
from tfpipe.recipes.record import Record
from tfpipe.reporting.page import Page

logger = logging.getLogger(__name__)

FILE = "index.html"


def write_plots(plan: Plan, record: Record, folder: Path) -> None:
    """Write the page, with an overview and a section for each region."""
    table = Table(record.folder / "Histograms")
    page = Page(f"Data and prediction of {record.name}", folder, FILE, embeds=False)
    page.section(
        "Overview",
        "All in signed physics weights, before any fit. The outer bins include what lies beyond "
        "them, and events in which a variable is absent are left out of its plot. An arrow marks a "
        "point beyond the panel. Click a plot for its PDF.",
    )
    page.finding(blinding_text(plan, table))
    for line in table.warnings:
        page.warning(line)
    if table.collisions and table.layout.hides_all:
        logger.warning("warning: %s", blinding_text(plan, table))
    page.table(yield_table(plan, table))
    with experiment_style(plan.plots):
        stacks = Stacks(plan, table)
        for region in table.layout.regions:
            _add_region(page, plan, table, stacks, region)
        page.write()


def _add_region(page: Page, plan: Plan, table: Table, stacks: Stacks, region: Region) -> None:
    page.section(region.name, _describe(plan, region))
    histograms = table.histograms(region, "own", "plot", "yield")
    total = next(each for each in histograms if each.axis.use == "yield")
    if not total.prediction.total(list(total.prediction)).variances.any():
        page.warning("No simulated event is in this region.")
    page.table(process_table(plan, total), folded=True)
    # A region's variable may be binned alike for several signals, and is then drawn once.
    # Going backwards leaves the first histogram of each name.
    backwards = {_name(plan, each): each for each in reversed(histograms) if each is not total}
    page.draw({name: partial(stacks.figure, each) for name, each in reversed(backwards.items())})


def blinding_text(plan: Plan, table: Table) -> str:
    """Tell the reader which data are hidden, and why."""
    blind = plan.analysis.blind
    if not table.collisions:
        return "No process has role: data."
    if not blind:
        return "The analysis is not blind: all data are shown."
    if table.layout.hides_all:
        return (
            "All data are hidden in the regions, since no signal says where they are safe. Set "
            "analysis.signal, or analysis.blind to an expression or to false."
        )
    which = f"with {blind}" if isinstance(blind, str) else "in any bin where a signal would show"
    text = (
        f"The analysis is blind: events {which} are hidden everywhere. Where data are shown, the "
        "stack has lost the same events. An overlaid signal is always whole."
    )
    if blind is True:
        text += " An expression in analysis.blind would let you choose them."
    return text


def _describe(plan: Plan, region: Region) -> str:
    settings = plan.region_settings[region.origin]
    cuts = [*plan.settings.data.selection, *settings.selection]
    if region.value is not None:
        cuts.append(f"{settings.split} == {value_text(region.value)}")
    events = f"Events with {'; '.join(cuts)}." if cuts else "All events."
    return f"{events} It is {'' if region.is_fitted else 'not '}part of the fit."


def _name(plan: Plan, histogram: Histogram) -> str:
    axis = histogram.axis
    parts = [axis.region] if plan.analysis.regions else []
    if axis.use == "own":
        parts.append("fit" if histogram.region.is_fitted else "own")
        if axis.is_adaptive and len(plan.hypotheses) > 1:
            parts.append(axis.signal)
    return "__".join([*parts, axis.variable])
