"""From stored proteins to a model's inputs."""

import warnings
from typing import Any

import numpy as np

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import ConfigError, DataError, check_choice, check_integer
from tfpipe.order.hashing import random_below
from tfpipe.pipeline.streams import Picked
from tfpipe.proteins import text
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import MAX_LENGTH
from tfpipe.proteins.tokens import UserTokenizer, tokenize
from tfpipe.recipes.tokenizing import Tokenizer


class Encoder:
    """Turns stored proteins into model inputs. It holds no reference to its dataset.

    The arguments are those of `ProteinDataset`, and `labels` is its `num_annotations`. The
    `crop_key` fixes where long sequences are cropped; without one, they are cropped from their
    start.
    """

    def __init__(
        self,
        max_len: int,
        labels: int,
        padding: str,
        tokenizer: Any,
        metadata: bool,
        crop_key: int | None,
    ) -> None:
        self._max_len = check_integer("max_len", max_len, 1, MAX_LENGTH)
        self._padding = check_choice("padding", padding, ("pad", "dash"))
        if hasattr(tokenizer, "to_str"):
            tokenizer = Tokenizer(tokenizer.to_str())
        if not (tokenizer is None or tokenizer is False or callable(tokenizer)):
            raise ConfigError(f"tokenizer must be None, False or a callable, got {tokenizer!r}.")
        self._tokenizer = UserTokenizer(tokenizer, max_len) if callable(tokenizer) else tokenizer
        self._labels = labels
        self._metadata = metadata
        self._crop_key = crop_key
        self._warned = False

    def __call__(self, picked: Picked) -> Columns:
        """Return the tokens and the lists of labels, with any embedding and metadata."""
        table: Proteins = picked.columns
        residues = text.one_byte_per_character(table["sequence"])
        starts = np.zeros(len(residues), np.int64)
        if self._crop_key is not None:
            choices = np.maximum(residues.lengths - self._max_len, 0) + 1
            starts = random_below(self._crop_key, picked.positions, choices)
        batch: Columns = {
            "tokens": self.tokens(table["sequence"], residues, starts),
            "labels": self._checked_labels(table["labels"], picked),
        }
        if "embedding" in table:
            batch["embedding"] = table["embedding"]
        if self._metadata:
            batch |= {"length": residues.lengths, "ind": table["ind"], "row": picked.row_numbers()}
            batch |= {name: text.to_strings(table[name]) for name in ("prot_id", "sequence")}
        return batch

    def _checked_labels(self, lists: Jagged, picked: Picked) -> Jagged:
        """Return the labels, unless one is out of range.

        A source may have been opened for more labels, and the multi-hot form would drop those.
        """
        values = np.asarray(lists.values)
        if values.max(initial=0) >= self._labels:
            place = np.searchsorted(lists.offsets, values.argmax(), "right") - 1
            raise DataError(
                f"The protein in row {picked.row_numbers()[place]} has the label {values.max()}, "
                f"but num_annotations is {self._labels}."
            )
        return lists

    def tokens(self, sequences: Jagged, residues: Jagged, starts: Array) -> Array:
        """Encode at most `max_len` residues of each sequence, from its place in `starts`.

        `residues` holds the `sequences` with one byte for each character.
        """
        if self._tokenizer is None:
            self._warn_of_lower_case(np.asarray(residues.values))
            return tokenize(residues, starts, self._max_len, self._padding)
        strings = text.to_strings(sequences)
        for row in np.flatnonzero(residues.lengths > self._max_len):
            strings[row] = strings[row][starts[row] : starts[row] + self._max_len]
        if self._padding == "dash":
            strings[:] = [string.ljust(self._max_len, "-") for string in strings]
        return self._tokenizer(strings.tolist()) if self._tokenizer else strings

    def _warn_of_lower_case(self, letters: Array) -> None:
        if self._warned or letters.max(initial=0) < ord("a"):
            return
        if ((letters >= ord("a")) & (letters <= ord("z"))).any():
            self._warned = True
            warnings.warn(
                "Lower-case residues become <unk>. Convert them to upper case.", stacklevel=1
            )
