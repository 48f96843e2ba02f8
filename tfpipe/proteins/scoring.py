"""The scores of a trained model: for sequences of any length, or for their embeddings."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.proteins import text
from tfpipe.proteins.encoder import Encoder
from tfpipe.proteins.ontology import Ontology
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import ProteinSettings
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.recipes.user_code import load_model

if TYPE_CHECKING:
    import keras

VOCABULARY = "vocabulary.json"
PARENTS = "parents.json"

_SCORES_AT_ONCE = 2**21
_INPUTS_AT_ONCE = 2**16


class Scorer:
    """Scores proteins with the model in a fold's `folder`, which was trained with `padding`.

    Attributes:
        terms: the name or number of each column of the scores.
    """

    def __init__(self, settings: ProteinSettings, folder: Path, padding: str) -> None:
        data = settings.data
        self._model: keras.Model = load_model(folder / "model.keras", settings)
        self._max_len = data.max_len
        self._takes_vectors = bool(data.embeddings)
        self.terms = json.loads((folder / VOCABULARY).read_text("utf-8"))
        tokenizer = Tokenizer.saved_in(folder) if data.tokenizer else None
        self._encoder = Encoder(
            data.max_len, len(self.terms), padding, tokenizer, metadata=False, crop_key=None
        )
        self._ontology = None
        if data.ontology:
            self._ontology = Ontology(json.loads((folder / PARENTS).read_text("utf-8")))

    def in_pieces(self, blocks: Iterable[Proteins]) -> Iterator[tuple[Proteins, Array]]:
        """Yield some proteins at a time, with their scores. No term scores above an ancestor."""
        step = max(1, _SCORES_AT_ONCE // len(self.terms))
        for block in blocks:
            for start in range(0, len(block["ind"]), step):
                piece = {name: column[start : start + step] for name, column in block.items()}
                if self._takes_vectors:
                    scores = self._of_vectors(piece["embedding"])
                else:
                    scores = self._of_sequences(piece["sequence"])
                if self._ontology:
                    scores = self._ontology.propagated(scores, self.terms)
                yield piece, scores

    def _of_vectors(self, vectors: Array) -> Array:
        size = self._model.input_shape[1]
        if vectors.shape[1] != size:
            raise DataError(
                f"The embeddings have {vectors.shape[1]} numbers, but the model takes {size}."
            )
        batches = _full_batches(len(vectors), size)
        scores = [self._model.predict_on_batch(vectors[rows]) for rows in batches]
        return np.concatenate(scores)[: len(vectors)]

    def _of_sequences(self, sequences: Jagged) -> Array:
        """Score sequences. A long one gets each term's best over windows that overlap by half."""
        residues = text.one_byte_per_character(sequences)
        stride = max(1, self._max_len // 2)
        last_starts = np.maximum(residues.lengths - self._max_len, 0)
        window_counts = -(-last_starts // stride) + 1
        # For each window: the row of its protein, and the residue that it starts at.
        owners = np.repeat(np.arange(len(last_starts)), window_counts)
        first_windows = np.cumsum(window_counts) - window_counts
        within_protein = np.arange(len(owners)) - first_windows[owners]
        starts = np.minimum(within_protein * stride, last_starts[owners])
        scores = []
        for windows in _full_batches(len(owners), self._max_len):
            rows = owners[windows]
            ids = self._encoder.tokens(sequences[rows], residues[rows], starts[windows])
            scores.append(self._model.predict_on_batch(ids.astype(np.int32)))
        return np.maximum.reduceat(np.concatenate(scores), first_windows)


def _full_batches(count: int, width: int) -> Iterator[Array]:
    """Yield the row numbers of batches of one size, for inputs of this `width`.

    The last batch repeats its last row, so that the model is traced once.
    """
    size = max(1, _INPUTS_AT_ONCE // width)
    for first in range(0, count, size):
        yield np.minimum(first + np.arange(size), count - 1)
