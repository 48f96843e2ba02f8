"""The preprocessed file: the vocabulary, and either tables of pairs or the corpus to draw from."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.embeddings.builders import EMPTY, SkipGramTable, cbow_table, skipgram_table
from tfpipe.embeddings.corpus import broken_up, end_to_end
from tfpipe.embeddings.settings import DataSettings, EmbeddingSettings
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.recipes.splitting import Role, stopping_draws
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5

TABLES = ("embedding_tables", 1)
CORPUS = ("embedding_corpus", 1)

_ROWS_AT_ONCE = 2**20


def write_prepared(
    target: Path,
    walks: Jagged,
    vocabulary: list[str],
    held_out: Array,
    settings: EmbeddingSettings,
) -> str:
    """Drop the rare tokens, split the walks and write the file. Return a line on what it holds."""
    data = settings.data
    is_drawn = data.is_drawn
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
        write_walks = _write_corpus if is_drawn else _write_tables
        content = write_walks(file, walks, settings)
        file["counts"] = counts[kept]
        file["held_out"] = numbers[np.minimum(held_out, len(vocabulary))]  # -1: not in training
        names = [vocabulary[token] for token in kept]
        format_ = CORPUS if is_drawn else TABLES
        write_header(file, *format_, {"vocabulary": names})
    return f"{content} over {len(names):,} tokens"


def _rows_by_group(count: int, settings: EmbeddingSettings) -> dict[str, Array]:
    """Which walks go into each group of the file. Test rows that also stop are "valid"."""
    rows = np.arange(count)
    draws = random_uniform(derive_key(settings.data.seed, "valid"), rows)
    split = settings.split
    if settings.has_older_split and split.stopping:  # the held-out ones stop and test by turns
        is_held_out = draws < settings.data.validation_fraction
        by_turns = np.where(np.cumsum(is_held_out) % 2, Role.STOPPING, Role.TEST)
        roles = np.where(is_held_out, by_turns, Role.TRAINING)
    else:
        roles = split.roles(draws, stopping_draws(rows))
    groups = {"train": roles == Role.TRAINING}
    if not split.stopping:
        return groups | {"valid": roles == Role.TEST}
    return groups | {"valid": roles == Role.STOPPING, "test": roles == Role.TEST}


def _no_pairs(group: str) -> DataError:
    return DataError(
        f"The {group} table is empty. Lower data.min_count, or change training.test_fraction and "
        "training.stopping_fraction."
    )


def _write_tables(file: h5py.File, walks: Jagged, settings: EmbeddingSettings) -> str:
    """Write a table for each group of walks, and say how many rows train."""
    data = settings.data
    build = skipgram_table if data.method == "skipgram" else cbow_table
    for group, rows in _rows_by_group(len(walks), settings).items():
        table = build(
            walks[rows],
            data.window,
            sample=data.sample,
            dynamic=data.dynamic_window,
            seed=data.seed,
        )
        if len(table.center):
            file.create_group(group).update(table._asdict())
        elif group != "test" or settings.split.test:
            raise _no_pairs(group)
    return f"{len(file['train/center']):,} training rows"


def _write_corpus(file: h5py.File, walks: Jagged, settings: EmbeddingSettings) -> str:
    """Write each group of walks end to end, and say how many words train."""
    walks = broken_up(walks)
    groups = _rows_by_group(len(walks), settings)
    for group, rows in groups.items():
        if group != "test" and not (walks.lengths[rows] > 1).any():
            raise _no_pairs(group)
        file[group] = end_to_end(walks, rows)
    return f"{walks.lengths[groups['train']].sum():,} training words"


class Prepared:
    """Reads a file that `write_prepared` wrote.

    Attributes:
        names, counts: the name of each token, and how often it occurs.
        by_frequency: the tokens, from the most frequent to the rarest.
        held_out: the held-out triples, with -1 for a name that training lacks.
        is_drawn: whether the file holds a corpus to draw pairs from, in place of tables.
        training_words: the length of the training corpus, or 0 for tables.
    """

    def __init__(self, path: Path, data: DataSettings) -> None:
        self.path = path
        self._data = data
        with open_hdf5(path) as file:
            self.counts: Array = file["counts"][()]
            self.held_out: Array = file["held_out"][()]
            self.is_drawn = isinstance(file["train"], h5py.Dataset)
            self.training_words = len(file["train"]) if self.is_drawn else 0
        format_ = CORPUS if self.is_drawn else TABLES
        self.names: list[str] = read_header(path, *format_)["vocabulary"]
        self.by_frequency = np.argsort(-self.counts, kind="stable")

    def corpus(self, split: str) -> Array:
        with open_hdf5(self.path) as file:
            return file[split][()]

    def pairs(self, split: str) -> Iterator[SkipGramTable]:
        """One draw of a split's pairs. Tables without a "test" give "valid" for it."""
        data = self._data
        with open_hdf5(self.path) as file:
            stored = file[split if split in file else "valid"]
            length = len(stored if self.is_drawn else stored["center"])
            for start in range(0, max(length, 1), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                if self.is_drawn:
                    yield skipgram_table(
                        stored[rows][None],
                        data.window,
                        sample=data.sample,
                        dynamic=data.dynamic_window,
                        seed=start,
                    )
                else:
                    yield _stored_pairs(stored, rows)


def _stored_pairs(table: h5py.Group, rows: slice) -> SkipGramTable:
    """Read some rows of a skip-gram or CBOW table as pairs."""
    center, context, distance = (table[name][rows] for name in SkipGramTable._fields)
    filled = (context != EMPTY).reshape(len(center), -1)
    center = np.repeat(center, filled.sum(axis=1))
    used = filled.ravel()
    return SkipGramTable(center, context.ravel()[used], distance.ravel()[used])
