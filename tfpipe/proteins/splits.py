"""Which proteins train, choose the epoch and test, and which terms the model predicts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.proteins import text
from tfpipe.proteins.files import open_proteins, terms_named_in
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import USUAL_FRACTION, ProteinSettings
from tfpipe.recipes.splitting import Role, stopping_draws
from tfpipe.sources.base import Source
from tfpipe.sources.combined import FilteredSource

Terms = Sequence[str] | None


class Splits:
    """The preprocessed proteins by their role.

    Args:
        settings: those of the version.
        files: the preprocessed files of each split.
        terms: those of a model that is trained already.

    Attributes:
        terms: the model's outputs, or `None` for files that number their labels.
        train: the training proteins, with the labels among those.
        frequencies: about the fraction of them that has each label.
    """

    def __init__(
        self, settings: ProteinSettings, files: Mapping[str, Sequence[Path]], terms: Terms = None
    ) -> None:
        self._settings = settings
        self._files = files
        self.terms = list(terms) if terms else self._frequent_terms()
        self.train = self.training(self.terms)
        self.frequencies = (self._counts(self.terms) + 0.5) / (len(self.train) + 1)

    def _frequent_terms(self) -> list[str] | None:
        """Return the terms that `min_count` proteins have. Only the training proteins count."""
        data = self._settings.data
        named = terms_named_in(self._files[data.train_split])
        if not named:
            return None
        counted = zip(named, self._counts(named), strict=True)
        frequent = [term for term, count in counted if count >= data.min_count]
        if not frequent:
            raise DataError(
                f"No term occurs in data.min_count = {data.min_count} training proteins."
            )
        return frequent

    def _counts(self, terms: Terms) -> Array:
        """Count the training proteins that have each term."""
        counts = np.zeros(self._width_of(terms), np.int64)
        for block in blocks(self.training(terms)):
            counts += np.bincount(block["labels"].values, minlength=len(counts))
        return counts

    def _width_of(self, terms: Terms) -> int:
        return len(terms) if terms else self._settings.data.num_annotations

    @property
    def width(self) -> int:
        return self._width_of(self.terms)

    @cached_property
    def all_terms(self) -> list[str] | None:
        """The model's terms, and then those that it lacks."""
        if not self.terms:
            return None
        named = terms_named_in(path for paths in self._files.values() for path in paths)
        return self.terms + sorted(set(named) - set(self.terms))

    @property
    def method(self) -> str:
        """How the test proteins were chosen."""
        data = self._settings.data
        if data.test_splits:
            return "files"
        return "clusters" if data.clusters else "chance"

    def training(self, terms: Terms) -> Source:
        return self._with_role(Role.TRAINING, terms)

    def stopping(self) -> Source:
        if name := self._settings.data.valid_split:
            return self._whole(name, self.terms)
        return self._with_role(Role.STOPPING, self.terms)

    def held_out(self, terms: Terms) -> dict[str, Source]:
        named = {name: self._whole(name, terms) for name in self._settings.data.test_splits}
        return named or {"test": self._with_role(Role.TEST, terms)}

    @cached_property
    def _training_hashes(self) -> Array:
        return np.unique(np.concatenate([_hashes(block) for block in blocks(self.train)]))

    @cached_property
    def _training_clusters(self) -> Array:
        return np.unique(np.concatenate([block["cluster"] for block in blocks(self.train)]))

    def is_in_training(self, block: Proteins) -> Array:
        """Whether each sequence is identical to a training one; without sequences, each vector."""
        return _is_among(_hashes(block), self._training_hashes)

    def shares_a_cluster(self, block: Proteins) -> Array:
        """Whether each protein is in the cluster of a training one."""
        if "cluster" not in block:
            return np.zeros(len(block["ind"]), bool)
        return _is_among(block["cluster"], self._training_clusters)

    def _whole(self, split: str, terms: Terms) -> Source:
        return open_proteins(self._files[split], self._width_of(terms), terms)

    def _with_role(self, role: Role, terms: Terms) -> Source:
        """Return the proteins of the training split that have this role."""
        proteins = self._whole(self._settings.data.train_split, terms)
        split = self._settings.split
        if not split.test and not split.stopping:
            return proteins

        def has_role(table: Columns) -> Array:
            return self._roles(np.asarray(table.get("cluster", table["ind"]))) == role

        part = FilteredSource(proteins, proteins, has_role)
        if not len(part):
            cause = "are in too few clusters" if self._settings.data.clusters else "are too few"
            raise DataError(
                f"{len(proteins)} proteins {cause}: none is left for {role.name.lower()}."
            )
        return part

    def _roles(self, ids: Array) -> Array:
        """Return the role of each protein, from its number or that of its cluster.

        Under `validation_fraction`, the lowest draws stop and the next ones test. The test rows
        start at the same draw under `stopping_fraction`, so that it never moves them.
        """
        split = self._settings.split
        older_fraction = self._settings.training.validation_fraction
        draws = random_uniform(derive_key("proteins"), ids)
        first_tested = (older_fraction or USUAL_FRACTION) if split.stopping else 0
        for_stopping = draws / (1 - split.test) if older_fraction else stopping_draws(ids)
        return split.roles((draws - first_tested) % 1, for_stopping)


def blocks(source: Source) -> Iterator[Proteins]:
    return (block for _, block in source.scan())


def _hashes(block: Proteins) -> Array:
    """Hash each protein's sequence, or its vector if it has no sequence."""
    contents = text.to_strings(block["sequence"]).tolist()
    if "embedding" in block:
        pairs = zip(contents, block["embedding"], strict=True)
        contents = [sequence or vector.tobytes() for sequence, vector in pairs]
    return np.fromiter(map(hash, contents), np.int64)


def _is_among(values: Array, ordered: Array) -> Array:
    # Without the last entry, the search gives no place beyond the end.
    places = np.searchsorted(ordered[:-1], values)
    return ordered[places] == values
