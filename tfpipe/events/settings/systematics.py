"""One entry of `analysis.systematics`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.events.settings.data import Expression, Friends, Selection
from tfpipe.events.settings.sums import Amount, SumOfWeights
from tfpipe.recipes.settings import Files, Names, Positive, Settings

MAX_MEMBERS = 1000
FREE = "free"


class OtherFiles(Settings):
    """The files of one side of a variation, with what replaces the process's own settings there."""

    files: Files
    group: str | None = None
    xsec: Amount | None = None
    sum_of_weights: SumOfWeights | None = None
    friends: Friends = Field(default_factory=list)


def _as_files(value: object) -> object:
    return value if isinstance(value, dict | OtherFiles) else {"files": value}


class FileVariations(Settings):
    """The files that stand in for a process at one sigma up, and perhaps down."""

    up: Annotated[OtherFiles, BeforeValidator(_as_files)]
    down: Annotated[OtherFiles, BeforeValidator(_as_files)] | None = None


def plausible_factor(factor: float) -> float:
    if not 0.2 <= factor <= 100:
        raise ValueError("give the factor of one sigma, as 1.05 for 5%")
    return factor


def _down_and_up(factors: list[float]) -> list[float]:
    is_plausible = len(factors) == 2 and min(factors) >= 0.01 and 0.5 <= max(factors) <= 100
    if not is_plausible:
        raise ValueError("give the factors as [down, up], such as [0.93, 1.05]")
    return factors


def _shape_of(value: object) -> str:
    if isinstance(value, dict):
        return "[by process]"
    if value == FREE:
        return "[free]"
    return "[pair]" if isinstance(value, list) else "[factor]"


_Factor = Annotated[Positive, AfterValidator(plausible_factor), Tag("[factor]")]
_Pair = Annotated[list[Positive], AfterValidator(_down_and_up), Tag("[pair]")]
_ByProcess = Annotated[
    dict[str, Annotated[_Factor | _Pair, Discriminator(_shape_of)]],
    Field(min_length=1),
    Tag("[by process]"),
]
_Free = Annotated[Literal["free"], Tag("[free]")]
Norm = Annotated[_Factor | _Pair | _ByProcess | _Free, Discriminator(_shape_of)]

# Another weight, or shifted names.
Side = Annotated[
    Annotated[dict[str, Expression], Field(min_length=1), Tag("[shifts]")]
    | Annotated[Expression, Tag("[weight]")],
    Discriminator(lambda value: "[shifts]" if isinstance(value, dict) else "[weight]"),
]
Members = Annotated[Selection, Field(min_length=1, max_length=MAX_MEMBERS)]


class Systematic(Settings):
    """One uncertainty: a factor on yields, other weights, shifted columns or other files."""

    norm: Norm | None = None
    up: Side | None = None
    down: Side | None = None
    files: FileVariations | None = None
    envelope: Members | None = None
    rms: Members | None = None
    processes: Names = Field(default_factory=list)
    regions: Annotated[Names, Field(min_length=1)] | None = None
    shape_only: bool | None = None
    smooth: bool | None = None
    mirror: Literal["bins", "separately"] | None = None
    per_region: bool | None = None

    @property
    def is_free(self) -> bool:
        return self.norm == FREE

    @property
    def is_mirrored(self) -> bool:
        sides = self.files or self
        return sides.up is not None and sides.down is None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, values: object) -> object:
        norm = values.get("norm") if isinstance(values, dict) else None
        if isinstance(norm, dict) and FREE in norm.values():
            raise ValueError("give each free factor an entry, as {norm: free, processes: NAME}.")
        return values if isinstance(values, dict | Systematic) else {"norm": values}

    @model_validator(mode="after")
    def _check_together(self) -> "Systematic":
        """Raise unless it has exactly one form, and only the options that suit that form."""
        forms = (self.norm, self.up, self.files, self.envelope, self.rms)
        if sum(form is not None for form in forms) != 1:
            raise ValueError(
                "give one of `norm`, `up` (with `down`), `files`, `envelope` and `rms`."
            )
        if self.down is not None and type(self.down) is not type(self.up):
            raise ValueError("`up` and `down` must both be weights, or both shifted columns.")
        if self.files and len(self.processes) != 1:
            raise ValueError("`files` stand in for one process: name it in `processes`.")
        if isinstance(self.norm, dict) and self.processes:
            raise ValueError("this `norm` names its processes already: remove `processes`.")
        if self.norm and (self.shape_only or self.smooth):
            raise ValueError("a `norm` has no shape: remove `shape_only` and `smooth`.")
        if self.is_free and not self.processes:
            raise ValueError("say what this factor scales, as {norm: free, processes: NAME}.")
        if self.per_region and not self.is_free:
            raise ValueError("`per_region` is for `norm: free`. Limit others with `regions`.")
        if self.mirror and not self.is_mirrored:
            raise ValueError("`mirror` is for an `up` without a `down`.")
        return self
