"""The config of `kind: multitask`."""

from typing import Annotated

from pydantic import Field, model_validator

from tfpipe.recipes.settings import (
    Count,
    Files,
    Fraction,
    Positive,
    RunSettings,
    Settings,
    TrainingSettings,
)


class TaskSettings(Settings):
    name: Annotated[str, Field(min_length=1)]
    files: Files
    valid_files: Files | None = None
    weight: Positive | None = None


class UniMaxSettings(Settings):
    budget: Positive
    max_epochs: Positive


class DataSettings(Settings):
    tasks: Annotated[list[TaskSettings], Field(min_length=1)]
    reweight: bool = True
    temperature: Annotated[float, Field(ge=0)] = 0.8
    max_limit: Count = 200000
    unimax: UniMaxSettings | None = None

    @model_validator(mode="after")
    def _check_tasks(self) -> "DataSettings":
        if len({task.name for task in self.tasks}) < len(self.tasks):
            raise ValueError("each task needs its own name.")
        if len({task.weight is None for task in self.tasks}) > 1:
            raise ValueError("give every task a weight, or none.")
        return self


class MultiTaskModelSettings(Settings):
    size: Annotated[Count, Field(le=4096)] = 32
    heads: Annotated[Count, Field(le=64)] = 2
    blocks: Annotated[Count, Field(le=64)] = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1


class MultiTaskTrainingSettings(TrainingSettings):
    batch_size: Annotated[Count, Field(le=2**16)] = 64
    validation_fraction: Fraction = 0.2


class MultiTaskSettings(RunSettings):
    data: DataSettings
    model: MultiTaskModelSettings = MultiTaskModelSettings()
    training: MultiTaskTrainingSettings = MultiTaskTrainingSettings()
