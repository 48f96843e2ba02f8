"""`csv:`, with which a config states the layout of its text tables."""

from pydantic import model_validator

from tfpipe.base.json_types import Json
from tfpipe.recipes.settings import Names, Settings, Whole
from tfpipe.sources.csv.options import CsvOptions


class CsvSettings(Settings):
    """The layout of a text table."""

    separator: str | None = None
    decimal: str | None = None
    skip: Whole | None = None
    header: bool | None = None
    columns: Names | None = None

    @model_validator(mode="after")
    def _check(self) -> "CsvSettings":
        CsvOptions.checked(self.as_dict())
        return self


def stated(*sections: CsvSettings | None) -> Json:
    """The options that are set; those of later sections win."""
    options: Json = {}
    for section in sections:
        if section:
            options |= section.as_dict()
    return options
