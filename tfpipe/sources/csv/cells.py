"""From the text of cells to numbers, without guessing."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.base.errors import DataError

NULLS = ("", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None")

_NUMBER = re.compile(
    r"[-+\u2212]?(([\d.,' \xa0\u202f]*\d[.,]?)([eE][-+]?\d+)?|nan|inf(inity)?)", re.I
)
_ONLY_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_ONLY_POINT = re.compile(r"[-+\u2212]?\d*\.\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_TYPES = (pa.int64(), pa.uint64(), pa.float64())


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, in any country's spelling."""
    return bool(_NUMBER.fullmatch(cell.strip())) and cell.count(".") * cell.count(",") < 4


def first_type(cells: Sequence[str]) -> pa.DataType:
    """The narrowest type that cells suggest. If half of them are numbers, the rest are typos."""
    filled = [cell.strip() for cell in cells if cell.strip() not in NULLS]
    if not filled:
        return pa.null()
    if all(cell.lower() in ("true", "false") for cell in filled):
        return pa.bool_()
    numbers = [cell for cell in filled if is_number(cell) and cell.count(".") < 2]
    return pa.int64() if 2 * len(numbers) >= len(filled) else pa.string()


def decimal_mark(cells: Sequence[str], separator: str) -> str | None:
    """Tell "," from "." by the cells that can be read in only one way. `None` if none can."""
    commas = [cell for cell in map(str.strip, cells) if _ONLY_COMMA.fullmatch(cell)]
    if not commas:
        return "."
    points = [cell for cell in map(str.strip, cells) if _ONLY_POINT.fullmatch(cell)]
    sure_commas = sum(not _MAYBE_THOUSANDS.fullmatch(cell) for cell in commas)
    sure_points = sum(not _MAYBE_THOUSANDS.fullmatch(cell) for cell in points)
    if sure_commas or sure_points:
        return "," if sure_commas > sure_points else "."
    return "," if separator == ";" and not points else None


def convert(
    cells: pa.Array, type_: pa.DataType, decimal: str, place: Callable[[int], str]
) -> pa.Array:
    """Convert text to `type_`, or to the next wider number that holds every cell."""
    cells = pc.utf8_trim_whitespace(cells)
    if type_ == pa.null():
        type_ = first_type(cells.unique().to_pylist()[:2000])
    if type_ == pa.string():
        return cells
    if type_ == pa.null():
        return pa.nulls(len(cells))
    text = _plainly_spelt(cells, decimal)
    candidates = _types_to_try(text, type_)
    for candidate in candidates:
        if _converts(text, candidate):
            return text.cast(candidate)
    row = _first_failure(text, candidates[-1])
    expected = f"a 64-bit number with the decimal mark {decimal!r} and no thousands separator"
    if type_ == pa.bool_():
        expected = "true or false"
    raise DataError(
        f"{place(row)}: {cells[row].as_py()!r} is not {expected}. Correct the cell, state "
        "csv: {decimal: ...}, or read the column as text with open_source(..., text=[name])."
    )


def _plainly_spelt(cells: pa.Array, decimal: str) -> pa.Array:
    """The cells as Arrow parses them: with nulls, a plain minus, no plus, and a decimal point."""
    text = pc.if_else(pc.is_in(cells, pa.array(NULLS)), None, cells)
    text = pc.utf8_ltrim(pc.replace_substring(text, "\u2212", "-"), "+")
    if decimal == ",":  # a point then must not parse
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


def _types_to_try(text: pa.Array, type_: pa.DataType) -> Sequence[pa.DataType]:
    """A type, and for a number the wider ones."""
    wider = _NUMBER_TYPES[_NUMBER_TYPES.index(type_) :] if type_ in _NUMBER_TYPES else (type_,)
    if type_ != pa.float64() and pc.all(pc.match_substring_regex(text, r"^-?\d+$")).as_py():
        return wider[:2]  # integers beyond 64 bits would lose digits as floats
    return wider


def _first_failure(text: pa.Array, type_: pa.DataType) -> int:
    """The first cell that does not convert, found by halving."""
    low = 0
    high = len(text)
    while high - low > 1:
        middle = (low + high) // 2
        if _converts(text[low:middle], type_):
            low = middle
        else:
            high = middle
    return low


def _converts(text: pa.Array, type_: pa.DataType) -> bool:
    try:
        text.cast(type_)
    except pa.ArrowInvalid:
        return False
    return True
