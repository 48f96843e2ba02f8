"""The separator and header of a text table, or a refusal where the file leaves them open."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice, zip_longest
from statistics import multimode

from tfpipe.base.errors import DataError
from tfpipe.sources.csv.cells import NULLS, is_number
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.records import COMMENT, CsvLayout, Dialect, Record, filled_width, is_comment
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

_SAMPLE_CHARACTERS = 2**18
_SAMPLE_ROWS = 2000
_ONE_NUMBER = re.compile(r"\s*[-+\u2212]?\d*,?\d+([eE][-+]?\d+)?\s*")
_REMEDY = (
    "If it has no header, name its columns with csv: {columns: [...]}; else state its layout, as "
    "in csv: {separator: ',', skip: 0, header: true}."
)


def detect_layout(path: Location, options: CsvOptions, wanted: Iterable[str] = ()) -> CsvLayout:
    """Find the layout from the start of a file. `wanted` are names that its header may have."""
    dialect, rows = _first_rows(path, options)
    first_line, first_cells = rows[0]
    if options.header is None and options.columns:
        has_header = [cell.strip() for cell in first_cells] == list(options.columns)
    else:
        has_header = options.header is not False
    if not has_header:
        width = _usual(filled_width(cells) for _, cells in rows if not is_comment(cells))
        names = options.columns or [f"column_{index + 1}" for index in range(width)]
        return _layout(dialect, first_line - 1, list(names), rows)
    is_stated = options.header and options.skip is not None
    index = 0 if is_stated or options.columns else _header_index(rows, options, set(wanted), path)
    line, header = rows[index]
    names = [cell.strip() for cell in options.columns or header]
    names[0] = names[0].lstrip("# ") or names[0]
    last_header_line = line + "".join(header).count("\n")  # a quoted name may span lines
    return _layout(dialect, last_header_line, names, rows[index + 1 :])


def _layout(dialect: Dialect, lines_above: int, names: list[str], rows: list[Record]) -> CsvLayout:
    """The layout of a table with these names, given the first rows below its header."""
    below = [cells for _, cells in rows if not is_comment(cells) or len(cells) >= len(names)]
    if _usual(map(filled_width, below)) > len(names):
        raise DataError(
            f"{dialect.path}: the rows have more cells than the {len(names)} names of its columns. "
            "If commas mark both columns and decimals, quote the numbers or use semicolons."
        )
    names += [""] * (_usual(map(len, below)) - len(names))
    sample = [(cells + [""] * len(names))[: len(names)] for cells in below[:_SAMPLE_ROWS]]
    return CsvLayout(dialect, lines_above, names, sample)


def _first_rows(path: Location, options: CsvOptions) -> tuple[Dialect, list[Record]]:
    """Find out how the file is split into cells, and split its first rows."""
    skip = options.skip or 0
    with reading(path), open_text(path) as file:
        for _ in range(skip):
            file.readline()
        lines = file.readlines(_SAMPLE_CHARACTERS)
        lines += islice(file, max(0, 20 - len(lines)))
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not an HDF5, Parquet, ROOT or text file: it holds zero bytes.")
    separator = options.separator
    hint = re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.I) if lines else None  # from Excel
    if hint:
        lines[0] = "\n"
        separator = separator or hint[1]
    is_headless = options.header is False or bool(options.columns)
    separator = separator or _separator(lines, is_headless)
    if separator is None:
        raise DataError(f"{path} could be split in several ways. State csv: {{separator: ...}}.")
    # Tab-separated exports often leave quotes in text as they are.
    cells = (cell.strip() for line in lines if '"' in line for cell in line.split("\t"))
    quoted = separator != "\t" or not any(re.fullmatch(r'"[^"]*"[^"].*', cell) for cell in cells)
    dialect = Dialect(path, separator, quoted)
    rows = list(islice(dialect.split(lines, skip + 1, strict=False), _SAMPLE_ROWS + 100))
    if not rows:
        raise DataError(f"{path} is empty: it has no header.")
    return dialect, rows


def _separator(lines: list[str], headless: bool) -> str | None:
    """Guess the separator, or return `None` if several fit.

    CleverCSV chooses among the marks that are common. It cannot tell a single column.
    """
    filled = [line for line in lines[:500] if line.strip()]
    data = [line for line in filled if not line.lstrip().startswith(COMMENT)] or filled
    is_one_column = len(data) > 1 and all(map(_ONE_NUMBER.fullmatch, data[1:]))
    if not headless and is_one_column and "," not in filled[0]:
        return ";"  # which leaves decimal commas alone
    common = [mark for mark in "\t;,|" if 4 * sum(mark in line for line in data) > len(data)]
    if len(common) > 1:
        from clevercsv import Detector

        found = Detector().detect("".join(line[:2000] for line in data[:100]), delimiters=common)
        return (found.delimiter or ",") if found else None
    if common:
        return common[0]
    return " " if data and _is_aligned(filled, data[-1].split(), headless) else ","


def _is_aligned(lines: list[str], last_words: list[str], headless: bool) -> bool:
    """Whether spaces separate the columns, given the words of the last row."""
    if len(last_words) < 2:
        return False
    if headless:
        return True
    if not any(map(is_number, last_words)):
        return False
    if len(lines[0].lstrip("# ").split()) == len(last_words):
        return True
    # Below a title, any line that is wide enough and has no number may be the header.
    rows = (line.split() for line in lines)
    return any(len(row) >= len(last_words) and not any(map(is_number, row)) for row in rows)


def _header_index(rows: list[Record], options: CsvOptions, wanted: set[str], path: Location) -> int:
    """The first row that spans the table, below any titles and comments."""
    cells_of = [cells for _, cells in rows]
    table = [cells for cells in cells_of if not is_comment(cells)] or [cells_of[-1]]
    usual = _usual(map(len, table))
    width = max(filled_width(cells) for cells in table if len(cells) == usual)
    spanning = [index for index, cells in enumerate(cells_of) if filled_width(cells) >= width]
    last_rows = [cells_of[index] for index in spanning[1:][-100:]]
    body = [cells for cells in last_rows if not is_comment(cells)]
    numeric = [_is_numeric(column) for column in zip_longest(*body, fillvalue="")]
    asked = {name.casefold() for name in wanted}
    above: list[int] = []  # the spanning rows before the first that holds numbers
    for index in spanning:
        names = [cell.strip("# \t") for cell in cells_of[index]]
        if asked & {name.casefold() for name in names}:
            return index
        if any(numeric) and _holds_numbers(names, numeric):
            break
        above.append(index)
    plain = [index for index in above if not is_comment(cells_of[index])]
    if above and not plain:
        return above[-1]  # NumPy writes the header as the last comment
    if any(numeric):  # a row with gaps may only group the columns of the header below it
        plain.sort(key=lambda index: _has_gaps(cells_of[index][:width]))
    first = plain[0] if plain else next(i for i in spanning if not is_comment(cells_of[i]))
    is_data = not plain or (not any(numeric) and _resembles_the_rest(rows, first))
    if is_data and not options.header:
        line, cells = rows[first]
        raise DataError(
            f"{path} seems to have no header: line {line} ({', '.join(cells)[:60]}) looks like "
            f"data. {_REMEDY}"
        )
    return first


def _has_gaps(cells: Sequence[str]) -> bool:
    return sum(not cell.strip() for cell in cells) > 1


def _is_numeric(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if cell.strip() not in NULLS]
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)


def _holds_numbers(names: list[str], numeric: list[bool]) -> bool:
    """Whether a row has no name above any column of numbers."""
    cells = [name for name, is_numeric in zip(names, numeric, strict=False) if is_numeric]
    if not all(is_number(cell) or cell in NULLS for cell in cells) or not any(cells):
        return False
    return not _are_numbered_names(names, cells)


def _are_numbered_names(names: list[str], above_numbers: list[str]) -> bool:
    """Whether the numbers in a row are names after all.

    pandas numbers the columns that have no names, and wide tables have one for each year.
    """
    counted = [int(cell) if cell.isdecimal() else -1 for cell in above_numbers if cell]
    digits = [name for name in names if name.isdecimal()]
    if len(digits) < 2:
        return False
    are_all_digits = len(digits) == len([name for name in names if name])
    are_rising = counted == sorted(set(counted))
    if not are_all_digits and are_rising and 1800 <= counted[0] <= counted[-1] < 2200:
        return True
    count_from_zero = digits == list(map(str, range(len(digits)))) and -1 not in counted
    return count_from_zero and (are_all_digits or len(digits) > 2)


def _resembles_the_rest(rows: list[Record], index: int) -> bool:
    """Whether a row looks like data, in a table of only text, where no type marks a header."""
    line, cells = rows[index]
    line_before, before = rows[index - 1]
    if line_before == line - 1 and len(before) == 1 and not is_comment(before):
        return True  # the "title" may as well name a single column
    if len(rows) == index + 1:
        has_decimals = any(is_number(cell) and not cell.strip().isdecimal() for cell in cells)
        return has_decimals or all(map(is_number, cells))
    for place, cell in enumerate(cells):
        column = [row[place] for _, row in rows[index + 1 :] if place < len(row)]
        shapes = (re.sub(r"\d", "0", other) == re.sub(r"\d", "0", cell) for other in column)
        if cell.strip() and any(shapes) and (cell in column or re.search(r"\d", cell)):
            return True
    return False


def _usual(values: Iterable[int]) -> int:
    """The most common value; of equally common ones, the largest."""
    return max(multimode(values), default=0)
