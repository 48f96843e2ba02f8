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
    """From the start of the file. `wanted` are names that its header is likely to have."""
    dialect, rows = _first_rows(path, options)
    if options.header is None and options.columns:
        has_header = [cell.strip() for cell in rows[0][1]] == list(options.columns)
    else:
        has_header = options.header is not False
    if not has_header:
        width = _usual(filled_width(cells) for _, cells in rows if not is_comment(cells))
        names = options.columns or [f"column_{index + 1}" for index in range(width)]
        return _layout(dialect, rows[0][0] - 1, list(names), rows)
    is_stated = options.header and options.skip is not None
    index = 0 if is_stated or options.columns else _header_index(rows, options, set(wanted), path)
    line, header = rows[index]
    names = [cell.strip() for cell in options.columns or header]
    names[0] = names[0].lstrip("# ") or names[0]
    return _layout(dialect, line + "".join(header).count("\n"), names, rows[index + 1 :])


def _layout(dialect: Dialect, lines_above: int, names: list[str], rows: list[Record]) -> CsvLayout:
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
    skip = options.skip or 0
    with reading(path), open_text(path) as file:
        for _ in range(skip):
            file.readline()
        lines = file.readlines(_SAMPLE_CHARACTERS)
        lines += islice(file, max(0, 20 - len(lines)))
    if any("\0" in line for line in lines):
        raise DataError(f"{path} is not an HDF5, Parquet, ROOT or text file: it holds zero bytes.")
    separator = options.separator
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0], re.I)):  # from Excel
        lines[0] = "\n"
        separator = separator or hint[1]
    separator = separator or _separator(lines, options.header is False or bool(options.columns))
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
    """CleverCSV chooses among the marks that are common. It cannot tell a single column."""
    filled = [line for line in lines[:500] if line.strip()]
    data = [line for line in filled if not line.lstrip().startswith(COMMENT)] or filled
    if not headless and all(map(_ONE_NUMBER.fullmatch, data[1:] or [""])) and "," not in filled[0]:
        return ";"  # which leaves decimal commas alone
    common = [mark for mark in "\t;,|" if 4 * sum(mark in line for line in data) > len(data)]
    if len(common) > 1:
        from clevercsv import Detector

        found = Detector().detect("".join(line[:2000] for line in data[:100]), delimiters=common)
        return (found.delimiter or ",") if found else None
    if common or not data:
        return common[0] if common else ","
    words = data[-1].split()
    has_names = any(len(line.lstrip("# ").split()) == len(words) for line in filled[:1]) or any(
        len(row := line.split()) >= len(words) and not any(map(is_number, row)) for line in filled
    )
    is_aligned = len(words) > 1 and (headless or (any(map(is_number, words)) and has_names))
    return " " if is_aligned else ","


def _header_index(rows: list[Record], options: CsvOptions, wanted: set[str], path: Location) -> int:
    """The first row that spans the table, below any titles and comments."""
    table = [cells for _, cells in rows if not is_comment(cells)] or [rows[-1][1]]
    usual = _usual(map(len, table))
    width = max(filled_width(cells) for cells in table if len(cells) == usual)
    spanning = [index for index, (_, cells) in enumerate(rows) if filled_width(cells) >= width]
    body = [rows[index][1] for index in spanning[1:][-100:] if not is_comment(rows[index][1])]
    numeric = [_is_numeric(column) for column in zip_longest(*body, fillvalue="")]
    asked = {name.casefold() for name in wanted}
    above: list[int] = []
    for index in spanning:
        names = [cell.strip("# \t") for cell in rows[index][1]]
        if asked & {name.casefold() for name in names}:
            return index
        if any(numeric) and _holds_numbers(names, numeric):
            break
        above.append(index)
    plain = [index for index in above if not is_comment(rows[index][1])]
    if above and not plain:
        return above[-1]  # NumPy writes the header as the last comment
    if any(numeric):  # a row with gaps may only group the columns of the header below it
        plain.sort(key=lambda index: sum(not c.strip() for c in rows[index][1][:width]) > 1)
    first = plain[0] if plain else next(i for i in spanning if not is_comment(rows[i][1]))
    is_data = not plain or (not any(numeric) and _resembles_the_rest(rows, first))
    if is_data and not options.header:
        line, cells = rows[first]
        raise DataError(
            f"{path} seems to have no header: line {line} ({', '.join(cells)[:60]}) looks like "
            f"data. {_REMEDY}"
        )
    return first


def _is_numeric(column: Sequence[str]) -> bool:
    filled = [cell for cell in column if cell.strip() not in NULLS]
    return bool(filled) and 2 * sum(map(is_number, filled)) >= len(filled)


def _holds_numbers(names: list[str], numeric: list[bool]) -> bool:
    """Whether a row has no name above any column of numbers."""
    cells = [name for name, is_numeric in zip(names, numeric, strict=False) if is_numeric]
    if not all(is_number(cell) or cell in NULLS for cell in cells) or not any(cells):
        return False
    counted = [int(cell) if cell.isdecimal() else -1 for cell in cells if cell]
    # pandas numbers the columns that have no names, and wide tables have one for each year.
    digits = [name for name in names if name.isdecimal()]
    from_zero = digits == list(map(str, range(len(digits)))) and -1 not in counted
    is_all = len(digits) == len(list(filter(None, names)))
    years = (
        not is_all and counted == sorted(set(counted)) and 1800 <= counted[0] <= counted[-1] < 2200
    )
    return not (len(digits) > 1 and (years or (from_zero and (is_all or len(digits) > 2))))


def _resembles_the_rest(rows: list[Record], index: int) -> bool:
    """For a table of text alone, where no type sets the header apart."""
    line, cells = rows[index]
    line_before, before = rows[index - 1]
    if line_before == line - 1 and len(before) == 1 and not is_comment(before):
        return True  # the "title" may as well name a single column
    if len(rows) == index + 1:
        return any(is_number(cell) and not cell.strip().isdecimal() for cell in cells) or all(
            map(is_number, cells)
        )
    for place, cell in enumerate(cells):
        column = [row[place] for _, row in rows[index + 1 :] if place < len(row)]
        shapes = (re.sub(r"\d", "0", other) == re.sub(r"\d", "0", cell) for other in column)
        if cell.strip() and any(shapes) and (cell in column or re.search(r"\d", cell)):
            return True
    return False


def _usual(values: Iterable[int]) -> int:
    """The most common value; of equally common ones, the largest."""
    return max(multimode(values), default=0)
