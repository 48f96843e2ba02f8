"""From walks or sentences to skip-gram and CBOW tables, with gensim's definitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array, Column, ColumnLike, Jagged
from tfpipe.base.errors import DataError, check_integer, check_number
from tfpipe.embeddings.limits import MAX_WINDOW
from tfpipe.order.hashing import derive_key, random_below, random_uniform
from tfpipe.sources.memory import as_column

EMPTY = -1
MAX_TOKEN = 2**31 - 1


class SkipGramTable(NamedTuple):
    """One row per pair of a centre and a context token, which lies `distance` places from it."""

    center: Array
    context: Array
    distance: Array


class CBOWTable(NamedTuple):
    """One row per centre, with a slot of `context` and `distance` for each place in its window."""

    context: Array
    distance: Array
    center: Array


class SkipGramTableOfWords(SkipGramTable):
    """A skip-gram table that was made from words. Its token `i` is the word `vocabulary[i]`."""

    vocabulary: list[str]


class CBOWTableOfWords(CBOWTable):
    """A CBOW table that was made from words. Its token `i` is the word `vocabulary[i]`."""

    vocabulary: list[str]


def cbow_table(
    walks: ColumnLike,
    window: int = 5,
    *,
    min_count: int = 1,
    sample: float = 0.0,
    dynamic: bool = False,
    seed: int = 0,
    vocabulary: Sequence[str] = (),
) -> CBOWTable:
    """Return one row per centre that has any context, with `2 * window` slots in reading order.

    An empty slot has context -1 and distance 0. As in gensim, rare and subsampled tokens are
    removed first, so that their neighbours move closer.

    Args:
        walks: token numbers, as a matrix padded with -1 or as lists. No window crosses the end of a
            row or a -1. Or lists of words, for which the table also has a `.vocabulary`.
        window: the largest distance between a centre and its context.
        min_count: tokens that occur less often are removed.
        sample: gensim's threshold for thinning out frequent tokens, such as 1e-3; 0 keeps all.
        dynamic: whether each centre draws its own window from 1 to `window`.
        seed: fixes subsampling and dynamic windows.
        vocabulary: words whose numbers are fixed. Others are numbered as they appear.
    """
    window = check_integer("window", window, 1, MAX_WINDOW)
    seed = check_integer("seed", seed, 0, 2**64 - 1)
    numbered, words = _numbered(as_column(walks, "walks"), vocabulary)
    tokens, runs = _flatten(numbered)
    chance = keep_probabilities(
        np.bincount(tokens),
        check_integer("min_count", min_count, 0),
        check_number("sample", sample, zero=True),
    )
    places = _surviving_places(tokens, chance, seed)
    tokens = tokens[places]
    runs = runs[places]
    reach = random_below(derive_key(seed, "window"), places, window) + 1 if dynamic else window

    offsets = np.array([*range(-window, 0), *range(1, window + 1)], np.int32)
    context = _context_by_slot(tokens, runs, offsets, reach)
    used = (context != EMPTY).any(axis=0)
    context = np.ascontiguousarray(context.T[used])
    distance = np.where(context == EMPTY, np.int32(0), offsets)
    columns = (context, distance, tokens[used])
    if words is None:
        return CBOWTable(*columns)
    table = CBOWTableOfWords(*columns)
    table.vocabulary = words
    return table


def skipgram_table(
    walks: ColumnLike,
    window: int = 5,
    *,
    min_count: int = 1,
    sample: float = 0.0,
    dynamic: bool = False,
    seed: int = 0,
    vocabulary: Sequence[str] = (),
) -> SkipGramTable:
    """Return one row per pair of a centre and a context token.

    Args:
        walks: token numbers, as a matrix padded with -1 or as lists. Or lists of words, for which
            the table also has a `.vocabulary`.
        window: the largest distance between a centre and its context.
        min_count, sample: remove rare tokens and thin out frequent ones, as in `cbow_table`.
        dynamic: whether each centre draws its window from 1 to `window`.
        seed: fixes subsampling and dynamic windows.
        vocabulary: words whose numbers are fixed. Others are numbered as they appear.
    """
    table = cbow_table(
        walks,
        window,
        min_count=min_count,
        sample=sample,
        dynamic=dynamic,
        seed=seed,
        vocabulary=vocabulary,
    )
    filled = table.context != EMPTY
    center = np.repeat(table.center, filled.sum(axis=1))
    columns = (center, table.context[filled], table.distance[filled])
    if not isinstance(table, CBOWTableOfWords):
        return SkipGramTable(*columns)
    pairs = SkipGramTableOfWords(*columns)
    pairs.vocabulary = table.vocabulary
    return pairs


def keep_probabilities(counts: Array, min_count: int, sample: float) -> Array:
    """The chance that each token survives `min_count` and subsampling."""
    counts = np.where(counts >= min_count, counts, 0)
    if not sample:
        return (counts > 0).astype(np.float64)
    # From 1 on, gensim takes `sample` for the count at which thinning starts.
    is_share = sample < 1
    threshold = sample * counts.sum() if is_share else int(sample * (3 + math.sqrt(5)) / 2)
    ratio = np.divide(threshold, counts, out=np.zeros(len(counts)), where=counts > 0)
    return np.minimum(np.sqrt(ratio) + ratio, 1)


def _surviving_places(tokens: Array, chance: Array, seed: int) -> Array:
    """Draw the places whose token stays, given each token's `chance` to."""
    draws = random_uniform(derive_key(seed, "sample"), np.arange(len(tokens)))
    return np.flatnonzero(draws < chance[tokens])


