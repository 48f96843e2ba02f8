"""Choosing the layout from the nominal events: the regions, their bins, and what is hidden."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfpipe.events.histograms import binning, blinding
from tfpipe.events.histograms.layout import YIELD, Axis, HiddenBins, Layout, Region
from tfpipe.events.histograms.nominal import NominalEvents
from tfpipe.events.histograms.overlaps import Overlaps
from tfpipe.events.histograms.plan import Plan, Variable
from tfpipe.events.histograms.regions import find_regions, refuse_other_values
from tfpipe.events.histograms.sampling import Samples, Wanted
from tfpipe.events.histograms.viewed import input_column
from tfpipe.events.settings.hypotheses import Hypothesis, backgrounds_of
from tfpipe.events.settings.plots import MAX_VARIABLES, Binned, VariableSettings

# The events of a process in a region that bins are chosen by.
_MOST_SIGNAL_EVENTS = 4_000_000
_MOST_EVENTS = 20_000
_LEAST_EVENTS = 300
_SAMPLED_VALUES = 2**23
_DEFAULT_BINS = 10


class _Own(NamedTuple):
    """A region's own variable, as it is binned for one signal or for none."""

    region: Region
    variable: Variable
    hypothesis: Hypothesis | None

    @property
    def signals(self) -> list[str]:
        return self.hypothesis.signals if self.hypothesis else []


class _Candidate(NamedTuple):
    """The bins of an own variable before merging, and who must have enough events in each."""

    axis: Axis
    process_groups: list[list[str]]


