"""Reading triples: from a table of three columns, or from N-Triples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from tfpipe.base.errors import DataError
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.records import CsvLayout
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

_NODE = r"<[^<>\s]*>|_:[^\s<]*[^\s<.]"
_LITERAL = r'"(?:[^"\\]|\\.)*"(?:@[a-zA-Z0-9-]+|\^\^<[^<>\s]*>)?'
_N_TRIPLE = re.compile(rf"({_NODE})\s*(<[^<>\s]*>)\s*({_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_STARTS_LIKE_RDF = re.compile(
    r"(<[^>]*>|_:\S+)\s*\S+.*[.;,]\s*(#.*)?|(@prefix|@base|PREFIX|BASE) .*|<\?xml.*|<rdf:.*"
)
# The names that a header may give to the head, the relation and the tail.
_ROLES = [
    re.compile(rf"({names})([ _]?(id|name|label|type|entity|node))*", re.I)
    for names in (
        "head|subject|subj|source|src|from|entity1|node1|e1|h|s",
        "relation|relationship|rel|predicate|pred|property|edge|type|label|r|p",
        "tail|object|obj|target|dst|to|entity2|node2|e2|t|o",
    )
]
# In fewer rows, it is no surprise that the names of the first do not come again.
_TELLING_ROWS = 20


def triples_in(path: Location, options: CsvOptions) -> Iterator[Sequence[str]]:
    """Return the head, relation and tail of each line. The first line tells the format."""
    with reading(path), open_text(path) as file:
        lines = (line for line in map(str.strip, file) if line and not line.startswith("#"))
        first = next(lines, "")
    if not first:
        raise DataError(f"{path} holds no triples.")
    is_rdf = _STARTS_LIKE_RDF.fullmatch(first) and options == CsvOptions()
    return _n_triples(path) if is_rdf else _table_rows(path, options)


def _n_triples(path: Location) -> Iterator[Sequence[str]]:
    with reading(path), open_text(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if match := _N_TRIPLE.fullmatch(line):
                yield match.groups()
            elif line and not line.startswith("#"):
                raise DataError(
                    f"{path}, line {number}: {line[:80]!r} is no N-Triples statement. Convert "
                    "Turtle, N-Quads and RDF/XML to N-Triples first."
                )


def _table_rows(path: Location, options: CsvOptions) -> Iterator[Sequence[str]]:
    """Yield the triples of a table: by the names in its header, or else its first three columns."""
    is_stated = options.header is not None or options.columns is not None
    layout = detect_layout(path, options if is_stated else replace(options, header=False))
    if not is_stated and _order(layout.sample[0]):
        layout = detect_layout(path, replace(options, header=True, skip=layout.lines_above))
    elif not is_stated:
        _refuse_unknown_header(layout)
    order = _order(layout.names)
    named_columns = [name for name in layout.names if name]
    if not order and len(named_columns) != 3:
        line, cells = next(layout.all_records(), (1, layout.names))
        raise _no_triple(path, line, cells)
    places = order or range(3)
    for line, cells in layout.all_records():
        names = [cells[place].strip() for place in places]
        if not all(names) or (not order and any(map(str.strip, cells[3:]))):
            raise _no_triple(path, line, cells)
        yield names


def _no_triple(path: Location, line: int, cells: Sequence[str]) -> DataError:
    return DataError(
        f"{path}, line {line}: {str(cells)[:80]} is not a head, relation and tail. Of more "
        "columns, name these three so, in a header or in csv: {columns: [...]}."
    )


def _order(names: Sequence[str]) -> list[int]:
    """The places of head, relation and tail, if the names are those of a header."""
    places = []
    for role in _ROLES:
        matching = [place for place, name in enumerate(names) if role.fullmatch(name.strip())]
        if matching:
            places.append(matching[0])
    return places if len(set(places)) == 3 else []


def _refuse_unknown_header(layout: CsvLayout) -> None:
    """Refuse a first row that may be a header, since none of its names comes again."""
    first = {cell.strip() for cell in layout.sample[0]}
    rows = (cells for _, cells in islice(layout.all_records(), 1, None))
    if len(layout.sample) <= _TELLING_ROWS or len(first) < 3:
        return
    relations = {row[1] for row in layout.sample[1:]}
    relations_repeat = 2 * len(relations) < len(layout.sample)
    if relations_repeat and all(first.isdisjoint(map(str.strip, cells)) for cells in rows):
        raise DataError(
            f"{layout.dialect.path}: no name of the first row, {layout.sample[0]}, comes "
            "again, so it may be a header. State csv: {header: true} or {header: false}."
        )
