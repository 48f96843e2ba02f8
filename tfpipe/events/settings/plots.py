"""The `plots` section: what is drawn against the data, and how."""

from itertools import pairwise
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from tfpipe.events.settings.data import Expression
from tfpipe.events.settings.sums import Amount
from tfpipe.recipes.settings import Count, Positive, Settings, as_list

MAX_BINS = 200
MAX_VARIABLES = 1000


def _rising(edges: list[float]) -> list[float]:
    if len(edges) < 2 or any(low >= high for low, high in pairwise(edges)):
        raise ValueError("give two edges or more, and let them rise")
    return edges


def empty_for_none(value: object) -> object:
    """An entry that is only named has all its defaults."""
    return {} if value is None else value


def _by_name(value: object) -> object:
    """Turn a list of names into entries that have all their defaults."""
    listed = as_list(value)
    if isinstance(value, dict) or not isinstance(listed, list):
        return value
    return dict.fromkeys(listed) if all(isinstance(name, str) for name in listed) else value


Bins = Annotated[
    Annotated[list[float], Field(max_length=MAX_BINS + 1), AfterValidator(_rising), Tag("[edges]")]
    | Annotated[Count, Field(le=MAX_BINS), Tag("[count]")],
    Discriminator(lambda value: "[edges]" if isinstance(value, list) else "[count]"),
]


class Binned(Settings):
    """The bins of a histogram.

    `bins` are edges, or a number of them, which are equally wide if there is a `range`.
    """

    bins: Bins | None = None
    range: Annotated[list[float], Field(max_length=2), AfterValidator(_rising)] | None = None

    @model_validator(mode="after")
    def _check_bins(self) -> "Binned":
        if self.range and isinstance(self.bins, list):
            raise ValueError("`bins` are edges already: remove `range`.")
        return self


class VariableSettings(Binned):
    """One entry of `plots.variables`: its bins and its axes."""

    label: str | None = None
    unit: str | None = None
    log: bool | None = None
    overflow: bool = True


Variables = Annotated[
    dict[Expression, Annotated[VariableSettings, BeforeValidator(empty_for_none)]],
    BeforeValidator(_by_name),
    Field(max_length=MAX_VARIABLES),
]


class PlotSettings(Settings):
    """What is plotted: the variables to draw, and the labels and style that all plots share."""

    variables: Variables = Field(default_factory=dict)
    inputs: bool = True
    experiment: Literal["CMS", "ATLAS", "LHCb", "ALICE", "DUNE"] | None = None
    status: str | None = None
    energy: Positive | None = None
    lumi: Amount | None = None
    signal: Literal["overlaid", "stacked"] = "overlaid"
    signal_scale: Positive = 1.0
    log: bool | None = None

    @model_validator(mode="after")
    def _check_together(self) -> "PlotSettings":
        if self.signal == "stacked" and self.signal_scale != 1:
            raise ValueError("signal_scale is for an overlaid signal: a stack is the prediction.")
        return self
