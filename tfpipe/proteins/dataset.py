"""`ProteinDataset`, which gives batches of proteins and their labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from tfpipe.base.errors import ConfigError, check_integer, listing
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.streams import SourceStream, Stream
from tfpipe.proteins.buckets import BucketedStream
from tfpipe.proteins.encoder import Encoder
from tfpipe.proteins.opening import SideFiles, open_for_dataset
from tfpipe.proteins.settings import MAX_BUCKETS, MAX_LABELS
from tfpipe.sources.paths import Paths


@describe_shared_words
class ProteinDataset(StreamDataset):
    """A `tf.data.Dataset` of `(tokens, labels)`: (batch, max_len + 2) ids and multi-hot float32.

    A longer sequence is cropped: in training at a random start, anew each pass, and in validation
    from its start. Proteins without labels give the tokens alone, as `predict` takes them.

    Args:
        paths: HDF5 files in the flat, grouped or packed layout; or `{split: paths}`. Also FASTA
            files, UniProt exports, files of embeddings or a list of sequences, which are held in
            memory.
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
        annotations: the labels: GAF files, tables of ids and terms, or `{id: terms}`.
        evidence: the evidence codes that count, such as `"experimental"` or `"not IEA"`.
        ontology: an OBO file. Each protein then also has the ancestors of its terms.
        embeddings: HDF5 files with a vector for each id. The input of a batch is then a dict of
            `tokens` and `embedding`. Given as `paths`, they yield `(vectors, labels)`.
        without_embedding: `"drop"` leaves out the proteins that have no vector, with a warning.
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
        annotations: Paths | Mapping[str, Iterable[str]] | None = None,
        evidence: str | Sequence[str] | None = None,
        ontology: str | Path | None = None,
        embeddings: Paths | None = None,
        without_embedding: str = "error",
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        memory_budget: int = 2**27,
        on_error: str = "raise",
    ) -> None:
        options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
        if vocabulary is not None:
            vocabulary = list(vocabulary)
            num_annotations = len(vocabulary)
        check_integer("num_annotations", num_annotations, 1, MAX_LABELS)
        side_files = SideFiles(annotations, evidence, ontology, embeddings, without_embedding)
        opened = open_for_dataset(
            _split_paths(paths, split), side_files, vocabulary, num_annotations
        )
        source = opened.source
        self.vocabulary = opened.vocabulary
        self.num_annotations = len(self.vocabulary) if self.vocabulary else int(num_annotations)

        crop_key = options.key("crop")
        encode = Encoder(max_len, self.num_annotations, padding, tokenizer, metadata, crop_key)
        rows_key = options.key("rows")
        stream: Stream
        if buckets is None:
            stream = SourceStream(source, rows_key, encode, options.memory_budget)
        elif tokenizer is not None or padding != "pad":
            raise ConfigError("buckets go with the built-in tokens and padding='pad' only.")
        else:
            count = check_integer("buckets", buckets, 1, MAX_BUCKETS)
            stream = BucketedStream(source, rows_key, encode, options.memory_budget, max_len, count)
        label_count = self.num_annotations if opened.has_labels else None
        structure = partial(_expand, label_count, tokenizer is None, opened.has_sequences, metadata)
        super().__init__(
            stream, options, rows=len(source), batch_size=batch_size, structure=structure
        )


def _split_paths(paths: Any, split: str | None) -> Paths:
    splits = paths if isinstance(paths, Mapping) else {None: paths}
    if split not in splits:
        raise ConfigError(f"split {split!r} is unknown. Known: {listing(filter(None, splits))}.")
    return splits[split]


def _expand(
    label_count: int | None,
    built_in_tokens: bool,
    has_sequences: bool,
    metadata: bool,
    batch: dict[str, tf.Tensor],
) -> Batch:
    """Turn a batch of the stream into what the user gets, with int32 ids and multi-hot labels.

    Batches get their full size only here, one at a time, so that blocks stay small.
    """
    tokens = batch.pop("tokens")
    lists = batch.pop("labels")
    if "width" in batch:
        # All rows have the same width. The sum is that of the first, or 0 if there is none.
        width = tf.reduce_sum(batch.pop("width")[:1])
        tokens = tokens[:, : width + 2]
    inputs = {}
    if has_sequences:
        inputs["tokens"] = tf.cast(tokens, tf.int32) if built_in_tokens else tokens
    if "embedding" in batch:
        inputs["embedding"] = batch.pop("embedding")
    labels = {} if label_count is None else {"labels": _multi_hot(lists, label_count)}
    if metadata:
        return batch | inputs | labels
    features = inputs if len(inputs) > 1 else next(iter(inputs.values()))
    return (features, labels["labels"]) if labels else features


def _multi_hot(lists: tf.RaggedTensor, width: int) -> tf.Tensor:
    labels = tf.raw_ops.RaggedBincount(
        splits=lists.row_splits,
        values=lists.values,
        size=tf.constant(width, lists.dtype),
        weights=tf.zeros(0),
        binary_output=True,
    )
    labels.set_shape([lists.shape[0], width])
    return labels
