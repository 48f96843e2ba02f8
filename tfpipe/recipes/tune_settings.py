"""The `tune` section of a config."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.recipes.settings import Count, Settings, number_if_possible

MAX_TRIALS = 2000
MAX_DIMENSIONS = 30
MAX_CHOICES = 100


class RangeSettings(Settings):
    """The two ends of a range, which is searched evenly in the number or in its logarithm."""

    uniform: tuple[float, float] | None = None
    log: tuple[float, float] | None = None

    @property
    def ends(self) -> tuple[float, float]:
        ends = self.uniform or self.log
        assert ends is not None
        return ends

    @model_validator(mode="after")
    def _check_ends(self) -> "RangeSettings":
        if (self.uniform is None) == (self.log is None):
            raise ValueError("give either {uniform: [low, high]} or {log: [low, high]}.")
        low, high = self.ends
        if low >= high:
            raise ValueError(f"the lower end {low:g} must lie below the upper end {high:g}.")
        if self.log and low <= 0:
            raise ValueError(f"a log range must start above 0, not at {low:g}.")
        return self


def _each_once(choices: list[Any]) -> list[Any]:
    twice = [choice for index, choice in enumerate(choices) if choice in choices[:index]]
    if twice:
        raise ValueError(f"{twice[0]!r} is listed twice")
    return choices


Choices = Annotated[
    list[Any],
    Field(min_length=1, max_length=MAX_CHOICES),
    BeforeValidator(number_if_possible),
    AfterValidator(_each_once),
]
Dimension = Annotated[
    Annotated[Choices, Tag("[choices]")] | Annotated[RangeSettings, Tag("[range]")],
    Discriminator(
        lambda stated: "[range]" if isinstance(stated, dict | RangeSettings) else "[choices]"
    ),
]


class TuneSettings(Settings):
    """The search for better settings: its size, and the space that it covers."""

    trials: Annotated[Count, Field(ge=2, le=MAX_TRIALS)] = 30
    repeats: Annotated[Count, Field(ge=2, le=100)] = 4
    space: Annotated[dict[str, Dimension], Field(max_length=MAX_DIMENSIONS)] | None = None
