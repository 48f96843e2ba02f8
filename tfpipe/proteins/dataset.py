"""`ProteinDataset`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import ConfigError, DataError, check_choice, check_integer, listing
from tfpipe.order.hashing import random_below
from tfpipe.pipeline.dataset import Batch, SourceDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.streams import Picked
from tfpipe.proteins import text
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.packed import Proteins, stored_vocabulary
from tfpipe.proteins.settings import MAX_LABELS, MAX_LENGTH
from tfpipe.proteins.tokens import UserTokenizer, tokenize
from tfpipe.sources.base import Source
from tfpipe.sources.formats import detect_format
from tfpipe.sources.paths import Paths, find_files


@describe_shared_words
class ProteinDataset(SourceDataset):
    """A `tf.data.Dataset` of `(tokens, labels)`: (batch, max_len + 2) ids and multi-hot float32.

    A longer sequence is cropped: in training at a random start, anew each pass, and in validation
    from its start.

    Args:
        paths: HDF5 files in the flat, grouped or packed layout; or `{split: paths}`.
        batch_size: the rows in a global batch.
        max_len: the residues to keep.
        num_annotations: the number of labels. Files that name their labels set it themselves.
        padding: `"pad"` for cls, residues, eos and then pads; `"dash"` for `-` before the eos.
        tokenizer: `None` for ESM-C's ids, a callable on a list of strings, or `False` for strings.
        metadata: yield dicts that add `length`, `ind`, `row`, `prot_id` and the whole `sequence`.
        split: which entry of `paths` to read, if that is a mapping.
        vocabulary: for files that name their labels, those to use and their order. By default all,
            sorted; exposed as `.vocabulary`.
        {shared words}

    Example:
        train = ProteinDataset("swissprot.h5", 256, num_annotations=7533, seed=0)
    """

    def __init__(
        self,
        paths: Any,
        batch_size: int,
        *,
        max_len: int = 512,
        num_annotations: int = 7533,
        padding: str = "pad",
        tokenizer: Callable[[list[str]], ArrayLike] | Literal[False] | None = None,
        metadata: bool = False,
        split: str | None = None,
        vocabulary: Sequence[str] | None = None,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        memory_budget: int = 2**27,
        on_error: str = "raise",
    ) -> None:
        options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
        self.vocabulary = None if vocabulary is None else list(vocabulary)
        source = paths
        if not isinstance(source, Source):
            files = [file.path for file in find_files(_split_paths(paths, split))]
            named = [stored_vocabulary(path) for path in files if detect_format(path) == "HDF5"]
            if self.vocabulary is None and any(named):
                self.vocabulary = sorted({term for terms in named for term in terms or ()})
        if self.vocabulary is not None:
            num_annotations = len(self.vocabulary)
        self.num_annotations = check_integer("num_annotations", num_annotations, 1, MAX_LABELS)
        if not isinstance(source, Source):
            source = open_proteins(files, self.num_annotations, self.vocabulary)

        crop_key = options.key("crop")
        encode = _Encoder(max_len, self.num_annotations, padding, tokenizer, metadata, crop_key)
        structure = partial(_expand, self.num_annotations, tokenizer is None, metadata)
        super().__init__(source, options, batch_size, encode, structure)


def _split_paths(paths: Any, split: str | None) -> Paths:
    splits = paths if isinstance(paths, Mapping) else {None: paths}
    if split not in splits:
        raise ConfigError(f"split {split!r} is unknown. Known: {listing(filter(None, splits))}.")
    return splits[split]


def _expand(
    width: int, built_in_tokens: bool, metadata: bool, batch: dict[str, tf.Tensor]
) -> Batch:
    """Batches get their full size only here, one at a time, so that blocks stay small."""
    tokens = tf.cast(batch["tokens"], tf.int32) if built_in_tokens else batch["tokens"]
    lists = batch["labels"]
    labels = tf.raw_ops.RaggedBincount(
        splits=lists.row_splits,
        values=lists.values,
        size=tf.constant(width, lists.dtype),
        weights=tf.zeros(0),
        binary_output=True,
    )
    labels.set_shape([lists.shape[0], width])
    return batch | {"tokens": tokens, "labels": labels} if metadata else (tokens, labels)


class _Encoder:
    """Turns stored proteins into model inputs. Holds no reference to its dataset."""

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
        if not (tokenizer is None or tokenizer is False or callable(tokenizer)):
            raise ConfigError(f"tokenizer must be None, False or a callable, got {tokenizer!r}.")
        self._tokenizer = UserTokenizer(tokenizer, max_len) if callable(tokenizer) else tokenizer
        self._labels, self._metadata, self._crop_key = labels, metadata, crop_key
        self._warned = False

    def __call__(self, picked: Picked) -> Columns:
        table: Proteins = picked.columns
        residues = text.one_byte_per_character(table["sequence"])
        starts = np.zeros(len(residues), np.int64)
        if self._crop_key is not None:
            choices = np.maximum(residues.lengths - self._max_len, 0) + 1
            starts = random_below(self._crop_key, picked.positions, choices)
        batch: Columns = {
            "tokens": self._tokens(table["sequence"], residues, starts),
            "labels": self._checked_labels(table["labels"], picked),
        }
        if self._metadata:
            batch |= {"length": residues.lengths, "ind": table["ind"], "row": picked.row_numbers()}
            batch |= {name: text.to_strings(table[name]) for name in ("prot_id", "sequence")}
        return batch

    def _checked_labels(self, lists: Jagged, picked: Picked) -> Jagged:
        """A source may have been opened for more labels, and `_expand` would drop those."""
        values = np.asarray(lists.values)
        if values.max(initial=0) >= self._labels:
            place = np.searchsorted(lists.offsets, values.argmax(), "right") - 1
            raise DataError(
                f"The protein in row {picked.row_numbers()[place]} has the label {values.max()}, "
                f"but num_annotations is {self._labels}."
            )
        return lists

    def _tokens(self, sequences: Jagged, residues: Jagged, starts: Array) -> Array:
        if self._tokenizer is None:
            self._warn_of_lower_case(np.asarray(residues.values))
            return tokenize(residues, starts, self._max_len, self._padding)
        strings = text.to_strings(sequences)
        for row in np.flatnonzero(residues.lengths > self._max_len):
            strings[row] = strings[row][starts[row] : starts[row] + self._max_len]
        return self._tokenizer(strings.tolist()) if self._tokenizer else strings

    def _warn_of_lower_case(self, letters: Array) -> None:
        if self._warned or letters.max(initial=0) < ord("a"):
            return
        if ((letters >= ord("a")) & (letters <= ord("z"))).any():
            self._warned = True
            warnings.warn(
                "Lower-case residues become <unk>. Convert them to upper case.", stacklevel=1
            )
