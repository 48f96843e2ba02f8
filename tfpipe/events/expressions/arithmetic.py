"""Settings that are numbers, but may be written as arithmetic."""

import numpy as np

from tfpipe.base.arrays import Columns
from tfpipe.base.errors import ConfigError
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.parsing import parse, refuse_unknown_calls
from tfpipe.events.expressions.terms import Scope


def number(text: str) -> float:
    """The value of arithmetic on numbers."""
    if names := parse(text).names:
        raise ConfigError(f"only arithmetic on numbers is allowed, but {names[0]!r} is a name")
    refuse_unknown_calls(parse(text), ())
    no_columns = Names(columns=(), holds=lambda _: False, define={})
    term = Binder(no_columns).term(text)
    one_event = Scope(Columns().__getitem__, np.arange(1))
    return float(one_event.value(term)[0])
