"""The `analysis` section: the signal, its binning and the systematic uncertainties."""

import re
from itertools import pairwise
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.events.settings.data import Amount, Expression, Friends, SumOfWeights
from tfpipe.recipes.settings import Count, Files, Names, Positive, Settings

MAX_BINS = 200
MAX_SYSTEMATICS = 500


class OtherFiles(Settings):
    """What replaces the process's own settings."""

    files: Files
    group: str | None = None
    xsec: Amount | None = None
    sum_of_weights: SumOfWeights | None = None
    friends: Friends = Field(default_factory=list)


def _as_files(value: object) -> object:
    return value if isinstance(value, dict | OtherFiles) else {"files": value}


class FileVariations(Settings):
    up: Annotated[OtherFiles, BeforeValidator(_as_files)]
    down: Annotated[OtherFiles, BeforeValidator(_as_files)] | None = None


# Another weight, or shifted columns.
Variation = Annotated[
    Annotated[dict[str, Expression], Field(min_length=1), Tag("[shifts]")]
    | Annotated[Expression, Tag("[weight]")],
    Discriminator(lambda value: "[shifts]" if isinstance(value, dict) else "[weight]"),
]


class Systematic(Settings):
    norm: Positive | None = None
    up: Variation | None = None
    down: Variation | None = None
    files: FileVariations | None = None
    processes: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, values: object) -> object:
        return values if isinstance(values, dict | Systematic) else {"norm": values}

    @model_validator(mode="after")
    def _check_together(self) -> "Systematic":
        if sum(form is not None for form in (self.norm, self.up, self.files)) != 1:
            raise ValueError("give one of `norm`, `up` (with `down`) and `files`.")
        if self.down is not None and type(self.down) is not type(self.up):
            raise ValueError("`up` and `down` must both be weights, or both shifted columns.")
        if self.norm is not None and not 0.2 <= self.norm <= 100:
            raise ValueError(f"norm is the factor of one sigma, as 1.05 for 5%; got {self.norm}.")
        if self.files and len(self.processes) != 1:
            raise ValueError("`files` stand in for one process: name it in `processes`.")
        return self


def _rising(edges: list[float]) -> list[float]:
    if len(edges) < 2 or (edges[0], edges[-1]) != (0, 1) or any(a >= b for a, b in pairwise(edges)):
        raise ValueError("the edges must rise from 0 to 1")
    return edges


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII) or name.startswith("mc_stat"):
        raise ValueError("a datacard needs a name of letters, digits and _, other than mc_stat")
    return name


Bins = Annotated[
    Annotated[list[float], Field(max_length=MAX_BINS + 1), AfterValidator(_rising), Tag("[edges]")]
    | Annotated[Count, Field(le=MAX_BINS), Tag("[count]")],
    Discriminator(lambda value: "[edges]" if isinstance(value, list) else "[count]"),
]


class AnalysisSettings(Settings):
    signal: Annotated[Names, Field(min_length=1)]
    backgrounds: Names = Field(default_factory=list)
    systematics: Annotated[
        dict[Annotated[str, AfterValidator(_plain_name)], Systematic],
        Field(max_length=MAX_SYSTEMATICS),
    ] = Field(default_factory=dict)
    bins: Bins = 10
    min_effective_events: Annotated[float, Field(ge=0)] = 10.0
    blind: bool = True
