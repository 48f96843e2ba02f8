"""The events of all processes, with what the config says about them."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from tfpipe.base.errors import DataError
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.parameters import ParameterDraw
from tfpipe.events.reading.reader import fold_rule
from tfpipe.events.reading.samples import PreparedProcess, Totals, common_inputs
from tfpipe.events.settings.processes import event_classes, has_classifier, training_shares
from tfpipe.events.settings.whole import EventSettings

Process = TypeVar("Process", bound=Totals)


class Overview(Generic[Process]):
    """`trained` are the processes that fill the batches, and `shares` their parts of one."""

    def __init__(self, settings: EventSettings, processes: Sequence[Process]) -> None:
        self.settings, self.processes = settings, processes
        self.classes = event_classes(settings.data) if has_classifier(settings.data) else []
        self.fold_rule = fold_rule(settings)
        wanted = [p for p in processes if self.classes and p.settings.role == "train"]
        self.trained = [process for process in wanted if process.trainable[0]]
        filled = {process.settings.class_name for process in self.trained}
        if empty := [process for process in wanted if process.settings.class_name not in filled]:
            raise DataError(
                f"Process {empty[0].name!r} has no events left ({empty[0].describe_flow()}), and "
                f"so the class {empty[0].settings.class_name!r} has none."
            )
        self.shares = self.shares_of(self.trained) if self.classes else {}
        self.layout = InputLayout(common_inputs(processes), settings.data)

    def shares_of(self, processes: Sequence[Process]) -> dict[str, float]:
        data = self.settings.data
        yields = {p.name: 1.0 for p in processes}
        for process in processes:
            if data.mix_of(process.settings.class_name) == "xsec":
                lumi = data.relative_lumi(process.settings)
                yields[process.name] = process.cross_section_scale * process.trainable[1] * lumi
        return training_shares(data, yields)

    @property
    def training_events(self) -> int:
        """Those of all folds."""
        return sum(process.trainable[0] for process in self.trained)

    def class_index(self, process: Totals) -> int:
        """The output of the model for a process's class, or -1 if there is none."""
        names, name = [class_.name for class_ in self.classes], process.settings.class_name
        return names.index(name) if name in names and process.settings.role != "data" else -1

    def yields(self) -> dict[str, float]:
        """Raises for a process whose physics weights cannot be known."""
        return {process.name: process.total_weight for process in self.processes}

    def parameter_draw(self) -> ParameterDraw | None:
        signals = {p.name: p.point.values for p in self.trained if p.point}
        if self.settings.data.parameters and not signals:
            raise DataError("No signal that defines data.parameters has events left.")
        shares = [self.shares[name] for name in signals]
        return ParameterDraw(list(signals.values()), shares) if signals else None

    def emptied(self) -> list[str]:
        """A warning for each process without events, or without any to train on."""
        lines = []
        for process in self.processes:
            if self.settings.hides(process.settings):
                continue
            if not process.events:
                lines.append(f"{process.name}: no events are left ({process.describe_flow()}).")
            elif process.settings.role == "train" and not process.trainable[0]:
                lines.append(f"{process.name}: no event passes the training_selection.")
        return lines


Analysis = Overview[PreparedProcess]