class Chooser:
    """Chooses the layout when it is made.

    Attributes:
        layout: the result.
        warnings: what there is to say of it.
    """

    def __init__(self, plan: Plan, events: NominalEvents) -> None:
        self._plan = plan
        self._events = events
        self._backgrounds = backgrounds_of(plan.settings)
        self._is_automatic = plan.analysis.blind is True and bool(plan.hypotheses)
        cautious = self._cautious_layout()
        parts = find_regions(plan, events.blocks(cautious))
        self._regions = [region for _, region in parts]
        self._own = [
            _Own(region, variable, plan.hypothesis(signal))
            for planned, region in parts
            for signal, variable in planned.own.items()
        ]
        plotted = self._plot_axes(cautious)
        axes = [*self._fit_axes(cautious), *plotted]
        self.layout = replace(cautious, regions=self._regions, axes=axes, hidden_bins=[])
        if self._is_automatic:
            self._hide_bins(cautious)
            if plan.settings.data.with_role("data_driven"):  # which may now use more events
                self.layout = replace(self.layout, axes=[*self._fit_axes(self.layout), *plotted])
        self.warnings = self._check_events()

    def _cautious_layout(self) -> Layout:
        """A layout that hides every event that may turn out to be hidden.

        Those events must decide nothing.
        """
        plan = self._plan
        regions = [
            Region(str(index), "", "", False, None, region.selection.column)
            for index, region in enumerate(plan.regions)
        ]
        whole = [HiddenBins(_yield_axis(region), [0]) for region in regions]
        return Layout(
            regions,
            axes=[],
            blind_columns=[quantity.column for quantity in plan.blind],
            hidden_bins=whole if self._is_automatic else [],
            hides_all=plan.analysis.blind is True and not plan.hypotheses,
        )

    def _hide_bins(self, cautious: Layout) -> None:
        """Add the bins that `blind: true` hides to the layout."""
        plan = self._plan
        sums_of = partial(self._events.sums, counting=cautious)
        # Before a training, the rest of a fit says nothing of where its sensitivity lies.
        if (plan.has_scores and plan.outputs.scores) or not plan.regions_fitting_the_score:
            sums = sums_of(self.layout)
            self.layout = blinding.with_hidden_fit_bins(self.layout, plan.hypotheses, sums)
        if plan.settings.data.with_role("data"):
            self.layout = blinding.with_hidden_plot_bins(self.layout, plan.hypotheses, sums_of)

    def _check_events(self) -> list[str]:
        """Raise if regions overlap or lose events to a split. Returns warnings."""
        overlaps = Overlaps(self._plan)
        if self._plan.analysis.regions:
            for predicted in self._events.blocks(self.layout, with_data=True):
                overlaps.add(predicted.block, predicted.counts)
                refuse_other_values(self._plan, self._regions, predicted)
        overlaps.refuse()
        return overlaps.warnings()

    def _plotted_variables(self) -> list[Variable]:
        plan = self._plan
        parameters = plan.settings.data.parameters
        listed = {variable.name for variable in plan.variables}
        inputs = [
            Variable(each.name, input_column(each.name), VariableSettings())
            for each in self._events.inputs.inputs
            if each.role != "mask" and each.name not in (*parameters, *listed)
        ]
        variables = list(plan.variables)
        if plan.plots.inputs:
            variables += inputs[:MAX_VARIABLES]
        return variables

    def _most_events(self, columns: int) -> int:
        """How many events to sample of each process in each region, with so many columns."""
        samples = len(self._regions) * len(self._plan.settings.data.every_process())
        affordable = _SAMPLED_VALUES // (samples * max(1, columns))
        return min(max(affordable, _LEAST_EVENTS), _MOST_EVENTS)

    def _plot_axes(self, counting: Layout) -> list[Axis]:
        """The axes of each region's yield and of its plotted variables."""
        variables = self._plotted_variables()
        columns = [each.column for each in variables if _stated_edges(each.binned) is None]
        hypotheses = self._plan.hypotheses
        signals = list(dict.fromkeys(name for each in hypotheses for name in each.signals))
        # A difference of data and simulation has the range of neither.
        simulated = [each.name for each in self._backgrounds if each.role != "data_driven"]
        backgrounds = simulated or [each.name for each in self._backgrounds]
        wanted = Wanted(columns, self._most_events(len(columns)))
        by_process = dict.fromkeys([*signals, *backgrounds], wanted)
        samples = Samples(self._events.blocks(counting), dict.fromkeys(self._regions, by_process))
        # Each signal is a sample by itself, and the backgrounds are one together.
        groups = [[name] for name in signals] + [backgrounds]
        has_data = bool(self._plan.settings.data.with_role("data"))
        axes = []
        for region in self._regions:
            axes.append(_yield_axis(region))
            for variable in variables:
                binned = variable.binned
                assert isinstance(binned, VariableSettings)
                edges = _stated_edges(binned)
                if edges is None:
                    found = [samples.of(region, group, variable.column) for group in groups]
                    count = binned.bins if isinstance(binned.bins, int) else None
                    chosen = binning.plot_edges(found, count, binned.range, has_data=has_data)
                    edges = chosen.tolist()
                axis = Axis(region.name, variable.name, "plot", "", variable.column, edges)
                axes.append(axis._replace(overflow=binned.overflow, is_score=variable.is_score))
        return axes

    def _fit_axes(self, counting: Layout) -> list[Axis]:
        """The axes of the regions' own variables.

        Unless the config states them, bins of equal signal yield are merged until each has enough
        effective events. The signal must have those too: edges that follow a few of its events
        would gain from chance. A named region with too little signal goes by its background alone.
        """
        adaptive = [own for own in self._own if self._fit_edges(own.variable) is None]
        candidates = list(self._candidates(adaptive, counting))
        unmerged = [candidate.axis for candidate in candidates]
        layout = Layout(self._regions, unmerged, blind_columns=[], hidden_bins=[])
        sums = self._events.sums(layout, counting) if candidates else {}
        chosen = {}
        for index, (axis, groups) in enumerate(candidates):
            cells = layout.cells(index)
            nothing = np.zeros((2, 1))
            totals = [sum((sums[name][:, cells] for name in names), nothing) for names in groups]
            least = self._plan.analysis.min_effective_events
            chosen[axis.key] = binning.merged_edges(np.array(axis.edges), totals, least).tolist()
        axes = [_fit_axis(own, self._fit_edges(own.variable) or []) for own in self._own]
        return [
            axis._replace(edges=chosen[axis.key], is_adaptive=True) if axis.key in chosen else axis
            for axis in axes
        ]

    def _bin_count(self, binned: Binned) -> int:
        counts = (binned.bins, self._plan.analysis.bins, _DEFAULT_BINS)
        return next(count for count in counts if isinstance(count, int))

    def _fit_edges(self, variable: Variable) -> list[float] | None:
        """The edges of an own variable, if the config states them or their range."""
        binned = variable.binned
        if binned.range:
            binned = Binned(bins=self._bin_count(binned), range=binned.range)
        return _stated_edges(binned)

    def _own_samples(self, adaptive: Sequence[_Own], counting: Layout) -> Samples:
        """Sample these variables in their regions, for their signals and the backgrounds."""
        backgrounds = [process.name for process in self._backgrounds]
        wanted: dict[Region, dict[str, Wanted]] = {}
        for own in adaptive:
            for name in (*own.signals, *backgrounds):
                most = _MOST_SIGNAL_EVENTS if name in own.signals else _MOST_EVENTS
                by_process = wanted.setdefault(own.region, {})
                columns = by_process.setdefault(name, Wanted([], most)).columns
                if own.variable.column not in columns:
                    columns.append(own.variable.column)
        return Samples(self._events.blocks(counting), wanted)

    def _candidates(self, adaptive: Sequence[_Own], counting: Layout) -> Iterator[_Candidate]:
        """Bins of equal yield for each variable: of its signal, or else of the background."""
        backgrounds = [process.name for process in self._backgrounds]
        samples = self._own_samples(adaptive, counting)
        for own in adaptive:
            signal = samples.of(own.region, own.signals, own.variable.column)
            background = samples.of(own.region, backgrounds, own.variable.column)
            span = binning.full_range(np.concatenate([signal.values, background.values]))
            has_signal = signal.effective_events > 0
            if self._plan.analysis.regions:
                has_signal &= signal.effective_events >= self._plan.analysis.min_effective_events
            leading = signal if has_signal else background
            known = leading.where(~np.isnan(leading.values))
            low, high = (0.0, 1.0) if own.variable.is_score else span
            edges = binning.quantile_edges(known, self._bin_count(own.variable.binned), low, high)
            groups = [own.signals, backgrounds] if has_signal else [backgrounds]
            yield _Candidate(_fit_axis(own, edges.tolist()), groups)


def _stated_edges(binned: Binned) -> list[float] | None:
    if isinstance(binned.bins, list):
        return binned.bins
    if binned.bins and binned.range:
        low, high = binned.range
        # Without the noise of the steps, so that an event at 0.3 is in the bin that starts there.
        return [float(f"{edge:.15g}") for edge in np.linspace(low, high, binned.bins + 1)]
    return None


def _yield_axis(region: Region) -> Axis:
    return Axis(region.name, YIELD, "yield", "", None, [0.0, 1.0])


def _fit_axis(own: _Own, edges: list[float]) -> Axis:
    variable = own.variable
    signal = own.hypothesis.name if own.hypothesis else ""
    axis = Axis(own.region.name, variable.name, "own", signal, variable.column, edges)
    return axis._replace(is_score=variable.is_score)
