"""The default objective: a probability for each class."""

from collections.abc import Collection
from functools import cached_property

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.events.objectives.base import Objective, Output
from tfpipe.events.reading.request import Truth
from tfpipe.events.settings.data import ProcessSettings

# In fewer rows, the noise of the penalty costs more AUC than the flatness does.
_LEAST_BATCH_WITH_PENALTY = 1024


def score_column(class_name: str) -> str:
    return f"score_{class_name}"


class Classification(Objective):
    """The objective of telling classes apart, with a score for each."""

    title = "Classifier"
    suits_muon = True
    stops_when_flat = True
    unselected = -1.0

    @cached_property
    def outputs(self) -> list[Output]:
        return [
            Output(score_column(each.name), f"Score for {each.label}", each.name)
            for each in self.classes
        ]

    @property
    def _flat_classes(self) -> list[str]:
        return self.training.decorrelate.class_ if self.training.decorrelate else []

    def is_flat(self, process: ProcessSettings) -> bool:
        """Whether a process's scores must not depend on the variables of `training.decorrelate`."""
        return self.data.is_trained(process) and process.class_name in self._flat_classes

    @property
    def least_batch_size(self) -> int:
        return _LEAST_BATCH_WITH_PENALTY if self.training.decorrelate else 1

    def check(self) -> None:
        names = [each.name for each in self.classes]
        for name in self._flat_classes:
            if name not in names:
                raise ConfigError(
                    f"training.decorrelate.class: no class to train on is named {name!r}. "
                    f"{suggest(name, names)}"
                )

    def lack(self) -> str | None:
        if self.data.has_inputs and len(self.classes) < 2:
            return (
                "data.processes: a classifier needs two classes or more, got "
                f"{[each.name for each in self.classes]}. To predict a number, set data.target."
            )
        return super().lack()

    def truths(self, process: ProcessSettings) -> list[Truth]:
        if not self.training.decorrelate:
            return []
        return [
            Truth(
                column=f"decorrelate_{text}",
                text=text,
                setting="training.decorrelate",
                missing=self.data.missing_behind(text, process),
                is_needed=self.is_flat(process),
                may_be_input=True,
            )
            for text in self.training.decorrelate.variables
        ]

    def weighed_by_yield(self) -> set[str]:
        # The flat classes are one sample, in physics weights.
        flat = {process.name for process in self.data.every_process() if self.is_flat(process)}
        return super().weighed_by_yield() | (flat if len(flat) > 1 else set())

    @property
    def negative_factor(self) -> float:
        if self.data.negative_weights == "handle":
            return -1.0 / (len(self.classes) - 1)
        return super().negative_factor

    def plotted(self, signal_classes: Collection[str]) -> list[Output]:
        if len(self.classes) > 2 and not self.data.parameters:
            return self.outputs
        # Of two scores, one says it all.
        signals = [output for output in self.outputs if output.class_name in signal_classes]
        return signals or self.outputs[:1]

    def describe(self) -> Json:
        return {"classes": [each.name for each in self.classes]}
