"""Scoring sequences of any length, and writing the scores as CAFA takes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.proteins import text
from tfpipe.proteins.encoder import Encoder
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import DataSettings
from tfpipe.proteins.unlabelled import from_sequences, read_sequences
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor
from tfpipe.recipes.tokenizing import Tokenizer

if TYPE_CHECKING:
    import keras

_SCORES_AT_ONCE = 2**21
_RESIDUES_AT_ONCE = 2**16


class Scorer:
    """A long protein gets each term's highest score over windows that overlap by half."""

    def __init__(self, model: keras.Model, data: DataSettings, tokenizer: Tokenizer | None) -> None:
        self._model, self._max_len, self.width = model, data.max_len, model.output_shape[1]
        self._encoder = Encoder(data.max_len, self.width, data.padding, tokenizer, False, None)

    def in_pieces(self, blocks: Iterable[Proteins]) -> Iterator[tuple[Proteins, Array]]:
        step = max(1, _SCORES_AT_ONCE // self.width)
        for block in blocks:
            for start in range(0, len(block["ind"]), step):
                piece = {name: column[start : start + step] for name, column in block.items()}
                yield piece, self._scores(piece["sequence"])

    def _scores(self, sequences: Jagged) -> Array:
        residues, stride = text.one_byte_per_character(sequences), max(1, self._max_len // 2)
        spare = np.maximum(residues.lengths - self._max_len, 0)
        counts = -(-spare // stride) + 1
        owners, firsts = np.repeat(np.arange(len(spare)), counts), np.cumsum(counts) - counts
        starts = np.minimum((np.arange(len(owners)) - firsts[owners]) * stride, spare[owners])
        size, scores = max(1, _RESIDUES_AT_ONCE // self._max_len), []
        for first in range(0, len(owners), size):
            # The last batch is filled up, so that the model is traced once.
            windows = np.minimum(first + np.arange(size), len(owners) - 1)
            rows = owners[windows]
            ids = self._encoder.tokens(sequences[rows], residues[rows], starts[windows])
            scores.append(self._model.predict_on_batch(ids.astype(np.int32)))
        return np.maximum.reduceat(np.concatenate(scores), firsts)


class ProteinPredictor(TablePredictor):
    """One row for each protein and term."""

    def __init__(self, scorer: Scorer, terms: Sequence[str | int], data: DataSettings) -> None:
        self._scorer, self._terms, self._data = scorer, pa.array(terms), data

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        path = source.files[0].path
        return self._tables(read_sequences(path, self._data), str(path))

    def predict_arrays(self, data: Any, choices: Choices) -> Iterator[pa.Table]:
        if isinstance(data, Mapping) or hasattr(data, "to_dict"):
            names, sequences = [str(name) for name, _ in data.items()], [s for _, s in data.items()]
            return self._tables([from_sequences(sequences, names)], "The input")
        return self._tables(
            [from_sequences([data] if isinstance(data, str) else data)], "The input"
        )

    def _tables(self, blocks: Iterable[Proteins], place: str) -> Iterator[pa.Table]:
        done = 0
        for piece, scores in self._scorer.in_pieces(blocks):
            names, numbers = text.to_strings(piece["prot_id"]), np.arange(done, done + len(scores))
            names = np.where(names == "", numbers.astype(str), names)
            if len(empty := names[piece["sequence"].lengths == 0]):
                raise DataError(f"{place}: protein {empty[0]!r} has no sequence.")
            proteins, terms = np.divmod(np.arange(scores.size), scores.shape[1])
            named = {"protein": pa.array(names).take(proteins), "term": self._terms.take(terms)}
            yield pa.table(named | {"score": scores.ravel()})
            done += len(scores)
        if not done:
            raise DataError(f"{place} holds no proteins.")

    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        """CAFA takes no header, three decimals, and no score of zero."""
        if format_ != "tsv":
            return super().write(source, target, format_)
        rows, decimals = 0, pa.array([f"{value / 1000:.3f}\n" for value in range(1001)])
        with target.open("w", encoding="utf-8") as file:
            for table in self.predict(source):
                thousandths = np.rint(table["score"].to_numpy() * 1000).astype(np.int64)
                cells = (
                    table["protein"],
                    table["term"].cast(pa.string()),
                    decimals.take(thousandths),
                )
                lines = pc.binary_join_element_wise(*cells, "\t").filter(thousandths > 0)
                file.writelines(lines.to_pylist())
                rows += len(table)
        return f"{rows // len(self._terms):,} proteins"
