"""The preprocessed file: the vocabulary, and either tables of pairs or the corpus to draw from."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.embeddings.builders import EMPTY, SkipGramTable, cbow_table, skipgram_table
from tfpipe.embeddings.corpus import broken_up, end_to_end
from tfpipe.embeddings.settings import DataSettings
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5

TABLES, CORPUS = ("embedding_tables", 1), ("embedding_corpus", 1)

_ROWS_AT_ONCE = 2**20


def write_prepared(
    target: Path,
    walks: Jagged,
    vocabulary: list[str],
    held_out: Array,
    data: DataSettings,
    is_drawn: bool,
) -> str:
    # Rare tokens go first, counted over all walks, so that all splits share one vocabulary.
    counts = np.bincount(np.asarray(walks.values), minlength=len(vocabulary))
    kept = np.flatnonzero(counts >= data.min_count)
    if is_drawn:  # the rows of frequent tokens then lie together
        kept = kept[np.argsort(-counts[kept], kind="stable")]
    numbers = np.full(len(vocabulary) + 1, EMPTY, np.int32)
    numbers[kept] = np.arange(len(kept))
    tokens = numbers[np.asarray(walks.values)]
    rare = np.flatnonzero(tokens == EMPTY)
    walks = Jagged(np.delete(tokens, rare), walks.offsets - np.searchsorted(rare, walks.offsets))
    with h5py.File(target, "w") as file:
        content = (_write_corpus if is_drawn else _write_tables)(file, walks, data)
        file["counts"] = counts[kept]
        file["held_out"] = numbers[np.minimum(held_out, len(vocabulary))]  # -1: not in training
        names = [vocabulary[token] for token in kept]
        write_header(file, *(CORPUS if is_drawn else TABLES), {"vocabulary": names})
    return f"{content} over {len(names):,} tokens"


def _is_held_out(rows: int, data: DataSettings) -> Array:
    chances = random_uniform(derive_key(data.seed, "valid"), np.arange(rows))
    return chances < data.validation_fraction


def _no_pairs(split: str) -> DataError:
    return DataError(
        f"The {split} table is empty. Lower data.min_count, or change data.validation_fraction."
    )


def _write_tables(file: h5py.File, walks: Jagged, data: DataSettings) -> str:
    valid = _is_held_out(len(walks), data)
    build = skipgram_table if data.method == "skipgram" else cbow_table
    for split, rows in (("train", walks[~valid]), ("valid", walks[valid])):
        table = build(
            rows, data.window, sample=data.sample, dynamic=data.dynamic_window, seed=data.seed
        )
        if not len(table.center):
            raise _no_pairs(split)
        file.create_group(split).update(table._asdict())
    return f"{len(file['train/center']):,} training rows"


def _write_corpus(file: h5py.File, walks: Jagged, data: DataSettings) -> str:
    """The held-out sentences choose the epoch and score the model by turns."""
    walks = broken_up(walks)
    held = _is_held_out(len(walks), data)
    test = held & (np.cumsum(held) % 2 == 0)
    for split, chosen in (("train", ~held), ("valid", held & ~test), ("test", test)):
        if split != "test" and not (walks.lengths[chosen] > 1).any():
            raise _no_pairs(split)
        file[split] = end_to_end(walks, chosen)
    return f"{walks.lengths[~held].sum():,} training words"


class Prepared:
    def __init__(self, path: Path, data: DataSettings) -> None:
        self.path, self._data = path, data
        with open_hdf5(path) as file:
            self.counts: Array = file["counts"][()]
            self.held_out: Array = file["held_out"][()]
            self.is_drawn = "test" in file
            self.training_words = len(file["train"]) if self.is_drawn else 0
        self.names: list[str] = read_header(path, *(CORPUS if self.is_drawn else TABLES))[
            "vocabulary"
        ]
        self.by_frequency = np.argsort(-self.counts, kind="stable")

    def corpus(self, split: str) -> Array:
        with open_hdf5(self.path) as file:
            return file[split][()]

    def pairs(self, split: str) -> Iterator[SkipGramTable]:
        """One draw of a split's pairs. Tables have no "test", and give "valid" for it."""
        data = self._data
        with open_hdf5(self.path) as file:
            stored = file[split if split in file else "valid"]
            for start in range(
                0, len(stored if self.is_drawn else stored["center"]) or 1, _ROWS_AT_ONCE
            ):
                rows = slice(start, start + _ROWS_AT_ONCE)
                if self.is_drawn:
                    yield skipgram_table(
                        stored[rows][None],
                        data.window,
                        sample=data.sample,
                        dynamic=data.dynamic_window,
                        seed=start,
                    )
                    continue
                center, context, distance = (stored[name][rows] for name in SkipGramTable._fields)
                filled = (context != EMPTY).reshape(len(center), -1)
                center, used = np.repeat(center, filled.sum(axis=1)), filled.ravel()
                yield SkipGramTable(center, context.ravel()[used], distance.ravel()[used])
