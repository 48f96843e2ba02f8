"""Reading the selected events of one file, with its friends, block by block."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import blaming
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.parsing import parse_if_possible
from tfpipe.events.expressions.terms import Scope, columns_behind
from tfpipe.events.expressions.values import Function
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.request import Request
from tfpipe.events.reading.selector import Selector
from tfpipe.events.reading.stored_sums import read_stored_sum
from tfpipe.sources.base import Source
from tfpipe.sources.friends import JoinedSource, with_friends
from tfpipe.sources.listing import Listing, list_file
from tfpipe.sources.pairing import check_pairing
from tfpipe.sources.paths import DataFile
from tfpipe.sources.threads import read_ahead

_SCAN_BYTES = 2**23


def extract_file(
    request: Request, functions: Mapping[str, Function], files: Sequence[DataFile], engine: str
) -> "Extraction":
    """Open a file for a request. `files` are the file itself, and then one for each friend."""
    main, friends = list_with_friends(request, files, engine)
    extraction = Extraction(request, functions, main, friends)
    extraction.tally.stored_sum = read_stored_sum(request.stored_sum, files[0])
    return extraction


def list_with_friends(
    request: Request, files: Sequence[DataFile], engine: str, further_texts: Iterable[str] = ()
) -> tuple[Listing, list[tuple[Listing, str]]]:
    """The columns of a file, and those of each friend with its prefix."""
    texts = [*request.texts(), *request.define.values(), *further_texts]
    parsed = (parse_if_possible(text) for text in texts if not text.isidentifier())
    hints = list(texts)
    for expression in parsed:
        if expression:
            hints += expression.names
    main = list_file(files[0], request.group, engine, hints, request.csv)
    friends = [
        (list_file(file, group, engine, hints, None), prefix)
        for file, (group, prefix) in zip(files[1:], request.friends, strict=True)
    ]
    for friend, prefix in friends:
        check_pairing(main, friend, bool(prefix), request.event_id)
    return main, friends


def scan(source: Source) -> Iterator[Scope]:
    """All rows in blocks, which are read ahead. A table without rows gives one empty block."""
    blocks = read_ahead(source.scan(_SCAN_BYTES)) if len(source) else [(0, source.blank())]
    for start, table in blocks:
        count = len(next(iter(table.values())))
        yield Scope(table.__getitem__, np.arange(start, start + count))


def slices(rows: int, inputs: int) -> Iterator[slice]:
    """Cut a block into pieces whose inputs take a bounded amount of memory.

    A few stored bytes can become thousands of inputs, as the slots of an empty list do.
    """
    step = max(1, _SCAN_BYTES // (4 * max(1, inputs)))
    return (slice(first, first + step) for first in range(0, max(1, rows), step))


class Extraction:
    """Iterates over the selected events of one table, block by block, and keeps a tally."""

    def __init__(
        self,
        request: Request,
        functions: Mapping[str, Function],
        main: Listing,
        friends: Sequence[tuple[Listing, str]] = (),
    ) -> None:
        self._name = main.name
        table = with_friends(main, friends, request.defaults)
        binder = Binder(Names(table.columns, table.holds, request.define, functions=functions))
        with blaming(self._name):
            self._selector = Selector(request, binder)
        # Without any column, the rows could not be counted.
        columns = columns_behind(self._selector.terms) or list(main.columns)[:1]
        self.source = table.open(columns)
        with blaming(self._name):
            self.tally = self._selector.begin(self.source.blank())
        if type(self.source) is JoinedSource:
            self.tally.defaults_used = list(self.source.constants)

    def __iter__(self) -> Iterator[Events]:
        """Yield the events block by block, while reading and selecting run ahead."""
        for scope, weight in read_ahead(self._selected()):
            for piece in slices(len(weight), len(self.tally.inputs)):
                with blaming(self._name):
                    events, _ = self._selector.extract(scope.sliced(piece), weight[piece])
                yield events

    def _selected(self) -> Iterator[tuple[Scope, Array]]:
        for scope in scan(self.source):
            with blaming(self._name):
                selected = self._selector.select(scope)
            yield selected
