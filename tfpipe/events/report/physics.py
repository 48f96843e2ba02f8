"""The sections of the report that are in physics weights. They read the table of histograms."""

from collections.abc import Mapping
from functools import partial

from tfpipe.base.json_types import Json
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram
from tfpipe.events.histograms.yields import process_table, yield_table
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.limits import limit_plot
from tfpipe.events.plots.page import blinding_text
from tfpipe.events.plots.style import experiment_style
from tfpipe.events.reading.check import Findings
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import at_point
from tfpipe.events.statistics import summaries
from tfpipe.events.statistics.channels import channels_by_signal
from tfpipe.reporting.page import Page

_MOST_RESULT_PLOTS = 12


class Physics:
    """Adds the sections in physics weights to a page.

    The stacks of scores and inputs are those of the first region. `Plot` has all.

    Attributes:
        place: words for that region, which are empty in an analysis without regions.
    """

    def __init__(self, page: Page, plan: Plan, table: Table) -> None:
        self._page = page
        self._plan = plan
        self._table = table
        self._stacks = Stacks(plan, table)
        self._region = table.layout.regions[0]
        self._plotted = {
            each.axis.variable: each for each in table.histograms(self._region, "plot")
        }
        self.place = f"in the region {self._region.name}" if plan.analysis.regions else ""

    def _add_stacks(self, histograms: Mapping[str, Histogram], large: bool = False) -> None:
        with experiment_style(self._plan.plots):
            draw = self._stacks.figure
            self._page.draw({name: partial(draw, each) for name, each in histograms.items()}, large)

    def add_input_stacks(self, inputs: Mapping[int, str]) -> None:
        """Add the stacks of some inputs, given their names by column."""
        self._add_stacks(
            {
                f"stacked_input_{column}_{name}": self._plotted[name]
                for column, name in inputs.items()
                if name in self._plotted
            }
        )

    def add_yields(self, analysis: Analysis) -> None:
        """Add the section with the yields, the stacks of the scores, and what the check found."""
        page = self._page
        text = f"In signed physics weights. {blinding_text(self._plan, self._table)}"
        if analysis.fold_rule.folds == 1:
            text += " The test events are scaled to the full yield."
        if self.place:
            text += f" The processes and scores are those {self.place}."
        page.section("Yields", text)
        # Even the number of all data would give away that of the hidden ones.
        is_blind = bool(self._plan.analysis.blind)
        shown = [
            process
            for process in analysis.processes
            if not (is_blind and process.settings.role == "data") or process in analysis.trained
        ]
        readings = (reading for process in shown for reading in process.readings)
        findings = Findings(analysis.settings, readings)
        for warning in findings.warnings():
            page.warning(warning)
        if self.place:
            page.table(yield_table(self._plan, self._table))
        (total,) = self._table.histograms(self._region, "yield")
        page.table(process_table(self._plan, total))
        self._add_score_stacks()
        for table in findings.tables():
            page.table(table, folded=True)

    def _add_score_stacks(self) -> None:
        scores = {}
        for index, output in enumerate(self._plan.outputs.of_model):
            for point in self._plan.points:
                column = at_point(output.name, point)
                if column in self._plotted:
                    name = f"stacked_score_{index}_{column.removeprefix('score_')}"
                    scores[name] = self._plotted[column]
        self._add_stacks(dict(list(scores.items())[:_MOST_RESULT_PLOTS]), large=len(scores) == 1)

    def add_sensitivity(self, results: Json) -> None:
        """Add the section with the significances and limits, and the fitted histograms."""
        page = self._page
        toys = self._plan.analysis.toys
        limits = f" The limits are from {toys:,} toys." if toys else ""
        page.section(
            "Sensitivity",
            f"From a binned likelihood, in the asymptotic approximation.{limits} The bands hold "
            "the simulation's statistics and the systematics, before any fit.",
        )
        name, first = next(iter(results.items()))
        text = (
            f"The expected significance of {name} is {first['significance']:.3g} "
            f"({first['significance_stat_only']:.3g} without uncertainties), and the expected 95% "
            f"CL limit on its strength {summaries.number(first['limit']['expected'])}."
        )
        if len(results) > 1:
            text += f" {len(results) - 1} more signals follow below."
        page.finding(text)
        if "observed_limit" in first:
            page.finding(
                f"The observed significance is {first['observed_significance']:.3g}, and the "
                f"observed limit {summaries.number(first['observed_limit'])}."
            )
        for warning in summaries.all_warnings(results):
            page.warning(warning)
        page.table(summaries.sensitivity_table(results))
        if len(results) > 1:
            page.plots([("limits", limit_plot(results))], large=True)
        self._add_fitted_stacks(list(results))
        for table in (summaries.region_table(results), summaries.cost_table(results)):
            if table:
                page.table(table, folded=len(table.rows) > 12)

    def _add_fitted_stacks(self, signals: list[str]) -> None:
        channels = channels_by_signal(self._plan, self._table)
        fitted = []
        for index, signal in enumerate(signals):
            for channel in channels[signal]:
                suffix = f"_{channel.name}" if self.place else ""
                fitted.append((f"sensitivity_{index}_{signal}{suffix}", channel.histogram))
        self._add_stacks(dict(fitted[:_MOST_RESULT_PLOTS]), large=len(fitted) <= 2)
