"""What a page says and shows of the fits: `Fit/index.html`, and the report's part."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from tfpipe.base.errors import listing
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.plots import fit as plots
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.post_fit import post_fit_stack
from tfpipe.events.plots.stack import draw_stack
from tfpipe.events.plots.style import experiment_style
from tfpipe.events.statistics import stored, summaries
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.workspace import STRENGTH
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import plot_style

FILE = "index.html"

_MOST_REPORTED_STACKS = 12


class _FitSection:
    """One fit of one signal. With several signals, the names of its plots start with that one's."""

    def __init__(self, results: Json, signal: str, is_background_only: bool) -> None:
        self._signal = signal
        self.result = results[signal]
        self.fit = self.result["background_only"] if is_background_only else self.result
        self.is_background_only = is_background_only
        self._prefix = f"{signal}__" if len(results) > 1 else ""
        if is_background_only:
            self._prefix += "background_only__"

    def open(self, page: Page) -> None:
        """Start the section, and say what was fitted."""
        fit = self.fit
        regions = listing(fit["regions"])
        if self.is_background_only:
            page.section(
                f"Background-only fit, binned for {self._signal}",
                f"Of the data in the fitted regions that have nothing hidden: {regions}. The other "
                "regions show what follows for them.",
            )
            return
        value, errors = summaries.strength_texts(fit)
        below, above = errors["total"]
        is_asimov = fit["data"] == "asimov"
        data = "the data"
        if is_asimov:
            data = f"Asimov data with {STRENGTH} = 1, since the analysis is blind"
        text = f"Of {data}, in {regions}. The interval is that of the profile."
        if is_asimov and not fit["background_only"]:
            text += " No fitted region has data and nothing hidden, so no data are fitted."
        page.section(f"Fit of {self._signal}", text)
        page.finding(
            f"In {'Asimov data' if is_asimov else 'the data'}, the strength of {self._signal} is "
            f"{value} -{below} +{above}."
        )

    def diagnostics(self) -> dict[str, Callable[[], Figure]]:
        """What draws each plot in which this fit has something to show, by the plot's name."""
        fit = self.fit
        goodness = fit["goodness_of_fit"] or {}
        possible = {
            "scan": (plots.scan_plot, "scan" in fit),
            "ranking": (plots.ranking_plot, fit.get("ranking")),
            "pulls": (plots.pull_plot, fit["pulls"]),
            "correlations": (plots.correlation_plot, len(fit["correlations"]["names"]) > 1),
            "goodness_of_fit": (plots.goodness_plot, goodness.get("p_value") is not None),
            "yields": (plots.yield_plot, True),
        }
        return {
            self._prefix + name: partial(draw, fit)
            for name, (draw, is_wanted) in possible.items()
            if is_wanted
        }

    def stack_name(self, region: str) -> str:
        return f"{self._prefix}post_fit__{region}"

    def add_tables(self, page: Page) -> None:
        signals = [] if self.is_background_only else self.result["signals"]
        for table in (
            summaries.parameter_table(self.fit),
            summaries.fitted_yield_table(self.fit, [*signals, *self.result["backgrounds"]]),
            summaries.parameter_table(self.fit, of_bins=True),
        ):
            if table:
                page.table(table, folded=len(table.rows) > 12)


def _sections(results: Json, signal: str) -> list[_FitSection]:
    sections = [_FitSection(results, signal, is_background_only=False)]
    if results[signal].get("background_only"):
        sections.append(_FitSection(results, signal, is_background_only=True))
    return sections


def write_fit_page(
    plan: Plan,
    table: Table,
    shown: Mapping[str, Sequence[Channel]],
    results: Json,
    title: str,
    folder: Path,
) -> None:
    """Write the page with a section for each fit of each signal."""
    page = Page(title, folder, FILE, embeds=False)
    page.section("Overview", "A region in brackets is not fitted. Click a plot for its PDF.")
    for line in summaries.all_warnings(results):
        page.warning(line)
    page.table(summaries.strength_table(results))
    stacks = Stacks(plan, table)

    def stack(fit: Json, channel: Channel) -> Figure:
        signals = channel.hypothesis.signals
        content = post_fit_stack(stacks, channel.histogram, signals, fit, channel.name)
        return draw_stack(content, plan.plots)

    for signal in results:
        for section in _sections(results, signal):
            section.open(page)
            with plot_style():
                page.draw(section.diagnostics())
            drawers = {
                section.stack_name(channel.name): partial(stack, section.fit, channel)
                for channel in shown[signal]
            }
            with experiment_style(plan.plots):
                page.draw(drawers)
            section.add_tables(page)
    page.write()


def add_fit(page: Page, folder: Path, known_warnings: Sequence[str]) -> None:
    """Add the fits of the first signal and the strength of each, from the `folder` of `Fit`."""
    results = stored.read_results(folder / stored.FIT)
    for section in _sections(results, next(iter(results))):
        section.open(page)
        if not section.is_background_only:
            for line in summaries.all_warnings(results):
                if line not in known_warnings:
                    page.warning(line)
            page.table(summaries.strength_table(results))
        page.plots_of(folder, section.diagnostics())
        regions = list(section.fit["yields"])[:_MOST_REPORTED_STACKS]
        page.plots_of(folder, map(section.stack_name, regions))
        section.add_tables(page)
