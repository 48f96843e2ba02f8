"""`sum_of_weights`, and the other amounts that scale a process."""

from typing import Annotated, TypeAlias

from pydantic import BeforeValidator, Discriminator, StrictInt, Tag

from tfpipe.events.expressions.arithmetic import number
from tfpipe.recipes.settings import Positive, Settings


class StoredSum(Settings):
    """A column whose entries, over all files of a process, add up to its sum of weights."""

    group: str | None = None
    column: str


class StoredBin(Settings):
    """A bin of a TH1 whose contents, over all files of a process, add up to its sum of weights.

    It is given by its label or its number. The first has the number 1.
    """

    histogram: str
    bin: Annotated[StrictInt, Tag("[number]")] | Annotated[str, Tag("[label]")]


Stored: TypeAlias = StoredSum | StoredBin


def _computed(value: object) -> object:
    return number(value) if isinstance(value, str) else value


def _form(value: object) -> str:
    if not isinstance(value, dict | Stored):
        return "[number]"
    return "[bin]" if {"histogram", "bin"} & dict(value).keys() else "[stored]"


Amount = Annotated[Positive, BeforeValidator(_computed)]
SumOfWeights = Annotated[
    Annotated[StoredSum, Tag("[stored]")]
    | Annotated[StoredBin, Tag("[bin]")]
    | Annotated[Amount, Tag("[number]")],
    Discriminator(_form),
]
