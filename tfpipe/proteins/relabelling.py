"""Relabelling rounds: each round trains on the labels that the one before predicted."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, ColumnLike, Jagged
from tfpipe.base.atomic import publishing
from tfpipe.base.errors import ConfigError, DataError, check_integer, listing
from tfpipe.proteins import text
from tfpipe.proteins.files import open_proteins, stored_vocabulary
from tfpipe.proteins.importing import has_stored_labels, unlabelled_blocks
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import DataSettings
from tfpipe.proteins.vectors import holds_vectors
from tfpipe.sources.base import Source
from tfpipe.sources.memory import ArraySource, as_column

_USUAL_LABELS = 7533


def round_file(
    original: str | os.PathLike[str], round: int, folder: str | os.PathLike[str] | None = None
) -> Path:
    """The file that a round reads: the original in round 0, else what round - 1 has written.

    Round `r` therefore writes to `round_file(original, r + 1)`.

    Args:
        original: the file with the first labels.
        round: the round, counted from 0.
        folder: where the rounds are kept; by default beside the original.
    """
    path = Path(original)
    if check_integer("round", round, 0) == 0:
        return path
    return Path(folder or path.parent) / f"{path.stem}.round{round}.h5"


def write_relabelled(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    predictions: Iterable[tuple[ArrayLike, ColumnLike]],
    *,
    num_annotations: int | None = None,
    vocabulary: Sequence[str] | None = None,
) -> None:
    """Write the proteins of `source` with new labels, in the flat layout and the original order.

    Args:
        source: the file that was predicted on.
        target: the new file. It appears only if every row was predicted exactly once.
        predictions: pairs `(rows, labels)` from any number of batches and shards. `labels` is an
            array of 0 and 1 of shape (rows, num_annotations), or a list of lists of indices.
        num_annotations: the number of labels, if they have no names; by default 7533.
        vocabulary: the `.vocabulary` of the dataset, which the new file then keeps. By default, it
            is that of a source which names its labels. A source that is no HDF5 file needs it.
    """
    source = Path(source)
    target = Path(target)
    if target.exists() and target.samefile(source):
        raise ConfigError(f"target is {target}, which would overwrite the labels of the source.")
    terms = _terms_of(source, num_annotations, vocabulary)
    width = len(terms) if terms else num_annotations or _USUAL_LABELS
    proteins = _proteins_in(source, width)
    labels = _in_stored_order(predictions, width, len(proteins), source)
    with publishing(target) as draft, h5py.File(draft, "w") as file:
        _write_flat(file, proteins, labels, terms)


def _in_stored_order(
    predictions: Iterable[tuple[ArrayLike, ColumnLike]], width: int, count: int, source: Path
) -> Any:
    """Join the predicted batches into one list of labels for each of the source's rows."""
    pairs = [_as_lists(rows, labels, width) for rows, labels in predictions]
    rows = np.concatenate([np.empty(0, np.int64), *(batch_rows for batch_rows, _ in pairs)])
    _check_each_once(rows, count, source)
    labels = arrays.concatenate([batch_labels for _, batch_labels in pairs])
    return labels[np.argsort(rows)]


def _write_flat(file: h5py.File, proteins: Source, labels: Any, terms: list[str] | None) -> None:
    """Write the proteins in the flat layout, with these labels in place of their own."""
    if terms:
        file.attrs["terms"] = json.dumps(terms)
    types = {
        "seqs": h5py.string_dtype(),
        "kws": h5py.vlen_dtype(np.int32),
        "inds": np.int64,
        "prot_ids": h5py.string_dtype(),
    }
    for name, dtype in types.items():
        file.create_dataset(name, (len(proteins),), dtype)
    for start, block in proteins.scan():
        table: Proteins = block
        written = slice(start, start + len(table["ind"]))
        file["seqs"][written] = text.to_strings(table["sequence"])
        file["inds"][written] = table["ind"]
        file["prot_ids"][written] = text.to_strings(table["prot_id"])
        # Plain assignment would take lists of equal length for a matrix.
        lists = np.fromiter(labels[written], types["kws"], written.stop - start)
        file["kws"].write_direct(lists, dest_sel=written)


