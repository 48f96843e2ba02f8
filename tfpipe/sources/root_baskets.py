"""Numbers and lists of numbers, straight from the baskets of a mapped ROOT file.

Nearly all branches are of these two forms. Unlike uproot's, this reader needs no lock, and inflates
with libdeflate, which is faster than zlib.
"""

import struct
from typing import Any, NamedTuple, TypeAlias

import deflate
import numpy as np
import uproot
import xxhash

from tfpipe.base.arrays import Array, Column, Jagged

Branch: TypeAlias = Any

# The start of a key: its stored size with the basket, the basket's unpacked size, and its own size.
_KEY = struct.Struct(">i2xi4xh")
# The end of a key: the number of entries, and where their values end, counted from the key's start.
_KEY_END = struct.Struct(">iix")
# Each compressed block begins with the algorithm, a version, and two sizes of three bytes.
_BLOCK_HEADER = 9
_BY_UPROOT = {b"XZ": uproot.LZMA(1), b"ZS": uproot.ZSTD(1), b"L4": uproot.LZ4(1)}


class _Basket(NamedTuple):
    """The bytes of the values, and where in them each entry begins, if that is stored."""

    entries: int
    values: Array
    starts: Array | None


class _Part(NamedTuple):
    """The values of some entries, and the length of each if they are lists."""

    values: Array
    lengths: Array


class Baskets:
    """Reads the baskets of one branch. Get one from `baskets_of`."""

    def __init__(self, branch: Branch, content: Array, counts: "Baskets | None") -> None:
        self._name = branch.name
        self._content = content
        self._counts = counts
        self._edges = np.array(branch.entry_offsets)
        self._places = branch.member("fBasketSeek")
        form = branch.interpretation
        self._has_lists = isinstance(form, uproot.AsJagged)
        self._header_bytes = form.header_bytes if self._has_lists else 0
        self._stored_type = (form.content if self._has_lists else form).from_dtype

    def read(self, start: int, stop: int) -> Column:
        """A range of entries that is not empty."""
        if stop > self._edges[-1]:
            raise ValueError(f"{self._name} has only {self._edges[-1]} entries, unlike its tree")
        first = np.searchsorted(self._edges, start, "right") - 1
        last = np.searchsorted(self._edges, stop, "left")
        parts = [self._part(index, start, stop) for index in range(first, last)]
        native_type = self._stored_type.newbyteorder("=")
        values = np.concatenate([part.values for part in parts], dtype=native_type)
        if not self._has_lists:
            return values
        return Jagged.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def _part(self, index: int, start: int, stop: int) -> _Part:
        """The entries of one basket that lie within a range."""
        begin, end = self._edges[index : index + 2].tolist()
        basket = _unpacked_basket(self._content, int(self._places[index]))
        low = max(start, begin) - begin
        high = min(stop, end) - begin
        item = self._stored_type.itemsize
        is_whole = self._has_lists or len(basket.values) == basket.entries * item
        if basket.entries != end - begin or not is_whole:
            raise ValueError(f"basket {index} of {self._name} does not hold {end - begin} entries")
        if not self._has_lists:
            return _Part(basket.values.view(self._stored_type)[low:high], np.empty(0, np.int64))
        edges = self._list_edges(basket, begin, end)[low : high + 1]
        values = basket.values[edges[0] : edges[-1]]
        if self._header_bytes:  # as each std::vector has
            list_starts = edges[:-1] - edges[0]
            values = np.delete(values, list_starts[:, None] + range(self._header_bytes))
        return _Part(values.view(self._stored_type), (np.diff(edges) - self._header_bytes) // item)

    def _list_edges(self, basket: _Basket, begin: int, end: int) -> Array:
        """Where the lists of a basket begin, and the last ends, in bytes.

        A file may leave that out, where it follows from the branch of counts.
        """
        item = self._stored_type.itemsize
        if basket.starts is not None:
            edges = np.append(basket.starts, len(basket.values))
        elif self._counts:
            counts = np.asarray(self._counts.read(begin, end), np.int64)
            edges = np.append(0, np.cumsum(counts * item))
        else:
            raise ValueError(f"{self._name} has neither offsets nor a branch of counts")
        sizes = np.diff(edges) - self._header_bytes
        if edges[0] or edges[-1] != len(basket.values) or ((sizes < 0) | (sizes % item > 0)).any():
            raise ValueError(f"the lists of {self._name} do not fit its values")
        return edges


def baskets_of(branch: Branch, content: Array) -> Baskets | None:
    """A reader for a branch of numbers or of lists of them.

    It is `None` for any other form, and for baskets that lie within the tree's own record.
    """
    form = branch.interpretation
    has_lists = type(form) is uproot.AsJagged
    numbers = form.content if has_lists else form
    if type(numbers) is not uproot.AsDtype or numbers.from_dtype.kind not in "biuf":
        return None
    if branch.embedded_baskets or (np.diff(branch.entry_offsets) <= 0).any():
        return None
    counting = branch.count_branch if has_lists else None
    if counting is None or counting is branch:  # `==` would compare their sub-branches
        return Baskets(branch, content, None)
    counts = baskets_of(counting, content)
    return Baskets(branch, content, counts) if counts else None


def _unpacked_basket(content: Array, place: int) -> _Basket:
    stored_size, size, key_size = _KEY.unpack_from(content.data, place)
    entries, values_end = _KEY_END.unpack_from(content.data, place + key_size - _KEY_END.size)
    stored = content[place + key_size : place + stored_size]
    unpacked = stored if len(stored) == size else _decompressed(stored.data)
    if len(unpacked) != size:
        raise ValueError(f"a basket has {len(unpacked)} of its {size} bytes")
    values = unpacked[: values_end - key_size]
    offsets = unpacked[values_end - key_size :]
    if not len(offsets):
        return _Basket(entries, values, None)
    return _Basket(entries, values, offsets.view(">i4")[1 : entries + 1] - np.int64(key_size))


def _decompressed(stored: memoryview) -> Array:
    """Unpack the compressed blocks of a basket, and join them."""
    blocks = []
    while stored:
        algorithm = bytes(stored[:2])
        end = _BLOCK_HEADER + int.from_bytes(stored[3:6], "little")
        size = int.from_bytes(stored[6:9], "little")
        block = stored[_BLOCK_HEADER:end]
        stored = stored[end:]
        if algorithm == b"L4":
            checksum = block[:8]
            block = block[8:]
            if xxhash.xxh64_digest(block) != checksum:
                raise ValueError("a basket has a wrong checksum")
        if algorithm == b"ZL":
            blocks.append(deflate.zlib_decompress(block, size))
        elif algorithm in _BY_UPROOT:
            blocks.append(_BY_UPROOT[algorithm].decompress(block, size))
        else:
            raise ValueError(f"a basket has the unknown compression {algorithm!r}")
    return np.frombuffer(blocks[0] if len(blocks) == 1 else b"".join(blocks), np.uint8)
