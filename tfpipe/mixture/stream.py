"""Several sources as one stream."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import check_integer
from tfpipe.base.recycling import Recycler
from tfpipe.order.mixing import Mixer
from tfpipe.order.schedule import Span
from tfpipe.pipeline.gather import assemble, copied
from tfpipe.pipeline.readers import Reader, choose_reader
from tfpipe.pipeline.streams import SPAN_BYTES
from tfpipe.sources.base import Source
from tfpipe.sources.located import LazyColumns, Located, Piece
from tfpipe.sources.schema import ColumnType

# Rows that Python computes are slow to come, and the first batch must not wait for many.
_COMPUTED_SPAN_BYTES = 2**20


class Member(NamedTuple):
    """One source of a mixture. `view` turns its columns into the mixture's.

    A column that `view` hands on as it came is still copied only once. A member that
    `computes` its rows gets them from its reader itself.
    """

    name: str
    source: Source
    view: Callable[[LazyColumns], LazyColumns] = dict
    computes: Callable[[Reader, Array], list[Piece]] | None = None


class Mixture:
    """A stream whose positions `mixer` deals out. Member `i` is shuffled by `keys[i]`."""

    def __init__(
        self,
        members: Sequence[Member],
        keys: Sequence[int | None],
        mixer: Mixer,
        schema: Mapping[str, ColumnType],
        memory_budget: int,
    ) -> None:
        self._members = members
        self._mixer = mixer
        self._schema = schema
        sources = [member.source for member in members]
        budgets = split_budget(sources, memory_budget)
        self._readers = list(map(choose_reader, sources, keys, budgets))
        self.row_bytes = max(source.row_bytes for source in sources)
        self.sequential = any(reader.sequential for reader in self._readers)
        # Python works once per member and span. But whoever reads in windows is short of memory.
        self.span_bytes = SPAN_BYTES if self.sequential else 2 * SPAN_BYTES
        if any(member.computes for member in members):
            self.span_bytes = _COMPUTED_SPAN_BYTES
        self._recycler = Recycler()

    def read(self, span: Span) -> Columns:
        if not len(span):
            return {name: type_.blank() for name, type_ in self._schema.items()}
        pieces = [
            self._conformed(self._members[index], places, piece)
            for index, places, positions in self._mixer.split(span)
            for piece in self._pieces(index, positions)
        ]
        return assemble(self._schema, len(span), pieces, self._recycler.allocate_bytes)

    def _pieces(self, index: int, positions: Array) -> list[Piece]:
        reader = self._readers[index]
        computes = self._members[index].computes
        return computes(reader, positions) if computes else reader.pieces(positions)

    def _conformed(self, member: Member, places: Array, piece: Piece) -> Piece:
        """A member's piece with the mixture's columns and types, and its places in the span."""
        columns = member.view(piece.columns)
        for name, type_ in self._schema.items():
            column = columns[name]
            if not isinstance(column, Located) or column.type.dtype != type_.dtype:
                what = f"{member.source.name}: column {name!r}"
                columns[name] = arrays.cast(copied(column), type_.dtype, what)
        return Piece(places[piece.places], columns)


def split_budget(sources: Sequence[Source], memory_budget: int) -> list[int]:
    """Share a budget: small sources get all that they need, and the others equal parts."""
    left = check_integer("memory_budget", memory_budget, 1)
    needs = [0 if source.random_access else len(source) * source.row_bytes for source in sources]
    # Sources with random access take no part, so that the shares do not depend on the engine.
    budgets = [left] * len(sources)
    waiting = sorted((index for index, need in enumerate(needs) if need), key=needs.__getitem__)
    for done, index in enumerate(waiting):
        equal_part = left // (len(waiting) - done)
        budgets[index] = max(1, min(needs[index], equal_part))
        left -= budgets[index]
    return budgets