def _terms_of(
    source: Path, num_annotations: int | None, vocabulary: Sequence[str] | None
) -> list[str] | None:
    """The names of the predicted labels, in the order that `ProteinDataset` gives them."""
    if vocabulary is not None:
        if num_annotations not in (None, len(vocabulary)):
            raise ConfigError(f"num_annotations is not {len(vocabulary)}, as in the vocabulary.")
        return list(vocabulary)
    if not has_stored_labels(source):
        if num_annotations is None:
            raise ConfigError(f"For {source}, pass the dataset's vocabulary as vocabulary=.")
        return None
    terms = sorted(stored_vocabulary(source) or ())
    if terms and num_annotations not in (None, len(terms)):
        warnings.warn(
            f"{source} names {len(terms)} terms, but num_annotations is {num_annotations}, so the "
            "new labels have no names. Pass the dataset's vocabulary as vocabulary=.",
            stacklevel=3,
        )
        return None
    return terms or None


def _proteins_in(source: Path, width: int) -> Source:
    if holds_vectors(source):
        raise DataError(f"{source} holds no sequences, which the flat layout needs.")
    if has_stored_labels(source):
        stored = stored_vocabulary(source)
        return open_proteins([source], len(stored) if stored else width)
    blocks = unlabelled_blocks(source, DataSettings(files=[str(source)]))
    return ArraySource(arrays.join_tables(list(blocks)), str(source))


def _as_lists(rows: Any, labels: Any, width: int) -> tuple[Array, Jagged]:
    """Check one batch of predictions, and return its row numbers and its lists of labels."""
    rows = np.asarray(rows)
    is_dense = len(getattr(labels, "shape", ())) == 2
    are_row_numbers = rows.ndim == 1 and (not len(rows) or rows.dtype.kind in "iu")
    if not are_row_numbers or len(rows) != len(labels):
        raise DataError(
            f"A prediction has {len(labels)} labels for rows of {rows.dtype} {rows.shape}."
        )
    if is_dense:
        labels = _from_multi_hot(np.asarray(labels), width)
    elif not isinstance(labels, Jagged):
        labels = as_column(np.fromiter(labels, object, len(labels)), "The predicted labels")
        if not len(labels):
            labels = Jagged.from_lengths(np.empty(0), [])
    values = np.asarray(labels.values)
    wrong = np.flatnonzero((values < 0) | (values >= width) | (values % 1 != 0))
    if len(wrong):
        row = rows[np.searchsorted(labels.offsets, wrong[0], "right") - 1]
        raise DataError(
            f"Row {row} has the label {values[wrong[0]]}, but num_annotations is {width}."
        )
    return rows.astype(np.int64), Jagged(values.astype(np.int32), labels.offsets)


def _from_multi_hot(matrix: Array, width: int) -> Jagged:
    if matrix.shape[1] != width or not ((matrix == 0) | (matrix == 1)).all():
        raise DataError(
            f"Predicted labels of shape {matrix.shape} must have {width} columns of 0 and 1. "
            "Apply a threshold to the scores."
        )
    return Jagged.from_lengths(np.nonzero(matrix)[1], np.count_nonzero(matrix, axis=1))


def _check_each_once(rows: Array, count: int, source: Path) -> None:
    outside = (rows < 0) | (rows >= count)
    times = np.bincount(rows[~outside], minlength=count)
    faults = {
        "do not exist": rows[outside],
        "were predicted more than once": np.flatnonzero(times > 1),
        "were not predicted": np.flatnonzero(times == 0),
    }
    for fault, found in faults.items():
        if len(found):
            raise DataError(
                f"{source}: {len(found)} rows {fault}, such as {listing(found[:5])}. Predict with "
                "kind='valid', on every shard. Nothing was written."
            )
