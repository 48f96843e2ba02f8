"""What a user can state about a text table, so that it is not guessed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tfpipe.base.errors import ConfigError, check_choice, check_integer, suggest

_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class CsvOptions:
    """The layout of a text table as far as the user has stated it. `None` leaves it to a guess.

    `skip` counts the lines above the table. With `columns`, there is no header unless stated.
    """

    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None
    header: bool | None = None
    columns: tuple[str, ...] | None = None

    @classmethod
    def checked(cls, stated: Mapping[str, Any] | None) -> "CsvOptions":
        """Check a user's `csv=` or `csv:`, and return it as options."""
        known = [field.name for field in fields(cls)]
        if not isinstance(stated, Mapping | None):
            raise ConfigError(f"csv must be a dict with any of {known}, got {stated!r}.")
        given = {key: value for key, value in (stated or {}).items() if value is not None}
        if unknown := [key for key in given if key not in known]:
            raise ConfigError(f"csv has no option {unknown[0]!r}. {suggest(unknown[0], known)}")
        if "separator" in given:
            given["separator"] = _mark(given["separator"])
        check_choice("csv.decimal", given.get("decimal", "."), (".", ","))
        check_integer("csv.skip", given.get("skip", 0), 0, 10**6)
        if not isinstance(given.get("header", True), bool):
            raise ConfigError(f"csv.header must be true or false, got {given['header']!r}.")
        if "columns" in given:
            given["columns"] = _names(given["columns"])
        return cls(**given)


def _mark(separator: object) -> str:
    mark = _SPELT_OUT.get(str(separator), separator)
    if not isinstance(mark, str) or len(mark.encode()) != 1 or mark in '"\r\n':
        raise ConfigError(f"csv.separator must be one character or tab, got {mark!r}.")
    return mark


def _names(columns: object) -> tuple[str, ...]:
    names = [columns] if isinstance(columns, str) else columns
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise ConfigError(f"csv.columns must be a list of names, got {columns!r}.")
    return tuple(names)
