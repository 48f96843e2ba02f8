"""What the figure of a histogram shows: which processes, which events, and under which labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import Axis, Region, value_text
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram, Prediction
from tfpipe.events.plots.layers import Layer, Stack
from tfpipe.events.plots.stack import draw_stack
from tfpipe.events.reading.parameters import Point, at_point, scored_points
from tfpipe.events.report.plots import Look, looks
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.hypotheses import backgrounds_of, signals_of
from tfpipe.events.settings.plots import VariableSettings
from tfpipe.events.settings.processes import EventClass, event_classes
from tfpipe.reporting.plots import drawable, literal

# With more entries than this in the legend, each class is drawn as one.
_MOST_ENTRIES = 8
# A bin with less than this share of its events left looks like a dip.
_DIP = 0.8


class _LegendGroup(NamedTuple):
    """The processes that are drawn as one."""

    look: Look
    members: list[ProcessSettings]


class Stacks:
    """Draws the histograms of one table. A `figure` must be made within the `experiment_style`."""

    def __init__(self, plan: Plan, table: Table) -> None:
        self._plan = plan
        self._data = plan.settings.data
        self._signals = [process.name for process in signals_of(plan.settings)]
        self._backgrounds = [process.name for process in backgrounds_of(plan.settings)]
        totals = [table.histograms(region, "yield")[0] for region in table.layout.regions]

        def size(group: _LegendGroup) -> float:
            names = [process.name for process in group.members]
            return sum(each.prediction.total(names).values[0] for each in totals)

        # On a log axis, the small ones show only at the bottom. All regions have one order.
        self._groups = sorted(self._legend_groups(), key=size)

    def _legend_groups(self) -> list[_LegendGroup]:
        """Group the processes by their label, or by their class if the labels are too many."""
        predicted = self._data.with_role("train", "evaluate", "data_driven")
        by_label: dict[str, list[ProcessSettings]] = {}
        for process in predicted:
            by_label.setdefault(process.label or process.name, []).append(process)
        groups = list(by_label.values())
        entries = []
        for label, group in by_label.items():
            color = next((process.color for process in group if process.color), None)
            entries.append(EventClass("", label, color, ""))
        if len(entries) > _MOST_ENTRIES:
            classes = event_classes(self._data, every_role=True)
            members = {
                each: [process for process in predicted if process.class_name == each.name]
                for each in classes
            }
            entries = [each for each in classes if members[each]]
            groups = [members[each] for each in entries]
        return [_LegendGroup(*pair) for pair in zip(looks(entries), groups, strict=True)]

    def figure(self, histogram: Histogram) -> Figure:
        return draw_stack(self.stack(histogram), self._plan.plots)

    def stack(self, histogram: Histogram) -> Stack:
        hypothesis = self._plan.hypothesis(histogram.axis.signal)
        signals = hypothesis.signals if hypothesis else self._signals
        return self.stack_with(histogram, signals, self._plan.plots.signal == "stacked")

    def stack_with(self, histogram: Histogram, signals: Sequence[str], are_stacked: bool) -> Stack:
        """What the figure of a histogram shows, with these signals stacked or overlaid."""
        axis = histogram.axis
        stacked_signals = signals if are_stacked else []
        stacked = [*self._backgrounds, *stacked_signals]
        hidden = bins_without_data(histogram)
        # Beside bins that have lost many events, a whole one would look like a peak.
        is_thinned = axis.use == "plot" and (_dips(histogram) & ~hidden).any()
        whole = np.zeros_like(hidden) if is_thinned else hidden

        def values(names: Sequence[str]) -> Array:
            """Where data are shown, the prediction is that for the same events."""
            of_all = histogram.prediction.total(names).values
            of_visible = histogram.visible.total(names).values
            return np.where(whole, of_all, of_visible)

        filled = [Layer(look, values(names)) for look, names in self._layers(self._backgrounds)]
        filled += [Layer(look, values(names)) for look, names in self._layers(stacked_signals)]
        band_of_all = histogram.prediction.band(stacked)
        band_of_visible = histogram.visible.band(stacked)
        below, above = np.where(whole, band_of_all, band_of_visible)
        settings = self._variable_settings(axis)
        return Stack(
            edges=np.arange(float(len(axis.edges))) if axis.is_adaptive else histogram.edges,
            filled=[layer for layer in filled if layer.values.any()] or filled[:1],
            lines=[] if stacked_signals else self._lines(histogram.prediction, signals),
            band=(below, above),
            band_label="Stat. + syst." if _has_systematics(histogram, stacked) else "Stat. unc.",
            data=None if histogram.data is None else np.where(hidden, np.nan, histogram.data),
            label=drawable(settings.label) if settings.label else self._default_label(axis),
            unit=settings.unit and drawable(settings.unit),
            ratio_label="Data / bkg." if signals and not stacked_signals else "Data / pred.",
            ticks=_edge_labels(axis.edges) if axis.is_adaptive else None,
            notes=self._notes(histogram, hidden),
            lumi=self._lumi(histogram.prediction),
            log=self._wants_log(axis, settings),
        )

    def _notes(self, histogram: Histogram, hidden: Array) -> list[str]:
        notes = self.region_notes(histogram.region)
        if (histogram.is_partly_hidden & ~hidden).any():
            notes.append("Without blinded events")
        if not histogram.prediction.total(list(histogram.prediction)).variances.any():
            notes.append("No predicted event has a value")
        return notes

    def _wants_log(self, axis: Axis, settings: VariableSettings) -> bool | None:
        """Whether the counts get a log axis, or `None` to let their values decide."""
        if settings.log is not None:
            return settings.log
        if self._plan.plots.log is not None:
            return self._plan.plots.log
        return True if axis.is_score else None

    def _layers(self, names: Sequence[str]) -> list[tuple[Look, list[str]]]:
        """The look and the members of each group that has some of these processes."""
        found = []
        for look, members in self._groups:
            drawn = [process for process in members if process.name in names]
            if len(drawn) == 1 and len(members) > 1:
                look = look._replace(label=drawable(drawn[0].label or drawn[0].name))
            if drawn:
                found.append((look, [process.name for process in drawn]))
        return found

    def _lines(self, prediction: Prediction, signals: Sequence[str]) -> list[Layer]:
        """The overlaid signals. Each is drawn whole, also where the data are hidden."""
        scale = self._plan.plots.signal_scale
        suffix = "" if scale == 1 else f" \N{MULTIPLICATION SIGN} {scale:g}"
        return [
            Layer(look._replace(label=look.label + suffix), scale * prediction.total(names).values)
            for look, names in self._layers(signals)
        ]

    def region_notes(self, region: Region) -> list[str]:
        """The lines that say which region it is. An analysis without regions has none."""
        if not self._plan.analysis.regions:
            return []
        settings = self._plan.region_settings[region.origin]
        label = settings.label or region.origin
        notes = [drawable(label)]
        if region.value is not None and settings.split:
            value = literal(value_text(region.value))
            notes = [drawable(label.replace("{value}", value))]
            if "{value}" not in label:
                notes.append(f"{literal(settings.split)} = {value}")
        points = (point for point in scored_points(self._data) if point.name == region.point)
        return [*notes, *map(_point_text, points)]

    def _variable_settings(self, axis: Axis) -> VariableSettings:
        listed = {each.name: each.binned for each in self._plan.variables}
        found = listed.get(axis.variable)
        return found if isinstance(found, VariableSettings) else VariableSettings()

    def _default_label(self, axis: Axis) -> str:
        for output in self._plan.outputs.of_model:
            for point in (None, *scored_points(self._data)):
                if axis.variable == at_point(output.name, point):
                    place = f", {_point_text(point)}" if point else ""
                    return f"{drawable(output.label)}{place}"
        return literal(axis.variable)

    def _lumi(self, prediction: Prediction) -> float | None:
        """The luminosity for the label, in 1/fb.

        Where all processes of a histogram have their own, each value counts once.
        """
        if self._plan.plots.lumi:
            return self._plan.plots.lumi
        simulated = self._data.with_role("train", "evaluate")
        own = {each.lumi for each in simulated if prediction[each.name].nominal.variances.any()}
        if own and None not in own:
            return sum(filter(None, own)) / 1000
        return self._data.lumi / 1000 if self._data.lumi != 1 else None


def bins_without_data(histogram: Histogram) -> Array:
    """Mark the hidden bins, and a partly hidden one at either end of those.

    That is where a blind window ends within a bin, whose visible half would look like a dip.
    """
    hidden = histogram.is_hidden
    if histogram.data is None:
        return np.ones(len(hidden), bool)
    padded = np.pad(hidden, 1)
    has_dip = _dips(histogram)
    is_beside_hidden = padded[:-2] | padded[2:]
    widened = hidden | (has_dip & is_beside_hidden)
    return hidden if (has_dip & ~widened).any() else widened


def _dips(histogram: Histogram) -> Array:
    """Mark the bins that have lost so many events to the blinding that they look like a dip."""
    names = list(histogram.prediction)
    everything = histogram.prediction.total(names).variances
    return histogram.visible.total(names).variances < _DIP * everything


def _has_systematics(histogram: Histogram, names: Sequence[str]) -> bool:
    templates = (histogram.prediction[name] for name in names)
    return any(template.norms or template.shapes for template in templates)


def _point_text(point: Point) -> str:
    return ", ".join(f"{literal(name)} = {value:g}" for name, value in point.as_dict().items())


def _edge_labels(edges: Sequence[float]) -> list[str]:
    """Write the edges with as few digits as tell them apart, from 3 to 9."""
    for digits in range(3, 10):
        rounded = [f"{edge:.{digits}g}" for edge in edges]
        if len(set(rounded)) == len(edges):
            break
    # Formatting again writes 1.23e+03 as 1230.
    return [f"{float(text):.9g}" for text in rounded]
