"""The events of all processes, with what the config says about them."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from tfpipe.base.errors import DataError
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.parameters import ParameterDraw
from tfpipe.events.reading.reader import fold_rule
from tfpipe.events.reading.samples import PreparedProcess, Totals, common_inputs
from tfpipe.events.settings.whole import EventSettings

Process = TypeVar("Process", bound=Totals)


class Overview(Generic[Process]):
    """The processes of an analysis, as its objective sees them.

    Attributes:
        classes: those of the objective, or none if there is nothing to train.
        trained: the processes that fill the batches.
        shares: their parts of one.
    """

    def __init__(self, settings: EventSettings, processes: Sequence[Process]) -> None:
        self.settings = settings
        self.processes = processes
        self.objective = settings.objective()
        self.classes = [] if self.objective.lack() else self.objective.classes
        self.fold_rule = fold_rule(settings)
        wanted: list[Process] = []
        if self.classes:
            wanted = [each for each in processes if settings.data.is_trained(each.settings)]
        self.trained = [process for process in wanted if process.trainable[0]]
        filled = set(map(self.class_index, self.trained))
        if empty := [process for process in wanted if self.class_index(process) not in filled]:
            raise DataError(
                f"Process {empty[0].name!r} has no events left ({empty[0].describe_flow()}), and "
                f"so the class {self.objective.class_of(empty[0].settings)!r} has none."
            )
        self.shares = self.objective.shares(self.trained) if self.classes else {}
        self.layout = InputLayout(common_inputs(processes), settings.data)

    @property
    def training_events(self) -> int:
        """The number of events to train on, in all folds together."""
        return sum(process.trainable[0] for process in self.trained)

    def class_index(self, process: Totals) -> int:
        """The place of a process's class among the `classes`, or -1 if it is not there."""
        names = [class_.name for class_ in self.classes]
        name = self.objective.class_of(process.settings)
        return names.index(name) if name in names else -1

    def yields(self) -> dict[str, float]:
        """The summed physics weight of each process. Raises where that cannot be known."""
        return {process.name: process.total_weight for process in self.processes}

    def parameter_draw(self) -> ParameterDraw | None:
        """What gives the backgrounds their parameters, if the network has any."""
        signals = {process.name: process.point.values for process in self.trained if process.point}
        if signals:
            shares = [self.shares[name] for name in signals]
            return ParameterDraw(list(signals.values()), shares)
        if self.settings.data.parameters:
            raise DataError("No signal that defines data.parameters has events left.")
        return None

    def emptied(self) -> list[str]:
        """A warning for each process without events, or without any to train on."""
        lines = []
        for process in self.processes:
            if self.settings.hides(process.settings):
                continue
            if not process.events:
                lines.append(f"{process.name}: no events are left ({process.describe_flow()}).")
            elif self.settings.data.is_trained(process.settings) and not process.trainable[0]:
                lines.append(f"{process.name}: no event passes the training_selection.")
        return lines


Analysis = Overview[PreparedProcess]
