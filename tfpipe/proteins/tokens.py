"""Sequences to token ids: ESM-C's vocabulary, or the user's tokenizer."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfpipe.base.arrays import Array, Jagged, allocate
from tfpipe.base.errors import DataError
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.sources.memory import as_column

CLS = 0
PAD = 1
EOS = 2
UNKNOWN = 3
MASK = 32
VOCABULARY_SIZE = 33

_IDS = {ord(letter): 4 + index for index, letter in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO.-|")}
_TRANSLATION = bytes((_IDS | {ord("_"): MASK}).get(byte, UNKNOWN) for byte in range(256))
_TILE_BYTES = 2**20


def tokenize(residues: Jagged, starts: Array, max_len: int, padding: str) -> Array:
    """Return (rows, max_len + 2) uint8 ids for at most `max_len` residues from each row's start."""
    tokens = allocate((len(residues), max_len + 2), np.uint8)
    step = max(1, _TILE_BYTES // max_len)
    for first in range(0, len(tokens), step):
        tile = slice(first, first + step)
        _fill(tokens[tile], residues[tile], starts[tile], padding)
    return tokens


def count_unknown(residues: Jagged) -> int:
    return np.asarray(residues.values).tobytes().translate(_TRANSLATION).count(UNKNOWN)


def _fill(tokens: Array, residues: Jagged, starts: Array, padding: str) -> None:
    """Write cls, the residues from each start, eos and the padding into the rows of `tokens`."""
    max_len = tokens.shape[1] - 2
    filler = PAD if padding == "pad" else _IDS[ord("-")]
    kept = np.minimum(residues.lengths - starts, max_len)
    letters = b"".join([np.ascontiguousarray(residues.values).data, bytes(max_len)])
    ids = np.frombuffer(letters.translate(_TRANSLATION), np.uint8)
    # One copy of `max_len` bytes per row. What runs into the next protein is then replaced through
    # a bit mask, which NumPy vectorises where it does not a masked copy.
    window = sliding_window_view(ids, max_len)[residues.offsets[:-1] + starts]
    masks = sliding_window_view(np.repeat(np.array([255, 0], np.uint8), max_len), max_len)
    window ^= filler
    window &= masks[max_len - kept]
    window ^= filler
    tokens[:, 0] = CLS
    tokens[:, 1:-1] = window
    tokens[:, -1] = PAD
    eos_places = kept + 1 if padding == "pad" else -1
    tokens[np.arange(len(tokens)), eos_places] = EOS


class UserTokenizer:
    """Gives a callable's results one shape, which holds any sequence of `max_len`."""

    def __init__(self, function: Callable[[list[str]], Any], max_len: int) -> None:
        self._function = function
        self._lock = threading.Lock()  # many are not thread-safe
        # Two sequences of one length show whether the number of tokens depends on the letters.
        probes = (letters * max_len for letters in ("A", "MKWVTFISLLGHCYRQNDEPA"))
        plain, mixed = (self._call([probe[:max_len]])[0] for probe in probes)
        shape = np.shape(plain)
        if shape != np.shape(mixed) or isinstance(function, Tokenizer):
            # Subwords: at worst, each residue is a token.
            special_tokens = len(self._call(["W"])[0]) - 1
            shape = (max_len + special_tokens,)
        self._blank = np.zeros((0, *shape), np.asarray(plain).dtype)

    def __call__(self, sequences: list[str]) -> Array:
        """Return the ids in that shape, padded with the tokenizer's `pad_token_id` if need be."""
        if not sequences:
            return self._blank
        ids = self._call(sequences)
        if not isinstance(ids, Jagged) and ids.shape[1:] == self._blank.shape[1:]:
            return ids.astype(self._blank.dtype, copy=False)
        pad = getattr(self._function, "pad_token_id", None)
        if pad is not None and self._blank.ndim == 2:
            width = self._blank.shape[1]
            if not isinstance(ids, Jagged):
                ids = Jagged.from_lengths(ids.ravel(), np.full(len(ids), ids.shape[1]))
            if ids.lengths.max() <= width:
                return ids.pad(width, pad)[0].astype(self._blank.dtype)
        raise DataError(
            f"The tokenizer must give every sequence the shape {self._blank.shape[1:]}, which "
            "holds max_len residues. Let it pad to a fixed length, or give it a pad_token_id."
        )

    def _call(self, sequences: list[str]) -> Any:
        with self._lock:
            result = self._function(sequences)
        if isinstance(result, Mapping):
            result = result["input_ids"]
        ids = as_column(result, "The tokenizer's result")
        if len(ids) != len(sequences):
            raise DataError(f"The tokenizer gave {len(ids)} rows for {len(sequences)} sequences.")
        return ids
