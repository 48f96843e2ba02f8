"""What a report is about, and the sections that the objective adds to it."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.reporting.page import Page

_MOST_SPECTATORS = 6


class Subject(NamedTuple):
    """A trained version: all its held-out `events`, and a `sample` that has their inputs too."""

    analysis: Analysis
    plan: Plan
    models: FoldModels
    events: HeldOut
    sample: Sample

    def spectators(self) -> dict[str, Array]:
        """The first few spectators that are numbers, for all held-out events."""
        found: dict[str, Array] = {}
        for name in self.analysis.settings.data.spectators:
            values = self.events.spectator(name)
            if not values.dtype.hasobject and len(found) < _MOST_SPECTATORS:
                found[name] = values.astype(np.float64)
        return found


class Sections(ABC):
    """An objective's part of the report. The methods are in the order of the page.

    Attributes:
        importance: what `quality` makes of an input's importance, as the label of an axis.
    """

    importance: ClassVar[str]

    def __init__(self, page: Page, subject: Subject) -> None:
        self.page = page
        self.subject = subject

    @abstractmethod
    def add_performance(self) -> None:
        """How good the held-out outputs are."""

    def add_overtraining(self) -> None:
        """How the training events differ from the others. By default, the curves say it."""
        self.page.section("Training", "The loss by epoch, in each fold.")

    def weights(self, sample: Sample) -> Array:
        """The weights with which the training counts these events, but signed."""
        return sample.mix(self.subject.analysis)

    @abstractmethod
    def quality(self, sample: Sample, outputs: Array) -> float:
        """One figure that is higher for better outputs."""

    @abstractmethod
    def add_dependences(self) -> None:
        """How the outputs go with the spectators."""
