"""Proteins that a user passes as Python objects: sequences, or the vectors of an embedding."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfpipe.base.errors import DataError
from tfpipe.proteins.annotations import Annotated
from tfpipe.proteins.importing import as_blocks
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.sequences import naming_doubts
from tfpipe.proteins.vectors import require_finite

PLACE = "The input"

_SEQUENCE = re.compile(r"[A-Za-z][A-Za-z\s*-]*\.?\s*")


def are_sequences(data: object) -> bool:
    """Whether this is a list of sequences, and not of files."""
    if not isinstance(data, Iterable) or isinstance(data, str | Mapping):
        return False
    first = next(iter(data), "A")
    if not isinstance(first, str) or not _SEQUENCE.fullmatch(first):
        return False
    is_glob = "*" in first.rstrip()[:-1] and not first.isupper()
    return not is_glob and not os.path.exists(first)


def are_vectors(data: object) -> bool:
    """Whether this is an array, or a list of vectors or numbers, and not of files."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return hasattr(first, "shape") or isinstance(first, list | float)


def sequence_blocks(data: Any) -> Iterator[Proteins]:
    """Make blocks from one sequence, a list of them, or a dict or series of them by name."""
    if isinstance(data, str):
        data = [data]
    proteins = []
    for row, (name, sequence) in enumerate(_named(data)):
        if not isinstance(sequence, str):
            raise DataError(f"Sequence {row} is {sequence!r:.40}, which is no text.")
        proteins.append(Annotated(name, sequence, []))
    return naming_doubts(as_blocks(proteins, None), PLACE)


def vector_blocks(data: Any) -> Iterator[Proteins]:
    """Make blocks from a matrix with a row for each protein, a data frame, or vectors by name."""
    if hasattr(data, "columns"):
        pairs = list(zip(map(str, data.index), data.to_numpy(), strict=True))
    else:
        pairs = _named(data)
    try:
        matrix = np.array([vector for _, vector in pairs], np.float32)
    except ValueError:
        matrix = np.empty(0, np.float32)
    if matrix.ndim != 2:
        raise DataError(
            "The model was trained on embeddings. Give it one vector for each protein, all of "
            "one size."
        )
    names = [name for name, _ in pairs]
    require_finite(matrix, [name or f"row {row}" for row, name in enumerate(names)], PLACE)
    for block in as_blocks((Annotated(name, "", []) for name in names), None):
        yield block | {"embedding": matrix[block["ind"]]}


def _named(data: Any) -> list[tuple[str, Any]]:
    """Pair each value with its name, which is empty for the entries of a list."""
    if hasattr(data, "items"):
        return [(str(name), value) for name, value in data.items()]
    return [("", value) for value in data]
