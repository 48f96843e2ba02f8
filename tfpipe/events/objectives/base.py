"""What the rest of `events` asks of an objective.

An objective is a folder with four modules. Only the first is needed to read a config, and the
others are imported when their turn comes.

| Module      | Holds                                                                  |
|-------------|------------------------------------------------------------------------|
| `objective` | an `Objective`: the classes of a batch, the truths and the output columns |
| `head`      | `HEAD`, a `models.head.Head`: the targets, the loss and the last layers |
| `figures`   | `FIGURES`, a `results.figures.Figures`: the content of `metrics.json`  |
| `report`    | `SECTIONS`, a `report.subject.Sections`: its part of the report        |
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import ClassVar, NamedTuple, Protocol

from tfpipe.base.json_types import Json
from tfpipe.events.reading.request import Truth
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.events.settings.model import EventTrainingSettings
from tfpipe.events.settings.processes import EventClass, event_classes, training_shares


class Output(NamedTuple):
    """A column that the model gives for each event.

    Attributes:
        name: that of the column, by which expressions read it too.
        label: for the axis of a plot.
        class_name: if it is a score, the class whose probability it is.
        is_weight: whether the weights of the histograms may read it.
    """

    name: str
    label: str
    class_name: str | None = None
    is_weight: bool = False


class Counted(Protocol):
    """A process whose files have been read."""

    name: str
    settings: ProcessSettings

    @property
    def trainable(self) -> tuple[int, float]:
        """The number and summed weight of its events in the training selection."""

    @property
    def cross_section_scale(self) -> float: ...

    @property
    def scale(self) -> float: ...


class Objective(ABC):
    """What a model learns from the events, and what it gives for each.

    Attributes:
        title: what such a model is called.
        unselected: the value of each output in a predicted row that fails the selection.
        defaults: by section, those that differ from a classifier's.
        suits_muon: whether the ensemble trains with Muon by default. Where the value of an output
            counts, and not only its order, more and smaller steps of Adam's are more precise.
        stops_when_flat: whether `training.least_progress` applies. Its head has a `constant_loss`.
    """

    title: ClassVar[str]
    unselected: ClassVar[float] = math.nan
    defaults: ClassVar[Json] = {}
    suits_muon: ClassVar[bool] = False
    stops_when_flat: ClassVar[bool] = False

    def __init__(self, data: DataSettings, training: EventTrainingSettings) -> None:
        self.data = data
        self.training = training

    @property
    def name(self) -> str:
        """The name of the objective's folder."""
        return type(self).__module__.split(".")[-2]

    def module(self, name: str) -> ModuleType:
        """One of the other modules in its folder."""
        return import_module(f"{__package__}.{self.name}.{name}")

    @property
    @abstractmethod
    def outputs(self) -> list[Output]:
        """The columns that the model gives, in the order of the saved model's outputs."""

    @property
    def width(self) -> int:
        """The number of values that the network gives to the head."""
        return len(self.outputs)

    @property
    def least_batch_size(self) -> int:
        """The smallest batch size, unless the config sets one.

        A training has as many steps as it would have without this limit.
        """
        return 1

    @abstractmethod
    def check(self) -> None:
        """Raise for settings that make no sense for this objective."""

    def lack(self) -> str | None:
        """Why there is nothing to train, if so. Such a config may still make plots."""
        if self.data.has_inputs:
            return None
        return "data: name at least one input in features, categorical or objects."

    def truths(self, process: ProcessSettings) -> list[Truth]:
        """What training must know of each event, beside its inputs and its weight."""
        return []

    @cached_property
    def classes(self) -> list[EventClass]:
        """The groups of processes that share a batch. None of them may be empty."""
        return event_classes(self.data)

    def class_of(self, process: ProcessSettings) -> str | None:
        """The name of a process's class among the `classes`, if it belongs to one."""
        return None if process.role == "data" else process.class_name

    def shares(self, processes: Sequence[Counted]) -> dict[str, float]:
        """The share of a batch for each process, by its name."""
        yields = {process.name: 1.0 for process in processes}
        for process in processes:
            if self.data.mix_of(process.settings.class_name) == "xsec":
                lumi = self.data.relative_lumi(process.settings)
                _, weight_sum = process.trainable
                yields[process.name] = process.cross_section_scale * weight_sum * lumi
        return training_shares(self.data, yields)

    def weighed_by_yield(self) -> set[str]:
        """The processes whose cross sections shape the model."""
        members: dict[str, list[str]] = {}
        for process in self.data.trained_processes():
            if self.data.mix_of(process.class_name) == "xsec":
                members.setdefault(process.class_name, []).append(process.name)
        return {name for names in members.values() if len(names) > 1 for name in names}

    @property
    def significant_lumi(self) -> float:
        """The luminosity, as far as it shapes the model.

        That is `data.lumi`, or 1 if it scales all weights alike and so leaves the model as it is.
        """
        return 1.0

    @property
    def negative_factor(self) -> float:
        """What `negative_weights` multiplies a negative weight by."""
        factors: Mapping[str, float] = {"ignore": 0.0, "abs": -1.0, "keep": 1.0}
        return factors[self.data.negative_weights]

    def plotted(self, signal_classes: Collection[str]) -> list[Output]:
        """The outputs that every region shows without being asked."""
        return self.outputs

    def factor_for(self, process: ProcessSettings) -> str | None:
        """An expression that multiplies the weights of a process in the histograms."""
        return None

    @abstractmethod
    def describe(self) -> Json:
        """What someone who uses the exported model must know of its outputs."""
