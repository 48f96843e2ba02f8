"""The events of all processes, with what the config says about them."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from tfpipe.base.errors import DataError
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.parameters import ParameterDraw
from tfpipe.events.reading.reader import fold_rule
from tfpipe.events.reading.samples import PreparedProcess, Totals, common_inputs
from tfpipe.events.settings.processes import event_classes, training_shares
from tfpipe.events.settings.whole import EventSettings

Process = TypeVar("Process", bound=Totals)


class Overview(Generic[Process]):
    """`trained` are the processes that fill the batches, and `shares` their parts of one."""

    def __init__(self, settings: EventSettings, processes: Sequence[Process]) -> None:
        self.settings, self.processes = settings, processes
        self.classes = event_classes(settings.data)
        self.fold_rule = fold_rule(settings)
        wanted = [process for process in processes if process.settings.role == "train"]
        self.trained = [process for process in wanted if process.events]
        filled = {process.settings.class_name for process in self.trained}
        if empty := [process for process in wanted if process.settings.class_name not in filled]:
            raise DataError(
                f"Process {empty[0].name!r} has no events left ({empty[0].describe_flow()}), and "
                f"so the class {empty[0].settings.class_name!r} has none."
            )
        self.shares = self.shares_of(self.trained)
        self.layout = InputLayout(common_inputs(processes), settings.data)

    def shares_of(self, processes: Sequence[Process]) -> dict[str, float]:
        mix_of = self.settings.data.mix_of
        yields = {
            p.name: p.cross_section_scale * p.cut_flow[-1][2]
            if mix_of(p.settings.class_name) == "xsec"
            else 1.0
            for p in processes
        }
        return training_shares(self.settings.data, yields)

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
        return [
            f"{process.name}: no events are left ({process.describe_flow()})."
            for process in self.processes
            if not process.events
        ]


Analysis = Overview[PreparedProcess]
