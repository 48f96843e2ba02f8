"""The settings that ask for more than a plain classifier."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from tfpipe.recipes.settings import Marker, Names, Positive, Settings, as_list

MAX_TARGETS = 100
MAX_FLAT_VARIABLES = 8


def _by_name(targets: object) -> object:
    """The targets by name. One without a name of its own is named after its expression."""
    if isinstance(targets, dict):
        return targets
    named: dict[str, object] = {}
    for text in as_list(targets):
        name = re.sub(r"\W+", "_", str(text)).strip("_")
        if not name or name in named:
            raise ValueError(f"give {text!r} a name of its own, as in {{name: expression}}")
        named[name] = text
    return named


Text = Annotated[str, Field(min_length=1)]
Targets = Annotated[
    dict[Text, Text], Field(min_length=1, max_length=MAX_TARGETS), BeforeValidator(_by_name)
]
SomeNames = Annotated[Names, Field(min_length=1)]


class ReweightSettings(Settings):
    """Asks for weights that make the events of `from` look like those of `to`.

    Each side names processes or classes. One with a minus in front is subtracted.
    """

    from_: SomeNames = Field(alias="from")
    to: SomeNames
    normalise: Literal["from", "to"] = "from"
    max_weight: Annotated[float, Field(gt=1, le=1e6)] = 10.0
    apply: Annotated[bool, Marker.COSMETIC] = False


class DecorrelateSettings(Settings):
    """Among the events of `class`, the scores must not depend on the `variables`."""

    variables: Annotated[SomeNames, Field(max_length=MAX_FLAT_VARIABLES)]
    class_: SomeNames = Field(alias="class")
    strength: Positive = 1.0
