"""Text as lists of UTF-8 bytes, which need no Python object per protein."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array, Jagged


def from_bytes(cells: Sequence[bytes] | Array) -> Jagged:
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    return Jagged.from_lengths(np.frombuffer(b"".join(cells), np.uint8), lengths)


def from_strings(texts: Sequence[str] | Array) -> Jagged:
    return from_bytes([text.encode() for text in texts])


def to_arrow(texts: Jagged) -> pa.Array:
    buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(np.ascontiguousarray(texts.values))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def to_strings(texts: Jagged) -> Array:
    return to_arrow(texts).to_numpy(zero_copy_only=False)


def first_invalid(texts: Jagged) -> int | None:
    """The first row that is no UTF-8."""
    beyond_ascii = np.flatnonzero(np.asarray(texts.values) >= 0x80)
    rows = np.unique(np.searchsorted(texts.offsets, beyond_ascii, "right") - 1)
    for row in rows.tolist():
        try:
            texts[row].tobytes().decode()
        except UnicodeDecodeError:
            return row
    return None


def one_byte_per_character(texts: Jagged) -> Jagged:
    """Keep the first byte of each character, so that lengths count characters."""
    values = np.asarray(texts.values)
    if not len(values) or values.max() < 0x80:
        return texts
    is_first = (values & 0xC0) != 0x80  # the further bytes of a character start with the bits 10
    offsets = np.append(0, np.cumsum(is_first))[texts.offsets]
    return Jagged(values[is_first], offsets)
