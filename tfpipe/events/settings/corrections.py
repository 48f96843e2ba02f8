"""`corrections`: the functions that a config adds to its expressions."""

import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated

from pydantic import AfterValidator

from tfpipe.events.expressions.parsing import BUILT_IN, parse, refuse_unknown_calls
from tfpipe.recipes.settings import Settings

LUMI_MASK = "lumi_mask"

# The names of the corrections of the config that is being checked.
_known: ContextVar[frozenset[str] | None] = ContextVar("known corrections", default=None)


class CorrectionSettings(Settings):
    """A correction in a file of correctionlib. A file with only one needs no `name`."""

    file: str
    name: str | None = None


def _free_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError("an expression can only call a name of letters, digits and _")
    if name in BUILT_IN or name == LUMI_MASK:
        raise ValueError("that is the name of another function")
    return name


Corrections = dict[Annotated[str, AfterValidator(_free_name)], CorrectionSettings]


def checked_expression(text: str) -> str:
    """Raise unless it parses, and calls only functions that its config knows."""
    expression = parse(text)
    known = _known.get()
    if known is not None:
        refuse_unknown_calls(expression, known)
    return text


def names_before_brackets(setting: object) -> set[str]:
    """The functions that any text in a setting may call. A key may be an expression too."""
    if isinstance(setting, str):
        return set(re.findall(r"(\w+)\s*\(", setting))
    if isinstance(setting, dict):
        setting = list(setting.items())
    if isinstance(setting, list | tuple):
        return {name for part in setting for name in names_before_brackets(part)}
    return set()


@contextmanager
def knowing_corrections(data: object) -> Iterator[None]:
    """Let expressions call the corrections of this `data` section, as it is written.

    Pydantic checks each expression by itself, and only there can an error get its line.
    """
    token = _known.set(frozenset(_names_in(data)))
    try:
        yield
    finally:
        _known.reset(token)


def _names_in(section: object) -> Iterable[str]:
    """The names of the corrections in a `data` section or a process, before it is validated."""
    if not isinstance(section, dict | Settings):
        return
    values = dict(section)
    if isinstance(corrections := values.get("corrections"), dict):
        yield from map(str, corrections)
    if isinstance(processes := values.get("processes"), list):
        for process in processes:
            yield from _names_in(process)
