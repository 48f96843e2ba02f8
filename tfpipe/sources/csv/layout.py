"""How a text table is written: its encoding, separator and header."""

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO, TypeAlias

from tfpipe.base.errors import DataError

Record: TypeAlias = tuple[int, list[str]]

NULLS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")
COMMENT = ("#", "//")
MAX_CELL = 2**24

_SEPARATORS = "\t;,| "
_SAMPLE = 2**18
_NUMBER = re.compile(
    r"[-+\u2212]?(([\d.,' \xa0\u202f]*\d[.,]?)([eE][-+]?\d+)?|nan|inf(inity)?)", re.I
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("tfpipe.windows", _as_windows_1252)


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_text(path: Path) -> TextIO:
    """Open text however it was saved: gzipped, UTF-8, UTF-16 or Windows-1252, any line end."""
    raw = gzip.GzipFile(path) if is_gzipped(path) else path.open("rb")
    start = raw.peek(4)[:4]
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8")
    if encoding == "utf-8" and len(start) == 4 and start.count(0) == 2:
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    return io.TextIOWrapper(raw, encoding, "tfpipe.windows" if "8" in encoding else "strict")


@dataclass(frozen=True)
class CsvLayout:
    """The rows start after `header_line` lines. `names` has "" where a column has no name."""

    separator: str
    quoted: bool
    header_line: int
    names: list[str]
    sample: list[list[str]]

    def records(self, lines: Iterable[str], first_line: int, path: Path) -> Iterator[Record]:
        """Yield each row with its line. Blank rows and comments are no rows."""
        width = len(self.names)
        for line, cells in _split(lines, self.separator, self.quoted, first_line, path):
            filled = _filled_width(cells)
            if not filled or (cells[0].lstrip().startswith(COMMENT) and self._is_note(cells)):
                continue
            if filled > width or len(cells) < _filled_width(self.names):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells, but the header in line "
                    f"{self.header_line} has {_filled_width(self.names)}. "
                    f"The line starts {self.separator.join(cells)[:60]!r}."
                )
            yield line, (cells + [""] * width)[:width]

    def _is_note(self, cells: list[str]) -> bool:
        """A row may start with `#`, as a colour or a spreadsheet's `#VALUE!` does."""
        if len(cells) < _filled_width(self.names):
            return True
        first = [row[0] for row in self.sample[:20] if not row[0].lstrip().startswith(COMMENT)]
        return cells[0].lstrip().startswith(("# ", "//")) and all(map(is_number, first or [""]))


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, in any country's spelling."""
    return bool(_NUMBER.fullmatch(cell.strip())) and cell.count(".") * cell.count(",") < 4


def detect_layout(path: Path, wanted: Sequence[str] | None) -> CsvLayout:
    """Find the layout from the start of the file."""
    with open_text(path) as file:
        lines = file.readlines(_SAMPLE)
        lines += [line for _ in range(20 - len(lines)) if (line := file.readline(MAX_CELL))]
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not an HDF5, Parquet, ROOT or text file.")
    if not any(line.strip() for line in lines):
        raise DataError(f"{path} is empty: it has no header.")
    if declared := re.fullmatch(r'"?sep=(.)"?', lines[0].rstrip("\n"), re.I):  # Excel's hint
        lines[0] = "\n"
    separator = declared[1] if declared else _detect_separator(lines)
    # Tab-separated exports often leave quotes in text as they are.
    quoted = separator != "\t" or _quotes_are_regular(lines)
    rows = _sample_rows(lines, separator, quoted)
    index = _header_index(rows, wanted, path)
    header_line, header = rows[index]
    names = [cell.strip() for cell in header]
    names[0] = names[0].lstrip("# ") or names[0]
    header_line += sum(cell.count("\n") for cell in header)
    below = [cells for _, cells in rows[index + 1 :]]
    names += [""] * (_usual(map(len, below), len(names)) - len(names))
    if len(names) > _filled_width(names) < _usual(map(_filled_width, below), 0):
        raise DataError(
            f"{path}: the rows have more cells than the header in line {header_line} has names. "
            "If commas mark both columns and decimals, quote the numbers or use semicolons."
        )
    sample = [(cells + [""] * len(names))[: len(names)] for cells in below[:2000]]
    return CsvLayout(separator, quoted, header_line, names, sample)


