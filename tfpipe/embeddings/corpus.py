"""Sentences or walks as one array of token numbers, with `EMPTY` after each."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.embeddings.builders import EMPTY
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

LONGEST_SENTENCE = 10_000  # as in gensim; a corpus on one line could not be split otherwise


def read_sentences(paths: Sequence[Location]) -> tuple[Jagged, list[str]]:
    """Read one sentence per line, split at white space. Return the tokens, and the word of each."""
    numbers = defaultdict[str, int](count().__next__)  # a new word gets the next number
    tokens = array("i")
    offsets = array("q", [0])
    for path in paths:
        before = len(tokens)
        with reading(path), open_text(path) as file:
            for line in file:
                if "\0" in line:
                    raise DataError(f"{path} is no text: it holds bytes of zero.")
                tokens.fromlist(list(map(numbers.__getitem__, line.split())))
                offsets.append(len(tokens))
        if len(tokens) == before:
            raise DataError(f"{path} holds no words.")
    return Jagged(np.frombuffer(tokens, np.int32), np.array(offsets)), list(numbers)


def broken_up(sentences: Jagged) -> Jagged:
    """Drop the empty sentences, and cut those over `LONGEST_SENTENCE` into several."""
    offsets = sentences.offsets
    long = np.flatnonzero(sentences.lengths > LONGEST_SENTENCE)
    cuts = [np.arange(offsets[row], offsets[row + 1], LONGEST_SENTENCE) for row in long]
    return Jagged(sentences.values, np.unique(np.concatenate([offsets, *cuts])))


def end_to_end(sentences: Jagged, chosen: Array) -> Array:
    """Join the sentences that the mask `chosen` marks, with `EMPTY` after each."""
    lengths = sentences.lengths
    tokens = sentences.values[np.repeat(chosen, lengths)].astype(np.int32, copy=False)
    return np.insert(tokens, np.cumsum(lengths[chosen]), EMPTY)
