"""`ProteinDataset`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import tensorflow as tf

from tfpipe.base.arrays import join_tables
from tfpipe.base.errors import ConfigError, check_integer, listing
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.streams import SourceStream, Stream
from tfpipe.proteins import unlabelled
from tfpipe.proteins.buckets import BucketedStream
from tfpipe.proteins.encoder import Encoder
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.packed import stored_vocabulary
from tfpipe.proteins.settings import MAX_BUCKETS, MAX_LABELS, DataSettings
from tfpipe.sources.base import Source
from tfpipe.sources.formats import detect_format
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.paths import Paths, find_files


@describe_shared_words
class ProteinDataset(StreamDataset):
    """A `tf.data.Dataset` of `(tokens, labels)`: (batch, max_len + 2) ids and multi-hot float32.

    A longer sequence is cropped: in training at a random start, anew each pass, and in validation
    from its start. Proteins without labels give the tokens alone, as `predict` takes them.

    Args:
        paths: HDF5 files in the flat, grouped or packed layout; or `{split: paths}`. Without
            labels, also FASTA files or a list of sequences, which are held in memory.
        batch_size: the rows in a global batch.
        max_len: the residues to keep.
        num_annotations: the number of labels. Files that name their labels set it themselves.
        padding: `"pad"` for cls, residues, eos and then pads; `"dash"` for `-` before the eos.
        tokenizer: `None` for ESM-C's ids, a `tokenizers.Tokenizer`, a callable on a list of
            strings, or `False` for strings.
        buckets: group proteins by length, into batches of at most this many widths.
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
        tokenizer: Callable[[list[str]], object] | Literal[False] | None = None,
        buckets: int | None = None,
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
        source, is_labelled = paths, True
        if not isinstance(source, Source):
            chosen = _split_paths(paths, split)
            source = _without_labels(chosen)
            is_labelled = source is None
        if source is None:
            files = [file.path for file in find_files(chosen)]
            named = [stored_vocabulary(path) for path in files if detect_format(path) == "HDF5"]
            if self.vocabulary is None and any(named):
                self.vocabulary = sorted({term for terms in named for term in terms or ()})
        if self.vocabulary is not None:
            num_annotations = len(self.vocabulary)
        self.num_annotations = check_integer("num_annotations", num_annotations, 1, MAX_LABELS)
        if source is None:
            source = open_proteins(files, self.num_annotations, self.vocabulary)

        crop_key = options.key("crop")
        encode = Encoder(max_len, self.num_annotations, padding, tokenizer, metadata, crop_key)
        reading = source, options.key("rows"), encode, options.memory_budget
        stream: Stream
        if buckets is None:
            stream = SourceStream(*reading)
        elif tokenizer is not None or padding != "pad":
            raise ConfigError("buckets go with the built-in tokens and padding='pad' only.")
        else:
            count = check_integer("buckets", buckets, 1, MAX_BUCKETS)
            stream = BucketedStream(*reading, max_len, count)
        width = self.num_annotations if is_labelled else None
        structure = partial(_expand, width, tokenizer is None, metadata)
        super().__init__(
            stream, options, rows=len(source), batch_size=batch_size, structure=structure
        )


def _without_labels(paths: Any) -> Source | None:
    if unlabelled.are_sequences(paths) and len(paths):
        return ArraySource(unlabelled.from_sequences(paths), "The sequences")
    files = [file.path for file in find_files(paths)]
    if not all(map(unlabelled.has_no_labels, files)):
        return None
    settings = DataSettings(files=list(map(str, files)))
    blocks = [block for path in files for block in unlabelled.read_sequences(path, settings)]
    return ArraySource(join_tables(blocks), str(files[0]))


def _split_paths(paths: Any, split: str | None) -> Paths:
    splits = paths if isinstance(paths, Mapping) else {None: paths}
    if split not in splits:
        raise ConfigError(f"split {split!r} is unknown. Known: {listing(filter(None, splits))}.")
    return splits[split]


def _expand(
    width: int | None, built_in_tokens: bool, metadata: bool, batch: dict[str, tf.Tensor]
) -> Batch:
    """Batches get their full size only here, one at a time, so that blocks stay small."""
    tokens, lists = batch.pop("tokens"), batch.pop("labels")
    if "width" in batch:
        tokens = tokens[:, : tf.reduce_sum(batch.pop("width")[:1]) + 2]
    tokens = tf.cast(tokens, tf.int32) if built_in_tokens else tokens
    if width is None:
        return batch | {"tokens": tokens} if metadata else tokens
    labels = tf.raw_ops.RaggedBincount(
        splits=lists.row_splits,
        values=lists.values,
        size=tf.constant(width, lists.dtype),
        weights=tf.zeros(0),
        binary_output=True,
    )
    labels.set_shape([lists.shape[0], width])
    return batch | {"tokens": tokens, "labels": labels} if metadata else (tokens, labels)
