"""`csv:`, with which a config states the layout of its text tables."""

from pydantic import model_validator

from tfpipe.base.json_types import Json
from tfpipe.recipes.settings import Names, Settings, Whole
from tfpipe.sources.csv.options import CsvOptions


class CsvSettings(Settings):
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
    return {key: value for each in sections if each for key, value in each.as_dict().items()}
