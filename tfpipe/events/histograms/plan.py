"""What the config asks to have histogrammed: its regions and variables, before any file is read."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from tfpipe.base.errors import ConfigError, listing, suggest
from tfpipe.events.expressions.parsing import parse
from tfpipe.events.histograms.outputs import Outputs, output_column
from tfpipe.events.histograms.viewed import input_column
from tfpipe.events.objectives.base import Output
from tfpipe.events.reading.inputs import slot_inputs
from tfpipe.events.reading.parameters import Point, at_point, scored_points
from tfpipe.events.settings.analysis import AnalysisSettings, RegionSettings
from tfpipe.events.settings.effects import affected, weight_texts
from tfpipe.events.settings.hypotheses import Hypothesis, hypotheses, subtracted_for
from tfpipe.events.settings.plots import Binned, PlotSettings, VariableSettings
from tfpipe.events.settings.whole import EventSettings

# The one region of an analysis that names none.
WHOLE = "signal_region"

_SCORE_BINS = VariableSettings(bins=20, range=[0, 1])


class Quantity(NamedTuple):
    """An expression, whose bare outputs of the model are those at a `point`.

    `selects` names the region, if it is the selection of one.
    """

    text: str
    point: Point | None = None
    selects: str | None = None

    @property
    def column(self) -> str:
        """What its values are called among those of an event."""
        name = f"in {self.selects}" if self.selects else self.text
        return f"{name}__{self.point.name}" if self.point else name


class Variable(NamedTuple):
    """What one histogram bins: a `column` of the events, and the settings of its bins.

    `quantity` is `None` for an input, and for a score that no expression has asked for.
    """

    name: str
    column: str
    binned: Binned
    quantity: Quantity | None = None
    is_score: bool = False


class PlannedRegion(NamedTuple):
    """A region before it is split. One that reads a parametrised network exists for each `point`.

    `own` has its variable by the signal that it is binned for, which is "" if there is none.
    """

    name: str
    settings: RegionSettings
    point: Point | None
    selection: Quantity
    split: Quantity | None
    own: dict[str, Variable]


class Plan:
    """The regions and variables of an analysis.

    Args:
        settings: those of the version.
        has_scores: whether there are trained models. Without, all that defaults to a score is left
            out.
    """

    def __init__(self, settings: EventSettings, has_scores: bool) -> None:
        self.settings = settings
        self.analysis = settings.analysis or AnalysisSettings()
        self.plots = settings.plots or PlotSettings()
        self.outputs = Outputs(settings)
        self.has_scores = has_scores and bool(self.outputs.of_model)
        self.hypotheses = hypotheses(settings)
        self.region_settings = self.analysis.regions or {WHOLE: RegionSettings()}

    @cached_property
    def _written(self) -> list[str]:
        """Every expression of the regions, the plots and the blinding."""
        texts = [*self.plots.variables]
        for region in self.region_settings.values():
            texts += (text for text in (*region.selection, region.variable, region.split) if text)
        if isinstance(self.analysis.blind, str):
            texts.append(self.analysis.blind)
        return texts

    @cached_property
    def names_a_score(self) -> bool:
        return bool(self.outputs.read_by(self._written) or self._outputs_in_weights)

    @cached_property
    def _outputs_in_weights(self) -> set[str]:
        usable = self.outputs.weight_columns.keys()
        if not usable:
            return set()
        return self.outputs.read_by(weight_texts(self.settings)) & usable

    @property
    def regions_fitting_the_score(self) -> list[str]:
        """The fitted regions that name no variable, and so take the score of the signal."""
        if not self.hypotheses:
            return []
        regions = self.region_settings.items()
        return [name for name, region in regions if region.fit and not region.variable]

    def check(self) -> None:
        """Raise for a name in the config that stands for nothing."""
        self.outputs.check_nodes(self._written)
        if self._outputs_in_weights and self.settings.training.folds == 1:
            raise ConfigError(
                f"The histograms are to be weighted by {listing(self._outputs_in_weights)}, which "
                "a single model gives for its test events alone. Use two folds or more."
            )
        for estimate in self.settings.data.with_role("data_driven"):
            subtracted_for(self.settings, estimate)
            unknown = sorted(set(estimate.regions or ()) - self.region_settings.keys())
            if unknown:
                raise ConfigError(
                    f"regions of {estimate.name!r}: analysis.regions has no {unknown[0]!r}. "
                    f"{suggest(unknown[0], self.region_settings)}"
                )
        for name, systematic in self.analysis.systematics.items():
            affected(self.settings, name, systematic)
            for region in systematic.regions or ():
                self._check_region(f"analysis.systematics.{name}.regions", region)
        classes = self.outputs.scores
        unscored = [each for each in self.hypotheses if each.class_name not in classes]
        if classes and unscored and self.regions_fitting_the_score:
            raise ConfigError(
                f"analysis.signal: the model has no score for {unscored[0].signals[0]!r}. Give "
                f"that process the class whose score is to be used: {listing(sorted(classes))}."
            )

    def _check_region(self, setting: str, name: str) -> None:
        """Raise for an unknown region. The parts of a split are known only later, and so pass."""
        regions = self.region_settings
        starts = tuple(f"{each}_" for each in regions if regions[each].split)
        if name not in regions and not name.startswith(starts):
            raise ConfigError(f"{setting}: no region is named {name!r}. {suggest(name, regions)}")

    @cached_property
    def _tested_points(self) -> list[Point | None]:
        if not self.settings.data.parameters:
            return [None]
        points = [hypothesis.point for hypothesis in self.hypotheses]
        return list(dict.fromkeys(points or scored_points(self.settings.data)))

    def _points_for(self, texts: Sequence[str]) -> list[Point | None]:
        """The tested points if these expressions read a bare output, and else only `None`."""
        is_bare = self.outputs.read_by(texts) & set(self.outputs.bare)
        return self._tested_points if is_bare else [None]

    @cached_property
    def points(self) -> list[Point | None]:
        """The points at which the model is run."""
        if not self.has_scores:
            return []
        named = sorted(self.outputs.points_read_by(self._written))
        return list(dict.fromkeys([*self._tested_points, *named]))

    @cached_property
    def regions(self) -> list[PlannedRegion]:
        found = []
        for name, region in self.region_settings.items():
            selection = " and ".join(f"({text})" for text in region.selection) or "true"
            for point in self._points_for([selection, region.split or "true"]):
                split = Quantity(region.split, point) if region.split else None
                own = dict(self._own_variables(region, point))
                inside = Quantity(selection, point, selects=name)
                found.append(PlannedRegion(name, region, point, inside, split, own))
        return found

    def _own_variables(
        self, region: RegionSettings, point: Point | None
    ) -> Iterator[tuple[str, Variable]]:
        """A region's own variable for each signal, with the name of that signal."""
        common = self.analysis.bins
        if region.variable and not self.hypotheses:
            yield "", self._variable(region.variable, point or self._tested_points[0], region)
        for hypothesis in self.hypotheses:
            if point not in (None, hypothesis.point):
                continue
            if region.variable:
                yield hypothesis.name, self._variable(region.variable, hypothesis.point, region)
            elif self.has_scores and hypothesis.class_name in self.outputs.scores:
                is_open = region.bins is None and region.range is None
                binned = Binned(bins=common) if is_open else region
                score = self.outputs.scores[hypothesis.class_name]
                yield hypothesis.name, _of_output(score, hypothesis.point, binned)

    def _variable(self, text: str, point: Point | None, binned: Binned) -> Variable:
        if isinstance(binned, VariableSettings) and text in self._slots:
            return Variable(text, input_column(text), binned)
        depends_on_point = self._points_for([text]) != [None]
        quantity = Quantity(text, point if depends_on_point else None)
        is_score = text in self.outputs.read_by([text]) and self.outputs.is_score(text)
        if is_score and isinstance(binned, VariableSettings) and not (binned.bins or binned.range):
            binned = binned.model_copy(update={"bins": 20, "range": [0, 1]})
        # A quoted name then takes the place of the input that it names.
        name = quantity.column.strip("`") if parse(text).is_name else quantity.column
        return Variable(name, quantity.column, binned, quantity, is_score)

    @cached_property
    def _slots(self) -> set[str]:
        """The names of the inputs among the objects. They need not be expressions."""
        objects = self.settings.data.objects.items()
        return {each.name for name, slots in objects for each in slot_inputs(name, slots)}

    @cached_property
    def variables(self) -> list[Variable]:
        """What is plotted in every region, beside the inputs."""
        listed = [
            self._variable(text, point, binned)
            for text, binned in self.plots.variables.items()
            for point in self._points_for([text])
        ]
        scores = [
            _of_output(output, point, _SCORE_BINS if output.class_name else VariableSettings())
            for output in self.plotted_outputs
            for point in self._tested_points
        ]
        names = {variable.name for variable in listed}
        return listed + [score for score in scores if score.name not in names]

    @property
    def plotted_outputs(self) -> list[Output]:
        signals = {hypothesis.class_name for hypothesis in self.hypotheses}
        return self.settings.objective().plotted(signals) if self.has_scores else []

    @cached_property
    def blind(self) -> list[Quantity]:
        """The quantities that hide an event if any of them holds."""
        text = self.analysis.blind
        if not isinstance(text, str):
            return []
        return [Quantity(text, point) for point in self._points_for([text])]

    @cached_property
    def quantities(self) -> dict[Quantity, str]:
        """All that is computed for each event, with the setting that asks for it."""
        found = {each.quantity: "plots.variables" for each in self.variables if each.quantity}
        for region in self.regions:
            own = (variable.quantity for variable in region.own.values())
            asked = filter(None, [region.selection, region.split, *own])
            found |= dict.fromkeys(asked, f"analysis.regions.{region.name}")
        return found | dict.fromkeys(self.blind, "analysis.blind")

    @property
    def is_plain(self) -> bool:
        """Whether the inputs, weights and scores of all selected events are all that it needs."""
        return not self.analysis.regions and len(self.quantities) == 1

    @property
    def has_fit(self) -> bool:
        return bool(self.hypotheses) and any(each.fit for each in self.region_settings.values())

    def is_fitted(self, region: PlannedRegion) -> bool:
        return region.settings.fit and bool(self.hypotheses)

    def hypothesis(self, name: str) -> Hypothesis | None:
        return next((each for each in self.hypotheses if each.name == name), None)


def _of_output(output: Output, point: Point | None, binned: Binned) -> Variable:
    name = at_point(output.name, point)
    return Variable(name, output_column(name), binned, is_score=bool(output.class_name))
