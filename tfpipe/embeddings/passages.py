"""Passages of a corpus, with subsampling and windows drawn anew in each pass.

Whether a word stays, and how far it sees, follows from the pass and its place in the corpus. So
neighbouring passages agree, and a pass holds each pair once without any being stored.
"""

import math

import numpy as np
from numba import types

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.compiled import KEY, NUMBER, NUMBERS, inlined, kernel
from tfpipe.order.hashing import derive_key, random_bits
from tfpipe.order.permutation import compiled_random_bits
from tfpipe.pipeline.dataset import SourceDataset, StreamDataset
from tfpipe.pipeline.options import StreamOptions
from tfpipe.pipeline.streams import Picked
from tfpipe.sources.opening import open_source

PLACES = 32  # of the corpus in one passage

_ROWS = types.Array(types.int32, 2, "C")


def passage_dataset(
    corpus: Array, chances: Array, window: int, dynamic: bool, rows: int, options: StreamOptions
) -> StreamDataset:
    """Return a dataset of `(tokens, before, after)`, with so many `rows` of passages in a batch.

    `tokens[:, window + i]` is centre `i`. Its context is the `before[:, i]` tokens to its left and
    the `after[:, i]` to its right; both are 0 for the slots that a thinned passage leaves over.
    """
    count = math.ceil(len(corpus) / PLACES)
    limits = (chances * 2**32).astype(np.int64)
    key = derive_key(options.seed, "passages", options.kind)

    def draw(picked: Picked) -> Columns:
        starts = np.ascontiguousarray(picked.columns["start"], np.int64)
        tokens = np.zeros((len(starts), PLACES + 2 * window), np.int32)
        before, after = np.zeros((2, len(starts), PLACES), np.int32)
        pass_numbers = picked.positions // count
        keys = random_bits(key, pass_numbers)
        _draw(corpus, limits, starts, keys, window, dynamic, tokens, before, after)
        return {"tokens": tokens, "before": before, "after": after}

    source = open_source({"start": np.arange(count) * PLACES})
    return SourceDataset(source, options, rows, draw, lambda columns: tuple(columns.values()))


@inlined
def _stays(limit: int, key: np.uint64, place: int) -> bool:
    """Draw whether a word stays, by the low half of its place's bits. The rest draws its window."""
    return bool(np.int64(compiled_random_bits(key, place) & np.uint64(0xFFFFFFFF)) < limit)


@kernel(
    types.Array(types.int32, 1, "C", readonly=True),
    *(NUMBERS, NUMBERS, types.Array(KEY, 1, "C", readonly=True), NUMBER, types.boolean),
    *(_ROWS, _ROWS, _ROWS),
)
def _draw(
    corpus: Array,
    limits: Array,
    starts: Array,
    keys: Array,
    window: int,
    dynamic: bool,
    tokens: Array,
    before: Array,
    after: Array,
) -> None:
    """Fill `tokens`, `before` and `after` for the passages that begin at `starts`.

    A word stays if 32 random bits lie below its token's entry in `limits`. `keys` has the key of
    each passage's pass.
    """
    reach = np.full(PLACES, window)
    for row in range(len(starts)):
        key = keys[row]
        start = starts[row]
        run = 0  # the words that stay, since the sentence began
        # Go back for the context of the first centres.
        place = start - 1
        while run < window and place >= 0 and corpus[place] >= 0:
            if _stays(limits[corpus[place]], key, place):
                run += 1
                tokens[row, window - run] = corpus[place]
            place -= 1
        # Go through the passage, and on beyond it for the context of the last centres.
        filled = centres = 0
        for place in range(start, len(corpus)):
            token = corpus[place]
            is_inside = place < start + PLACES
            if not is_inside and (token < 0 or filled == centres + window):
                break
            if token < 0:
                run = 0
            elif _stays(limits[token], key, place):
                tokens[row, window + filled] = token
                for centre in range(max(0, filled - min(run, window)), min(filled, centres)):
                    after[row, centre] = min(filled - centre, reach[centre])
                if is_inside:
                    if dynamic:
                        reach[filled] = (
                            np.int64(compiled_random_bits(key, place) >> np.uint64(32)) % window + 1
                        )
                    before[row, filled] = min(run, reach[filled])
                    centres += 1
                filled = filled + 1
                run = run + 1
