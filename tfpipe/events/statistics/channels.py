"""The histograms that one signal is fitted in."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, listing
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram, Prediction, Sums, Template
from tfpipe.events.settings.hypotheses import Hypothesis
from tfpipe.events.statistics.common_model import CommonModel, common_model
from tfpipe.events.statistics.samples import Sample, samples_of

logger = logging.getLogger(__name__)


@dataclass
class Channel:
    """One fitted region, for one signal."""

    hypothesis: Hypothesis
    histogram: Histogram

    @property
    def name(self) -> str:
        return self.histogram.region.channel

    @property
    def edges(self) -> list[float]:
        return self.histogram.axis.edges

    @property
    def prediction(self) -> Prediction:
        return self.histogram.prediction

    @property
    def processes(self) -> dict[str, Template]:
        """The templates of the signals, and then of the backgrounds."""
        names = [*self.hypothesis.signals, *self.hypothesis.backgrounds]
        return {name: self.prediction[name] for name in names}

    @property
    def signal(self) -> Sums:
        return self.prediction.total(self.hypothesis.signals)

    @property
    def background(self) -> Sums:
        return self.prediction.total(self.hypothesis.backgrounds)

    @cached_property
    def samples(self) -> list[Sample]:
        return samples_of(self.prediction, self.hypothesis)

    @cached_property
    def model(self) -> CommonModel:
        """The samples as they are fitted, and written for other programs."""
        return common_model(self.samples, self.name)

    def observed(self, is_blind: bool) -> Array:
        """The counts to fit. While the analysis is blind, the expected background stands in."""
        if not is_blind and self.histogram.data is not None:
            return self.histogram.data
        backgrounds = (each.template for each in self.model.samples if not each.is_signal)
        return np.sum([template.nominal.values for template in backgrounds], axis=0)

    def check(self, has_regions: bool) -> None:
        """Raise unless every bin has a positive background, which a likelihood needs."""
        empty = np.flatnonzero(self.background.values <= 0)
        if not empty.size:
            return
        low, high = self.histogram.edges[empty[0] : empty[0] + 2]
        region = self.histogram.region
        setting = f"analysis.regions.{region.origin}" if has_regions else "analysis.bins"
        if self.background.values.sum() <= 0:
            raise DataError(
                f"{setting}: the background in {self.name} is {self.background.values.sum():g}, "
                "but must be positive. Loosen its selection, or leave it out of the fit."
            )
        place = f" in {self.name}" if has_regions else ""
        raise DataError(
            f"{setting}: the background{place} from {low:g} to {high:g} is not positive. Widen "
            "that bin, or give the number of bins."
        )


def channels_by_signal(plan: Plan, table: Table) -> dict[str, list[Channel]]:
    """The channels of each signal: its own histogram in each fitted region."""
    found: dict[str, list[Channel]] = {hypothesis.name: [] for hypothesis in plan.hypotheses}
    for region in table.layout.regions:
        if not region.is_fitted:
            continue
        for histogram in table.histograms(region, "own"):
            hypothesis = plan.hypothesis(histogram.axis.signal)
            assert hypothesis is not None
            found[hypothesis.name].append(Channel(hypothesis, histogram))
    return found


def signals_to_fit(plan: Plan, table: Table) -> dict[str, list[Channel]]:
    """The channels of each signal that has a positive yield in them."""
    wanted = channels_by_signal(plan, table)
    yields = {name: sum(each.signal.values.sum() for each in wanted[name]) for name in wanted}
    tests = {name: channels for name, channels in wanted.items() if yields[name] > 0}
    if not tests:
        name = next(iter(wanted))
        raise DataError(
            f"Signal {name!r} has the yield {yields[name]:g} in the fit. It must be positive."
        )
    for channels in tests.values():
        for channel in channels:
            channel.check(has_regions=bool(plan.analysis.regions))
    return tests


def shown_channels(plan: Plan, table: Table, signals: Iterable[str]) -> dict[str, list[Channel]]:
    """A channel in every region for each signal, whether it is fitted or not.

    A region without a variable of its own shows a plotted one.
    """
    listed = [variable.name for variable in plan.variables]
    found: dict[str, list[Channel]] = {name: [] for name in signals}
    for region in table.layout.regions:
        own = {each.axis.signal: each for each in table.histograms(region, "own")}
        others: list[Histogram] = []
        if not own:
            others = table.histograms(region, "plot") or table.histograms(region, "yield")
            others.sort(key=lambda each: each.axis.variable not in listed)
        for hypothesis in plan.hypotheses:
            if hypothesis.name not in found:
                continue
            point = hypothesis.point.name if hypothesis.point else None
            if hypothesis.name in own:
                found[hypothesis.name].append(Channel(hypothesis, own[hypothesis.name]))
            elif others and region.point in (None, point):
                found[hypothesis.name].append(Channel(hypothesis, others[0]))
    return found


def warn_of_untested(plan: Plan, tests: Mapping[str, Sequence[Channel]]) -> None:
    left_out = [each.name for each in plan.hypotheses if each.name not in tests]
    if left_out:
        logger.warning("warning: no result for %s, without a positive yield.", listing(left_out))


def main_signal(tests: Mapping[str, Sequence[Channel]]) -> str | None:
    """The name of the signal that covers all signal processes, if there is one."""
    hypotheses = [channels[0].hypothesis for channels in tests.values()]
    signals = {name for hypothesis in hypotheses for name in hypothesis.signals}
    return hypotheses[0].name if signals == set(hypotheses[0].signals) else None


def parameter_names(channels: Sequence[Channel]) -> list[str]:
    """The names of the systematics and free factors in the model."""
    names: list[str] = []
    for channel in channels:
        for sample in channel.model.samples:
            template = sample.template
            names += [*template.norms, *template.shapes]
            if template.nominal.values.any():
                names += template.free
    return list(dict.fromkeys(names))