def _context_by_slot(tokens: Array, runs: Array, offsets: Array, reach: Array | int) -> Array:
    """Return (slot, centre): the token at each offset, or `EMPTY` beyond the run or the reach."""
    window = len(offsets) // 2
    context = np.empty((len(offsets), len(tokens)), np.int32)
    padded_tokens = np.pad(tokens, window, constant_values=-1)
    padded_runs = np.pad(runs, window, constant_values=-1)
    for slot, offset in enumerate(offsets):
        shifted = slice(window + offset, window + offset + len(tokens))
        near = (padded_runs[shifted] == runs) & (abs(offset) <= reach)
        context[slot] = np.where(near, padded_tokens[shifted], EMPTY)
    return context


def _numbered(column: Column, known: Sequence[str]) -> tuple[Column, list[str] | None]:
    """Rows of words as rows of numbers, with the word of each number. Numbers stay as they are."""
    if not column.dtype.hasobject:
        return column, None
    if column.ndim != 2:
        raise DataError("Each row must be a list of words. Split the lines first: line.split().")
    if not isinstance(column, Jagged):
        column = Jagged.from_lengths(column.ravel(), np.full(len(column), column.shape[1]))
    if len(set(known)) < len(known):
        raise DataError("vocabulary lists a word twice.")
    if np.ma.is_masked(column.values):
        raise DataError("A word is null. Leave it out of its row.")
    words = np.concatenate([np.array(known, object), np.asarray(column.values)])
    coded = pa.array(words, pa.large_string()).dictionary_encode()
    tokens = coded.indices.to_numpy()[len(known) :]
    return Jagged(tokens, column.offsets), coded.dictionary.to_pylist()


def _flatten(column: Column) -> tuple[Array, Array]:
    """All tokens, and for each the number of the unbroken run that it is in."""
    values = column.values if isinstance(column, Jagged) else column
    if (
        isinstance(values, Jagged)
        or column.ndim != 2
        or (values.size and values.dtype.kind not in "iu")
    ):
        raise DataError(
            f"walks must be rows of token numbers or of words, got {values.dtype} of rank "
            f"{column.ndim}."
        )
    if isinstance(column, Jagged):
        lengths = column.lengths
    else:
        lengths = np.full(len(column), column.shape[1])
    values = values.ravel()
    if values.size and not EMPTY <= int(values.min()) <= int(values.max()) <= MAX_TOKEN:
        raise DataError(
            f"walks run from {values.min()} to {values.max()}, beyond -1 to {MAX_TOKEN}."
        )
    tokens = values.astype(np.int32)
    runs = np.repeat(np.arange(len(lengths)), lengths) + np.cumsum(tokens == EMPTY)
    return tokens[tokens != EMPTY], runs[tokens != EMPTY]
