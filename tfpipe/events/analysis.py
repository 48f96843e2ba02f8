"""The preprocessed events of all processes, with what the config says about them."""

from collections.abc import Sequence

from tfpipe.events.folds import FoldRule
from tfpipe.events.preparing.normalisation import InputLayout
from tfpipe.events.preparing.prepared import PreparedProcess, check_same_inputs
from tfpipe.events.processes import event_classes, training_shares
from tfpipe.events.settings import EventSettings


def fold_rule(settings: EventSettings) -> FoldRule:
    training = settings.training
    return FoldRule(training.folds, training.validation_fraction, training.test_fraction)


class Analysis:
    def __init__(self, settings: EventSettings, processes: Sequence[PreparedProcess]) -> None:
        self.settings, self.processes = settings, processes
        self.classes = event_classes(settings.data)
        self.fold_rule = fold_rule(settings)
        self.shares = training_shares(
            settings.data, [process.total_weight for process in processes]
        )
        inputs = {
            name: file_inputs
            for process in processes
            for name, file_inputs in process.inputs_by_file.items()
        }
        self.layout = InputLayout(check_same_inputs(inputs), settings.data)

    def class_index(self, process: PreparedProcess) -> int:
        return [event_class.name for event_class in self.classes].index(process.settings.class_name)
