"""The report's histograms and yields in physics weights, with only those data that may be seen."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.histograms.binning import Histogram, Weighted, fill, histogram, variances
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.stacks import Stack, stack_plot
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import stored_events
from tfpipe.reporting.plots import drawable, literal


class Physics:
    """`results` are those of `Sensitivity`. Without any, no bin is known to be safe to look at."""

    def __init__(self, analysis: Analysis, events: HeldOut, results: Json) -> None:
        self._analysis, self._events = analysis, events
        self.blind = analysis.settings.analysis is None or analysis.settings.analysis.blind
        self.collisions = [p.name for p in analysis.processes if p.settings.role == "data"]
        self._signals = list({name: 0 for result in results.values() for name in result["signals"]})
        backgrounds = (name for result in results.values() for name in result["backgrounds"])
        trained = [process.name for process in analysis.trained]
        self._backgrounds = list(dict.fromkeys(backgrounds)) or trained
        self._visible = np.full(len(events.fold), bool(results))
        for result in results.values() if self.blind else ():
            self._visible &= (
                events.column(result["score"]) < result["bin_edges"][result["visible_bins"]]
            )
        self.shows_data = bool(self.collisions) and bool(self._visible.any())

    def yields(self) -> Summary:
        rows, events = [], self._events
        for process in self._analysis.processes:
            weights, settings = events.physics[events.of(process.name)], process.settings
            hidden = self.blind and settings.role == "data"
            rows.append(
                {
                    "process": process.name,
                    "label": settings.label or process.name,
                    "role": settings.role,
                    "events": "hidden" if hidden else len(weights),
                    "yield": "hidden"
                    if hidden
                    else with_error(weights.sum(), np.linalg.norm(weights).item()),
                }
            )
        return Summary("Yields after the selection, with their statistical errors", rows)

    def _stack(self, filled: Mapping[str, Histogram], with_data: bool) -> Stack:
        edges = np.asarray(next(iter(filled.values())).axes[0].edges)
        yields = {name: filled[name].values() for name in (*self._signals, *self._backgrounds)}
        error = np.sqrt(np.sum([variances(filled[name]) for name in self._backgrounds], axis=0))
        data = (
            np.sum([filled[name].values() for name in self.collisions], axis=0)
            if with_data
            else None
        )
        return Stack(edges, yields, self._signals, error, data)

    def score_plots(self) -> Iterator[tuple[str, Figure]]:
        events, edges = self._events, np.linspace(0, 1, 21)
        members = {process.name: events.of(process.name) for process in self._analysis.processes}
        classes = self._analysis.classes
        signals = {
            p.settings.class_name for p in self._analysis.processes if p.name in self._signals
        }
        for index, class_ in enumerate(classes):
            # Of two scores, one says it all.
            if len(classes) > 2 or class_.name in (signals or {classes[0].name}):
                filled = {
                    name: histogram(
                        edges, Weighted(events.scores[rows, index], events.physics[rows])
                    )
                    for name, rows in members.items()
                }
                stack = self._stack(filled, self.shows_data and not self.blind)
                label = f"Score for {drawable(class_.label)}"
                yield (
                    f"stacked_score_{index}_{class_.name}",
                    stack_plot(self._analysis, stack, label),
                )

    def input_plots(self, bins: Mapping[int, Array]) -> Iterator[tuple[str, Figure]]:
        """Where data are shown, the simulation is cut to the same scores."""
        analysis, done = self._analysis, 0
        filled = {
            c: {p.name: histogram(edges) for p in analysis.processes} for c, edges in bins.items()
        }
        for events in stored_events(analysis):
            features = events.features[events.fold >= 0]
            rows = slice(done, done := done + len(features))
            shown = analysis.layout.present(features)
            shown &= self._visible[rows, None] | (not self.shows_data)
            for column, by_process in filled.items():
                kept = shown[:, column]
                values = Weighted(features[kept, column], self._events.physics[rows][kept])
                fill(by_process[events.process.name], values)
        for column, by_process in filled.items():
            name, stack = (
                analysis.layout.inputs[column].name,
                self._stack(by_process, self.shows_data),
            )
            label = literal(name) + (", at low scores" if self.shows_data and self.blind else "")
            yield f"stacked_input_{column}_{name}", stack_plot(analysis, stack, label)
