"""All that the names of an expression may stand for in one file."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from tfpipe.base.errors import DataError
from tfpipe.events.expressions.values import Function


class Names(NamedTuple):
    """What a name may stand for in one file. Any other name is taken for a column too.

    Attributes:
        columns: those of the file.
        holds: whether the file has a column, which may be spelt in more ways than `columns` say.
        define: the definitions.
        outputs: for each output of the model, the column that is to hold it.
        functions: those that the config has added.
    """

    columns: Collection[str]
    holds: Callable[[str], bool]
    define: Mapping[str, str]
    outputs: Mapping[str, str] = {}
    functions: Mapping[str, Function] = {}

    def function(self, name: str, count: int) -> Function:
        """One of the `functions`, which is called with `count` arguments."""
        if name not in self.functions:
            raise DataError(f"{name!r} is not among the corrections of this process.")
        parameters = self.functions[name].parameters
        if count != len(parameters):
            raise DataError(f"{name} takes the arguments {', '.join(parameters)}, but got {count}.")
        return self.functions[name]
