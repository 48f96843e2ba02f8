"""The two errors that tfpipe raises, and the checks of settings that every layer shares."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeVar

Choice = TypeVar("Choice")


class DataError(ValueError):
    """A file, column or array cannot be used as it is.

    Example:
        open_source("events.h5", ["ptt"])  # events.h5 has no column 'ptt'. Did you mean 'pt'?
    """


class ConfigError(ValueError):
    """A setting or argument has a value that cannot be used.

    Example:
        to_dataset(source, 0)  # batch_size must be a whole number of at least 1, got 0.
    """


# What a user can mend, and so gets without a traceback.
USER_ERRORS = (ConfigError, DataError, OSError)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put a place in front of a `DataError`."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def system_error(error: BaseException | None) -> int | None:
    """The system's error number behind a failure. HDF5 gives it only in its message."""
    if error is None:
        return None
    if found := re.search(r"errno = (\d+)", str(error)):
        return int(found[1])
    return getattr(error, "errno", None) or system_error(error.__cause__ or error.__context__)


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a sentence with the known names nearest to `name`, else with the first few."""
    names = list(known)
    by_folded = {candidate.casefold(): candidate for candidate in names}
    folded = str(name).casefold()
    near = [by_folded[match] for match in difflib.get_close_matches(folded, by_folded, 3)]
    within_groups = [found for found in names if found.endswith((f"/{name}", f".{name}"))]
    near += within_groups[:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, dict.fromkeys(near)))}?"
    return f"Known: {listing(names)}."


def listing(names: Iterable[object], most: int = 20) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return (", ".join(texts[:most]) or "none") + rest


def check_integer(setting: str, value: object, least: int, most: int = 2**62) -> int:
    """Return `value` as an `int`, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{setting} must be a whole number of at least {least}, got {value!r}.")
    if int(value) > most:
        raise ConfigError(f"{setting} is {value}, above the limit of {most}.")
    return int(value)


def check_number(setting: str, value: Any, *, zero: bool = False) -> float:
    """Return `value` as a `float`, if it is finite and positive (or zero, where allowed)."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not real or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        bound = "zero or more" if zero else "positive"
        raise ConfigError(f"{setting} must be {bound} and finite, got {value!r}.")
    return float(value)


def check_choice(setting: str, value: Choice, choices: Collection[object]) -> Choice:
    """Return `value`, if it is one of `choices`."""
    if value not in tuple(choices):
        raise ConfigError(f"{setting} must be one of {listing(map(repr, choices))}, got {value!r}.")
    return value


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {module} ({error}). Install the {extra!r} extra: in a checkout of "
            f'tfpipe, run pip install ".[{extra}]".'
        ) from error
