"""A CSV or TSV file as a source. It is parsed once, into a temporary file if it is large."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tfpipe.base.errors import DataError
from tfpipe.sources.arrow_files import TableSource
from tfpipe.sources.csv import cells as csv_cells
from tfpipe.sources.csv.cells import NULLS
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.records import COMMENT, MAX_CELL
from tfpipe.sources.handles import map_file, reading
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import select_columns
from tfpipe.sources.text import open_text

_CHUNK = 2**23


def open_csv(
    path: Location, columns: Sequence[str] | None, text: Collection[str], options: CsvOptions
) -> TableSource:
    """Columns are int64, uint64, float64, bool or text; `text` names those to keep as text."""
    with reading(path):
        parser = _Parser(path, columns, text, options)
        table = _collect(parser)
        while table is None:  # a type has widened, so the rows before it are parsed again
            table = _collect(parser)
    named = pa.table([table[key] for key in parser.keys.values()], names=list(parser.keys))
    return TableSource(str(path), named)


class _Parser:
    """Parses a file chunk by chunk.

    Arrow reads regular chunks. Any other chunk is read line by line, to mend it or blame it.

    Attributes:
        keys: for each chosen name, the number of its column as text, by which Arrow knows it.
        types: the type of each key so far.
    """

    def __init__(
        self,
        path: Location,
        columns: Sequence[str] | None,
        text: Collection[str],
        options: CsvOptions,
    ) -> None:
        """Find the layout, choose the columns, and guess their types from the first rows."""
        self._path = path
        layout = detect_layout(path, options, columns or ())
        self._layout = layout
        samples = [[row[index] for row in layout.sample] for index in range(len(layout.names))]
        self._names = list(layout.names)
        for index, name in enumerate(layout.names):
            if not name and any(map(str.strip, samples[index])):
                self._names[index] = f"column_{index + 1}"
        counts = Counter(filter(None, self._names))
        chosen = select_columns(path, columns, counts, any_case=True)
        if twice := [name for name in chosen.values() if counts[name] > 1]:
            raise DataError(f"{path}, line {layout.lines_above}: two columns are {twice[0]!r}.")
        places = {name: str(index) for index, name in enumerate(self._names)}
        self.keys = {name: places[found] for name, found in chosen.items()}
        self.types = {
            key: pa.string() if name in text else csv_cells.first_type(samples[int(key)])
            for name, key in self.keys.items()
        }
        numeric = {
            key: samples[int(key)] for key, type_ in self.types.items() if type_ == pa.int64()
        }
        numbers = [cell for cells in numeric.values() for cell in cells]
        decimal = options.decimal or csv_cells.decimal_mark(numbers, layout.dialect.separator)
        self._decimal = decimal or "."
        if decimal is None:
            self._keep_commas_as_text(numeric)

    def _keep_commas_as_text(self, samples: dict[str, list[str]]) -> None:
        """Read as text each of these columns that has a comma, whose meaning is not known."""
        for key, cells in samples.items():
            doubtful = [cell for cell in cells if "," in cell]
            if doubtful:
                self.types[key] = pa.string()
                warnings.warn(
                    f"{self._path}: column {self._names[int(key)]!r} is read as text, because the "
                    f"comma in {doubtful[0]!r} could mark decimals or thousands. For decimals, "
                    "state csv: {decimal: ','}; else save it without thousands separators.",
                    stacklevel=6,
                )

    def tables(self) -> Iterator[pa.Table]:
        """Yield the rows chunk by chunk, widening `types` where a chunk needs it."""
        with open_text(self._path) as file:
            for _ in range(self._layout.lines_above):
                file.readline()
            line = self._layout.lines_above + 1
            while chunk := file.read(_CHUNK):
                chunk, has_open_quote = _to_end_of_row(chunk, file)
                lines = chunk.count("\n")
                table = None if has_open_quote else self._read_regular(chunk, lines, line)
                if table is None:
                    table = self._read_by_line(chunk, line)
                self.types = {field.name: field.type for field in table.schema}
                yield table
                line += lines

    def _read_regular(self, chunk: str, line_ends: int, first_line: int) -> pa.Table | None:
        """Read a chunk with Arrow, or return `None` if it must be read line by line."""
        body = chunk.rstrip("\n")
        rows = line_ends - (len(chunk) - len(body)) + 1
        if not _suits_arrow(body, self._layout.dialect.separator):
            return None
        content = pa.py_buffer(body.encode())
        # Where a cell does not fit its type, all are read as text and converted by us.
        for types in (self.types, dict.fromkeys(self.types, pa.string())):
            try:
                table = self._parse(content, types)
            except pa.ArrowInvalid:
                continue
            if table.num_rows != rows or _has_blank_row(table):
                return None
            return self._convert(table, range(first_line, first_line + rows))
        return None

    def _parse(self, content: pa.Buffer, types: dict[str, pa.DataType]) -> pa.Table:
        """Let Arrow parse the chosen columns, and check that those without a name are empty."""
        dialect = self._layout.dialect
        unnamed = [str(index) for index, name in enumerate(self._names) if not name]
        table = arrow_csv.read_csv(
            content,
            arrow_csv.ReadOptions(column_names=list(map(str, range(len(self._names))))),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if dialect.quoted else False,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                column_types=types | dict.fromkeys(unnamed, pa.null()),
                include_columns=[*types, *unnamed],
                null_values=list(NULLS),
                decimal_point=self._decimal,
            ),
        )
        return table.select(list(types))

    def _read_by_line(self, chunk: str, first_line: int) -> pa.Table:
        text = (f"{line}\n" for line in chunk.split("\n"))
        records = list(self._layout.records(text, first_line))
        unnamed = [index for index, name in enumerate(self._names) if not name]
        for index in unnamed:
            for line, cells in records:
                if cells[index].strip():
                    raise DataError(f"{self._path}, line {line}: {cells[index]!r} has no column.")
        columns = {key: [cells[int(key)] for _, cells in records] for key in self.types}
        table = pa.table({key: pa.array(cells, pa.string()) for key, cells in columns.items()})
        return self._convert(table, [line for line, _ in records])

    def _convert(self, table: pa.Table, lines: Sequence[int]) -> pa.Table:
        def converted(key: str) -> pa.Array:
            if table[key].type != pa.string():
                return table[key]
            column = f"column {int(key) + 1} ({self._names[int(key)]!r})"
            return csv_cells.convert(
                table[key].combine_chunks(),
                self.types[key],
                self._decimal,
                lambda row: f"{self._path}, line {lines[row]}, {column}",
            )

        return pa.table({key: converted(key) for key in self.types})


def _to_end_of_row(start: str, file: TextIO) -> tuple[str, bool]:
    """Read on until a row ends. Return all the text, and whether a quote is still open."""
    pieces = [start, file.readline()]
    size = 0
    quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
    while quotes % 2 and size < MAX_CELL:  # a quoted cell may span lines
        more = file.readline()
        if not more:
            break
        pieces.append(more)
        quotes += more.count('"')
        size += len(more)
    return "".join(pieces), quotes % 2 == 1


def _suits_arrow(body: str, separator: str) -> bool:
    """Whether some lines have no comment, no space before a quote, and no aligned columns."""
    has_comment = any(mark[0] in body and f"\n{mark}" in f"\n{body}" for mark in COMMENT)
    if has_comment or ('"' in body and f'{separator} "' in body):
        return False
    # Between aligned columns, Arrow would see empty cells.
    is_aligned = separator == " " and ("  " in body or "\n " in f"\n{body}")
    return not is_aligned


def _has_blank_row(table: pa.Table) -> bool:
    blank = None
    for column in table.columns:
        text = column.type == pa.string()
        empty = pc.equal(pc.utf8_trim_whitespace(column), "") if text else column.is_null()
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return False
    return True


def _collect(parser: _Parser) -> pa.Table | None:
    """Return all rows as one Arrow table, or `None` if a type changed after the first chunk."""
    tables = parser.tables()
    first = next(tables, None)
    if first is None:
        return pa.schema(parser.types).empty_table()
    table = next(tables, None)
    if table is None:
        return first
    with tempfile.NamedTemporaryFile(prefix="tfpipe-", suffix=".arrow") as spill:
        with pa.ipc.new_stream(spill.name, first.schema) as writer:
            writer.write_table(first)
            while table is not None:
                if table.schema != first.schema:
                    return None
                writer.write_table(table)
                table = next(tables, None)
        return pa.ipc.open_stream(pa.py_buffer(map_file(spill.name))).read_all()
