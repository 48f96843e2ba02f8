"""The histograms that one signal is fitted in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram, Prediction, Sums, Template
from tfpipe.events.settings.hypotheses import Hypothesis


@dataclass
class Channel:
    """One fitted region, for one signal."""

    hypothesis: Hypothesis
    histogram: Histogram

    @property
    def name(self) -> str:
        return self.histogram.region.channel

    @property
    def prediction(self) -> Prediction:
        return self.histogram.prediction

    @property
    def processes(self) -> dict[str, Template]:
        """The signals, and then the backgrounds."""
        names = [*self.hypothesis.signals, *self.hypothesis.backgrounds]
        return {name: self.prediction[name] for name in names}

    @property
    def signal(self) -> Sums:
        return self.prediction.total(self.hypothesis.signals)

    @property
    def background(self) -> Sums:
        return self.prediction.total(self.hypothesis.backgrounds)

    def observed(self, is_blind: bool) -> Array:
        """While the analysis is blind, the expected background stands in for all data."""
        data = self.histogram.data
        return self.background.values if is_blind or data is None else data

    def check(self, has_regions: bool) -> None:
        """A likelihood needs a positive background in every bin."""
        if not (empty := np.flatnonzero(self.background.values <= 0)).size:
            return
        low, high = self.histogram.edges[empty[0] : empty[0] + 2]
        region = self.histogram.region
        setting = f"analysis.regions.{region.origin}" if has_regions else "analysis.bins"
        if self.background.values.sum() <= 0:
            raise DataError(
                f"{setting}: the background in {self.name} is {self.background.values.sum():g}, "
                "but must be positive. Loosen its selection, or leave it out of the fit."
            )
        raise DataError(
            f"{setting}: the background{f' in {self.name}' if has_regions else ''} from {low:g} to "
            f"{high:g} is not positive. Widen that bin, or give the number of bins."
        )


def channels_by_signal(plan: Plan, table: Table) -> dict[str, list[Channel]]:
    found: dict[str, list[Channel]] = {hypothesis.name: [] for hypothesis in plan.hypotheses}
    for region in table.layout.regions:
        for histogram in table.histograms(region, "own") if region.is_fitted else ():
            hypothesis = plan.hypothesis(histogram.axis.signal)
            assert hypothesis is not None
            found[hypothesis.name].append(Channel(hypothesis, histogram))
    return found


def in_pyhf_order(channels: Sequence[Channel]) -> list[Channel]:
    """pyhf puts the bins of its channels end to end in the order of their names."""
    return sorted(channels, key=lambda channel: channel.name)
