"""Which proteins train, choose the epoch and test, and which terms the model predicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.proteins import text
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.packed import Proteins, stored_vocabulary
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.sources.base import Source
from tfpipe.sources.combined import FilteredSource


class Splits:
    """`terms` is `None` for files that number their labels."""

    def __init__(self, settings: ProteinSettings, files: Mapping[str, Sequence[Path]]) -> None:
        self._settings, self._files, data = settings, files, settings.data
        self._tests = [name for name in files if name not in (data.train_split, data.valid_split)]
        self.terms = _terms_in(files[data.train_split])
        counts = np.zeros(self.width, np.int64)
        for table in blocks(self._open(data.train_split, "train", self.terms)):
            counts += np.bincount(table["labels"].values, minlength=self.width)
        if self.terms:  # only the training proteins decide which terms are kept
            kept = counts >= data.min_count
            self.terms, counts = np.array(self.terms, object)[kept].tolist(), counts[kept]
            if not self.terms:
                raise DataError(
                    f"No term occurs in data.min_count = {data.min_count} training proteins."
                )
        self.train = self._open(data.train_split, "train", self.terms)
        self.frequencies = (counts + 0.5) / (len(self.train) + 1)

    @property
    def width(self) -> int:
        return len(self.terms) if self.terms else self._settings.data.num_annotations

    def valid(self) -> Source:
        data = self._settings.data
        role = None if data.valid_split else "valid"
        return self._open(data.valid_split or data.train_split, role, self.terms)

    def held_out(self, all_terms: bool = False) -> dict[str, Source]:
        """With `all_terms`, those that the model lacks are numbered after its own."""
        terms = self.terms
        if terms and all_terms:
            named = _terms_in(path for paths in self._files.values() for path in paths)
            terms = terms + sorted(set(named or ()) - set(terms))
        tests = {name: self._open(name, None, terms) for name in self._tests}
        return tests or {"test": self._open(self._settings.data.train_split, "test", terms)}

    @cached_property
    def _trained_on(self) -> Array:
        return np.unique(np.concatenate([_hashes(block) for block in blocks(self.train)]))

    def is_in_training(self, block: Proteins) -> Array:
        """Whether each sequence is identical to a training one."""
        places = np.searchsorted(self._trained_on[:-1], hashes := _hashes(block))
        return self._trained_on[places] == hashes

    def _open(self, split: str, role: str | None, terms: list[str] | None) -> Source:
        """A split; of the training split, the part that has this role."""
        proteins = open_proteins(self._files[split], len(terms) if terms else self.width, terms)
        training = self._settings.training
        valid = 0 if self._settings.data.valid_split else training.validation_fraction
        test = 0 if self._tests else training.test_fraction
        if role is None or valid + test == 0:
            return proteins
        edges = {"valid": (0, valid), "test": (valid, valid + test), "train": (valid + test, 1)}
        low, high = edges[role]

        def keep(table: Columns) -> Array:
            chance = random_uniform(derive_key("proteins"), np.asarray(table["ind"]))
            return (low <= chance) & (chance < high)

        part = FilteredSource(proteins, proteins, keep)
        if not len(part):
            raise DataError(f"{len(proteins)} proteins are too few: none is left for {role!r}.")
        return part


def blocks(source: Source) -> Iterator[Proteins]:
    return (block for _, block in source.scan())


def _terms_in(paths: Iterable[Path]) -> list[str] | None:
    return sorted({term for path in paths for term in stored_vocabulary(path) or ()}) or None


def _hashes(block: Proteins) -> Array:
    return np.fromiter(map(hash, text.to_strings(block["sequence"])), np.int64)
