"""The config of `kind: fields`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tfpipe.base.json_types import Json
from tfpipe.recipes.run_settings import RunSettings, with_new_model
from tfpipe.recipes.settings import (
    Count,
    Files,
    Fraction,
    Marker,
    ModelSettings,
    Settings,
    StoppingFraction,
    TrainingSettings,
    Whole,
    as_list,
)

MOST_STEPS = 100_000

Channels = Annotated[list[Any], BeforeValidator(as_list)]


class DataSettings(Settings):
    files: Files
    valid_files: Files | None = None
    static: Files | None = None
    in_channels: Channels | None = None
    out_channels: Channels | None = None
    dt: Count = 1
    n_history: Whole = 0
    n_future: Count = 1
    crop: tuple[Count, Count] | None = None
    continuous: bool = False
    noise_std: Annotated[float, Field(ge=0)] = 0.0
    roll: bool = False
    random_crop: bool = False
    grid: bool = False
    scored_steps: Annotated[Count, Field(le=1000), Marker.COSMETIC] = 5


class FieldModelSettings(ModelSettings):
    type: Literal["anomaly", "convolution"] = "convolution"
    filters: Annotated[list[Annotated[Count, Field(le=4096)]], Field(max_length=200)] = Field(
        default=[32, 32]
    )
    kernel_size: Annotated[Count, Field(le=255)] = 3


class FieldTrainingSettings(TrainingSettings):
    batch_size: Annotated[Count, Field(le=2**16)] = 8
    validation_fraction: Fraction = 0.2
    stopping_fraction: StoppingFraction = 0.0


class FieldSettings(RunSettings):
    data: DataSettings
    model: FieldModelSettings = FieldModelSettings()
    training: FieldTrainingSettings = FieldTrainingSettings()

    @classmethod
    def completed(cls, values: Json, demo: Json | None) -> Json:
        return with_new_model(super().completed(values, demo), "anomaly")
