"""The `analysis` section: the signal, the regions, the systematics, and what stays hidden."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tfpipe.events.settings.data import Expression, Selection
from tfpipe.events.settings.plots import Binned, Bins, empty_for_none
from tfpipe.events.settings.systematics import Systematic
from tfpipe.recipes.settings import Names, Settings

MAX_SYSTEMATICS = 500
MAX_REGIONS = 200
MIN_TOYS = 100
MAX_TOYS = 100_000


def _spanning_the_scores(bins: int | list[float]) -> int | list[float]:
    if isinstance(bins, list) and (bins[0], bins[-1]) != (0, 1):
        raise ValueError("the edges must rise from 0 to 1")
    return bins


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII) or name.startswith("mc_stat"):
        raise ValueError("a datacard needs a name of letters, digits and _, other than mc_stat")
    return name


PlainName = Annotated[str, AfterValidator(_plain_name)]


class RegionSettings(Binned):
    """One entry of `analysis.regions`: which events it holds, and what is histogrammed there."""

    selection: Selection = Field(default_factory=list)
    variable: Expression | None = None
    split: Expression | None = None
    fit: bool = True
    label: str | None = None


Regions = Annotated[
    dict[PlainName, Annotated[RegionSettings, BeforeValidator(empty_for_none)]],
    Field(max_length=MAX_REGIONS),
]


class AnalysisSettings(Settings):
    """What is fitted and how: the signal, the regions, the systematics and the blinding."""

    signal: Names = Field(default_factory=list)
    backgrounds: Names = Field(default_factory=list)
    regions: Regions | None = None
    systematics: Annotated[dict[PlainName, Systematic], Field(max_length=MAX_SYSTEMATICS)] = Field(
        default_factory=dict
    )
    bins: Annotated[Bins, AfterValidator(_spanning_the_scores)] = 10
    min_effective_events: Annotated[float, Field(ge=0)] = 10.0
    blind: Annotated[bool | Expression, Field(union_mode="left_to_right")] = True
    toys: Annotated[int, Field(ge=MIN_TOYS, le=MAX_TOYS)] | None = None

    @model_validator(mode="after")
    def _check_together(self) -> "AnalysisSettings":
        for name, systematic in self.systematics.items():
            if not systematic.per_region:
                continue
            taken = [other for other in self.systematics if other.startswith(f"{name}__")]
            if taken:
                raise ValueError(f"rename {taken[0]}: the factors of {name} are {name}__REGION.")
        return self
