"""`data.target`: the median of each target, and an interval around it."""

from collections import Counter
from collections.abc import Collection
from functools import cached_property
from typing import ClassVar

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.objectives.base import Objective, Output
from tfpipe.events.reading.request import Truth
from tfpipe.events.settings.data import ProcessSettings

# The share of the truths between the low and the high output.
COVERAGE = 0.68
# Each target has these three outputs, in this order. They are these quantiles of its truth.
QUANTILES = {"": 0.5, "_low": (1 - COVERAGE) / 2, "_high": (1 + COVERAGE) / 2}


def prediction_columns(target: str) -> list[str]:
    return [f"prediction_{target}{suffix}" for suffix in QUANTILES]


def target_column(target: str) -> str:
    return f"target_{target}"


class Regression(Objective):
    """The objective of predicting numbers, with three quantiles for each."""

    title = "Regression"
    # For a precise target, dropout's noise would be larger than the resolution. So would the pull
    # to the mean that weight decay has in a long training.
    defaults: ClassVar[Json] = {
        "data": {"negative_weights": "keep"},
        "model": {"dropout": 0.0},
        "training": {"weight_decay": 0.0},
    }

    @property
    def targets(self) -> dict[str, str]:
        """The expression of each target, by its name."""
        return self.data.target or {}

    @cached_property
    def outputs(self) -> list[Output]:
        labels = ("Predicted {}", "Lower end for {}", "Upper end for {}")
        return [
            Output(column, label.format(target))
            for target in self.targets
            for column, label in zip(prediction_columns(target), labels, strict=True)
        ]

    def check(self) -> None:
        counts = Counter(output.name for output in self.outputs)
        twice = [name for name, count in counts.items() if count > 1]
        if twice:
            raise ConfigError(f"data.target: two targets would write {twice[0]}. Rename one.")
        if not self.classes:
            raise ConfigError("data.target needs a process to train on, with role: train.")

    def truths(self, process: ProcessSettings) -> list[Truth]:
        return [
            Truth(
                column=target_column(name),
                text=text,
                setting="data.target",
                missing=self._missing(name, text, process),
                is_needed=self.data.is_trained(process),
                may_be_input=False,
            )
            for name, text in self.targets.items()
        ]

    def _missing(self, name: str, text: str, process: ProcessSettings) -> dict[str, list[float]]:
        """The values that stand for a missing one, by expression.

        Those of the target itself may be declared under its name, too.
        """
        missing = self.data.missing_behind(text, process)
        of_target = [*missing.get(text, ()), *self.data.missing.get(name, ())]
        return missing | {text: of_target}

    def plotted(self, signal_classes: Collection[str]) -> list[Output]:
        return self.outputs[:: len(QUANTILES)]

    def describe(self) -> Json:
        return {"targets": self.targets, "coverage": COVERAGE}
