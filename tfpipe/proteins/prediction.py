"""`Predict` for proteins: a score for each protein and term, also as CAFA takes them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.base.errors import DataError
from tfpipe.proteins import in_memory, text
from tfpipe.proteins.cafa import in_thousandths
from tfpipe.proteins.importing import unlabelled_blocks
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.scoring import Scorer
from tfpipe.proteins.settings import DataSettings
from tfpipe.proteins.vectors import Vectors, holds_vectors
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor


class ProteinPredictor(TablePredictor):
    """Predicts a table with one row for each protein and term."""

    def __init__(self, scorer: Scorer, data: DataSettings) -> None:
        self._scorer = scorer
        self._terms = pa.array(scorer.terms)
        self._data = data

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        """Score the proteins of the source's first file.

        Any further files hold their vectors, if that one does not.
        """
        path, *vector_files = (file.path for file in source.files)
        if holds_vectors(path):
            vector_files = [path]
        if bool(vector_files) != bool(self._data.embeddings):
            needed = "embeddings" if self._data.embeddings else "sequences"
            raise DataError(f"{path} holds no {needed}, which the model was trained on.")
        blocks = unlabelled_blocks(path, self._data)
        if vector_files:
            vectors = Vectors(vector_files, self._data.without_embedding == "drop")
            blocks = vectors.added_to(blocks, path)
        return self._tables(blocks, str(path))

    def predict_arrays(self, data: Any, choices: Choices) -> Iterator[pa.Table]:
        read = in_memory.vector_blocks if self._data.embeddings else in_memory.sequence_blocks
        return self._tables(read(data), in_memory.PLACE)

    def _tables(self, blocks: Iterable[Proteins], place: str) -> Iterator[pa.Table]:
        """Yield the scores piece by piece. A protein without an id goes by its number."""
        done = 0
        for piece, scores in self._scorer.in_pieces(blocks):
            names = text.to_strings(piece["prot_id"])
            numbers = np.arange(done, done + len(scores))
            names = np.where(names == "", numbers.astype(str), names)
            empty = names[piece["sequence"].lengths == 0]
            if len(empty) and not self._data.embeddings:
                raise DataError(f"{place}: protein {empty[0]!r} has no sequence.")
            proteins, terms = np.divmod(np.arange(scores.size), scores.shape[1])
            named = {"protein": pa.array(names).take(proteins), "term": self._terms.take(terms)}
            yield pa.table(named | {"score": scores.ravel()})
            done += len(scores)
        if not done:
            raise DataError(f"{place} holds no proteins.")

    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        """Write the scores. A TSV file is as CAFA takes it: no header, three decimals, no zeros."""
        if format_ != "tsv":
            return super().write(source, target, format_)
        rows = 0
        decimals = pa.array([f"{value / 1000:.3f}\n" for value in range(1001)])
        with target.open("w", encoding="utf-8") as file:
            for table in self.predict(source):
                thousandths = in_thousandths(table["score"].to_numpy())
                cells = (
                    table["protein"],
                    table["term"].cast(pa.string()),
                    decimals.take(thousandths),
                )
                lines = pc.binary_join_element_wise(*cells, "\t").filter(thousandths > 0)
                file.writelines(lines.to_pylist())
                rows += len(table)
        return f"{rows // len(self._terms):,} proteins"