def _split(
    lines: Iterable[str], separator: str, quoted: bool, first_line: int, path: Path | None
) -> Iterator[Record]:
    """Without a path to blame, bad quoting is let through: a sample may end inside a cell."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    if separator == " ":
        lines = (re.sub(r"^# +", "#", line.strip()) + "\n" for line in lines)
    elif quoted:  # padding after a closing quote
        padding = re.compile(rf'(?<=[^"{re.escape(separator)}]") +(?={re.escape(separator)}|$)')
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=path is not None,
    )
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Is a quote left open?") from error


def _sample_rows(lines: list[str], separator: str, quoted: bool) -> list[Record]:
    return [row for row in _split(lines, separator, quoted, 1, None) if _filled_width(row[1])]


def _filled_width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _usual(values: Iterable[int], default: int) -> int:
    """The most common value; of equally common ones, the largest."""
    counts = Counter(values)
    return max(counts, key=lambda value: (counts[value], value), default=default)


def _detect_separator(lines: list[str]) -> str:
    """Choose the separator that gives most rows one width, and a row of names of that width."""
    best, best_score = ",", 0.0
    for separator in _SEPARATORS:
        rows = [cells for _, cells in _sample_rows(lines[:500], separator, True)]
        data = [cells for cells in rows if not cells[0].startswith(COMMENT)] or rows
        width = _usual(map(len, data), 1)
        if width < 2 or (separator == " " and (best_score or not any(map(is_number, data[-1])))):
            continue
        named = any(_could_be_header(cells, width) for cells in rows[:100])
        score = sum(len(cells) == width for cells in data) / len(data) + named
        if score > best_score + 0.1:
            best, best_score = separator, score
    # One column of numbers with decimal commas has no row of two names.
    one_column = best == "," and best_score <= 1 and is_number(lines[-1]) and "," not in lines[0]
    return ";" if one_column else best


def _quotes_are_regular(lines: list[str]) -> bool:
    cells = (cell.strip() for line in lines for cell in line.split("\t"))
    return not any(re.fullmatch(r'"[^"]*"[^"].*', cell) for cell in cells)


def _could_be_header(cells: list[str], width: int) -> bool:
    names = [cell.strip() for cell in cells if cell.strip()]
    if names == [str(index) for index in range(len(names))] and len(names) >= max(2, width - 1):
        return True  # pandas numbers columns that have no names
    # One name may be missing: above an index, or after a trailing separator.
    filled = len(names) >= min(width, max(2, width - 1)) or (len(cells) == 2 and cells[0] == "")
    return filled and not all(map(is_number, names))


def _header_index(rows: list[Record], wanted: Sequence[str] | None, path: Path) -> int:
    """The header is the first row of names that is as wide as the table."""
    data = [cells for _, cells in rows if not cells[0].startswith(COMMENT)]
    padded = _usual(map(len, data), 1)
    width = max((_filled_width(cells) for cells in data if len(cells) == padded), default=1)
    asked = {name.casefold() for name in wanted or ()}
    candidates = []
    for index, (_, cells) in enumerate(rows):
        if _could_be_header(cells, width) and _filled_width(cells) >= width:
            if asked & {cell.strip("# \t").casefold() for cell in cells}:
                return index
            candidates.append(index)
        elif _filled_width(cells) and all(is_number(cell) for cell in cells if cell.strip()):
            break  # the data have begun
    plain = [index for index in candidates if not rows[index][1][0].startswith(COMMENT)]
    if not candidates:
        raise DataError(f"{path} has no header: no row above the data names all {width} columns.")
    # NumPy writes the header as the last comment.
    commented = [index for index in candidates if index not in plain]
    if commented and (not plain or any(map(is_number, rows[plain[0]][1]))):
        above = [index for index in commented if not plain or index < plain[0]]
        if above:
            return above[-1]
    return plain[0]
