"""The rows of a text table whose layout is known, each with its line."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from tfpipe.base.errors import DataError
from tfpipe.sources.csv.cells import is_number
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

# The line on which a row starts, and its cells. There is one for each row, so it is a plain tuple.
Record: TypeAlias = tuple[int, list[str]]

COMMENT = ("#", "//", "!")
MAX_CELL = 2**24


@dataclass(frozen=True)
class Dialect:
    """How the lines of a file are split into cells. Unless `quoted`, a quote is plain text."""

    path: Location
    separator: str
    quoted: bool = True

    def split(self, lines: Iterable[str], first_line: int, strict: bool) -> Iterator[Record]:
        """Yield the rows that are not blank. A sample may end inside a cell: it is not `strict`."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        if self.separator == " ":
            lines = (re.sub(r"^# +", "#", line.strip()) + "\n" for line in lines)
        elif self.quoted:  # padding after a closing quote
            mark = re.escape(self.separator)
            padding = re.compile(rf'(?<=[^"{mark}]") +(?={mark}|$)')
            lines = (padding.sub("", line) if '" ' in line else line for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                if filled_width(cells):
                    yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            too_long = f"a cell is longer than the limit of {MAX_CELL} characters"
            cause = too_long if "field limit" in str(error) else error
            raise DataError(f"{self.path}, line {line}: {cause}. Is a quote left open?") from error


@dataclass(frozen=True)
class CsvLayout:
    """Where the table of a text file begins, and what its columns are called.

    The rows start after `lines_above`. `names` has "" where a column has no name, and `sample` has
    the cells of the first rows.
    """

    dialect: Dialect
    lines_above: int
    names: list[str]
    sample: list[list[str]]

    def all_records(self) -> Iterator[Record]:
        with reading(self.dialect.path), open_text(self.dialect.path) as file:
            yield from self.records(islice(file, self.lines_above, None), self.lines_above + 1)

    def records(self, lines: Iterable[str], first_line: int) -> Iterator[Record]:
        """Yield each row with its line. Blank rows and comments are no rows."""
        width = len(self.names)
        named = filled_width(self.names)
        for line, cells in self.dialect.split(lines, first_line, strict=True):
            if is_comment(cells) and self._is_note(cells):
                continue
            if filled_width(cells) > width or len(cells) < named:
                raise DataError(
                    f"{self.dialect.path}, line {line}: {len(cells)} cells, but the table has "
                    f"{named} columns. The line starts {self.dialect.separator.join(cells)[:60]!r}."
                )
            yield line, (cells + [""] * width)[:width]

    def _is_note(self, cells: list[str]) -> bool:
        """Whether a row that starts like a comment is one, and no colour or `#VALUE!`."""
        if len(cells) < filled_width(self.names):
            return True
        first = [row[0] for row in self.sample[:20] if not is_comment(row)]
        return cells[0].lstrip().startswith(("# ", "//")) and all(map(is_number, first or [""]))


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].lstrip().startswith(COMMENT)


def filled_width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
