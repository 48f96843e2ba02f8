"""The config of `kind: fields`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tfpipe.base.errors import ConfigError, listing
from tfpipe.base.json_types import Json
from tfpipe.fields.channels import Channels, Roles
from tfpipe.fields.times import date_parts
from tfpipe.recipes.run_settings import USUAL_STOPPING, RunSettings, with_new_model
from tfpipe.recipes.settings import (
    Count,
    Files,
    Fraction,
    Marker,
    ModelSettings,
    Positive,
    Settings,
    StoppingFraction,
    Texts,
    TrainingSettings,
    Whole,
    as_list,
)
from tfpipe.recipes.splitting import Split, with_validation_fraction

MOST_STEPS = 100_000

_FilterCount = Annotated[Count, Field(le=4096)]
ChannelList = Annotated[list[Any], BeforeValidator(as_list)]
# A `.npy` file, a number for each stored channel, or numbers by the name of a channel or variable.
Statistic = str | list[float] | dict[str, float]


def _checked_period(dates: list[str]) -> list[str]:
    first = date_parts(dates[0])
    last = date_parts(dates[-1])
    if first[: len(last)] > last:
        raise ValueError("its first date comes after its last")
    return dates


Period = Annotated[Texts, Field(min_length=1, max_length=2), AfterValidator(_checked_period)]


class Periods(Settings):
    """The first and last date of each role, or one date for both."""

    train: Period
    stopping: Period | None = None
    test: Period


class DataSettings(Settings):
    """The gridded files, their channels, and the windows that are cut from them."""

    files: Files
    valid_files: Files | None = None
    static: Files | None = None
    in_channels: ChannelList | None = None
    out_channels: ChannelList | None = None
    forcings: ChannelList | None = None
    splits: Periods | None = None
    mean: Statistic | None = None
    std: Statistic | None = None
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
    """A built-in forecast network, or the user's."""

    type: Literal["anomaly", "convolution"] = "convolution"
    filters: Annotated[list[_FilterCount], Field(max_length=200)] = Field(default=[32, 32])
    kernel_size: Annotated[Count, Field(le=255)] = 3


class FieldTrainingSettings(TrainingSettings):
    """How a forecast model is trained: its roll-out, and the weights of cells and channels."""

    batch_size: Annotated[Count, Field(le=2**16)] = 8
    validation_fraction: Fraction | None = None
    stopping_fraction: StoppingFraction = 0.0
    rollout: Annotated[Count, Field(le=100)] | None = None
    area_weighted: bool | None = None
    channel_weights: dict[str, Positive] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_older_key(cls, values: object) -> object:
        return with_validation_fraction(values, "test_fraction", 0.2)


class FieldSettings(RunSettings):
    """A whole config of `kind: fields`, with the checks that span its sections."""

    data: DataSettings
    model: FieldModelSettings = FieldModelSettings()
    training: FieldTrainingSettings = FieldTrainingSettings()

    fixed_in_a_search = (
        *RunSettings.fixed_in_a_search,
        "training.rollout",
        "training.area_weighted",
        "training.channel_weights",
    )

    @classmethod
    def completed(cls, values: Json, demo: Json | None) -> Json:
        values = super().completed(values, demo)
        data = values.get("data")
        has_statistics = isinstance(data, dict) and data.get("mean") is not None
        return with_new_model(values, "convolution" if has_statistics else "anomaly")

    @model_validator(mode="after")
    def _check_together(self) -> "FieldSettings":
        """Refuse settings that contradict each other, or that another leaves without effect."""
        data = self.data
        if data.splits and data.valid_files:
            raise ValueError("data: give splits or valid_files, and name all files in files.")
        if self.training.test_fraction and (data.splits or data.valid_files):
            raise ValueError("training.test_fraction has no effect beside splits or valid_files.")
        is_usual = self.training.stopping_fraction in (0, USUAL_STOPPING)
        if data.splits and data.splits.stopping and not is_usual:
            raise ValueError("training.stopping_fraction has no effect beside splits.stopping.")
        if (data.mean is None) != (data.std is None):
            raise ValueError("data: give both mean and std, or neither.")
        if data.mean is not None and self.model.type == "anomaly":
            raise ValueError(
                "data.mean has no effect on model.type: anomaly, which subtracts a climatology. "
                "Use model.type: convolution, or a model of your own."
            )
        return self

    @property
    def split(self) -> Split:
        training = self.training
        test = training.test_fraction or training.validation_fraction or 0.0
        has_its_own = self.data.valid_files or self.data.splits
        return Split(0.0 if has_its_own else test, training.stopping_fraction)

    def roles(self, stored: Channels) -> Roles:
        """Give the `stored` channels their roles, and refuse a roll-out that these cannot feed."""
        data = self.data
        roles = stored.roles(data.in_channels, data.out_channels, data.forcings)
        if (self.training.rollout or 1) > 1 and roles.not_forecast:
            raise ConfigError(
                f"training.rollout: the inputs {listing(roles.not_forecast)} are not forecast. Add "
                "them to data.out_channels, or to data.forcings if they are known ahead."
            )
        return roles
