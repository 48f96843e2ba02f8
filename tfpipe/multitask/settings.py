"""The config of `kind: multitask`."""

import re
from typing import Annotated, Literal

from pydantic import Field, model_validator

from tfpipe.base.json_types import Json
from tfpipe.recipes.csv_settings import CsvSettings
from tfpipe.recipes.run_settings import RunSettings, with_new_model
from tfpipe.recipes.settings import (
    Count,
    Files,
    Fraction,
    ModelSettings,
    Positive,
    Settings,
    StoppingFraction,
    TrainingSettings,
)
from tfpipe.recipes.splitting import Split, with_validation_fraction

BLANK = "___"
COLUMN = re.compile(r"\{([^{}]+)\}")
MAX_CHOICES = 1000

_FOR_THE_BAG = {"learning_rate": 3e-3, "epochs": 4, "schedule": "cosine"}


class TaskSettings(Settings):
    """One task: its files, and for text the pattern and answers that make cloze items of it."""

    name: Annotated[str, Field(min_length=1)]
    files: Files
    valid_files: Files | None = None
    weight: Positive | None = None
    pattern: str | None = None
    answers: list[str] | dict[str, str] | None = None
    label: str = "label"
    csv: CsvSettings | None = None

    @property
    def choices(self) -> list[str]:
        """The texts of the answers."""
        if isinstance(self.answers, dict):
            return list(self.answers.values())
        return self.answers or []

    @property
    def columns(self) -> list[str]:
        """The columns that the pattern and the answers name, each once."""
        templates = "\n".join([self.pattern or "", *self.choices])
        return list(dict.fromkeys(COLUMN.findall(templates)))

    @model_validator(mode="after")
    def _check_pattern(self) -> "TaskSettings":
        if self.pattern is None and self.answers is None:
            return self
        if self.pattern is None or COLUMN.sub("", self.pattern).count(BLANK) != 1:
            raise ValueError(f'a pattern needs one {BLANK}, as in "{{text}} I feel {BLANK}."')
        if not 2 <= len(set(self.choices)) == len(self.choices) <= MAX_CHOICES:
            raise ValueError(f"a pattern needs 2 to {MAX_CHOICES} different answers.")
        if not self.columns or self.label in self.columns:
            raise ValueError("a pattern must name a {column}, and not that of the label.")
        return self


class UniMaxSettings(Settings):
    """A budget of rows, to be spread as evenly as a cap on each task's epochs allows."""

    budget: Positive
    max_epochs: Positive


class DataSettings(Settings):
    """The tasks of a mixture, their shares, and how their text is encoded."""

    tasks: Annotated[list[TaskSettings], Field(min_length=1)]
    reweight: bool = True
    temperature: Annotated[float, Field(ge=0)] = 0.8
    max_limit: Count = 200000
    unimax: UniMaxSettings | None = None
    tokenizer: str | None = None
    max_len: Annotated[Count, Field(ge=4, le=2**14)] = 128

    @model_validator(mode="after")
    def _check_tasks(self) -> "DataSettings":
        if len({task.name for task in self.tasks}) < len(self.tasks):
            raise ValueError("each task needs its own name.")
        if len({task.weight is None for task in self.tasks}) > 1:
            raise ValueError("give every task a weight, or none.")
        if len({task.pattern is None for task in self.tasks}) > 1 and not self.tokenizer:
            raise ValueError("to mix text with encoded tasks, name their tokenizer in tokenizer.")
        return self


class MultiTaskModelSettings(ModelSettings):
    """Which of the built-in models of a mixture is trained, and its sizes."""

    type: Literal["bag", "transformer"] = "transformer"
    size: Annotated[Count, Field(le=4096)] = 32
    heads: Annotated[Count, Field(le=64)] = 2
    blocks: Annotated[Count, Field(le=64)] = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class MultiTaskTrainingSettings(TrainingSettings):
    """The settings of the training, with the defaults and limits for a mixture of tasks."""

    batch_size: Annotated[Count, Field(le=2**16)] = 64
    validation_fraction: Fraction | None = None
    stopping_fraction: StoppingFraction = 0.0

    @model_validator(mode="before")
    @classmethod
    def _with_older_key(cls, values: object) -> object:
        return with_validation_fraction(values, "test_fraction", 0.2)


class MultiTaskSettings(RunSettings):
    """The whole config of a version that trains on a mixture of tasks."""

    data: DataSettings
    model: MultiTaskModelSettings = MultiTaskModelSettings()
    training: MultiTaskTrainingSettings = MultiTaskTrainingSettings()

    @classmethod
    def completed(cls, values: Json, demo: Json | None) -> Json:
        return with_new_model(super().completed(values, demo), "bag", **_FOR_THE_BAG)

    @property
    def split(self) -> Split:
        training = self.training
        test = training.test_fraction or training.validation_fraction or 0.0
        return Split(test, training.stopping_fraction)

    def split_of(self, task: TaskSettings) -> Split:
        """Return the split of a task's `files`. None of them is tested if it has `valid_files`."""
        return Split(0.0, self.split.stopping) if task.valid_files else self.split
