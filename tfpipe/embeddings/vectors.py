"""The trained vectors of a fold: their files, and what they say of names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfpipe.base.arrays import Array
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5

FORMAT = ("vectors", 1)

_WHITE_SPACE = re.compile(r"\s")
_SCORES_AT_ONCE = 2**24
_LINES_AT_ONCE = 2**14


@dataclass(frozen=True)
class Vectors:
    """The trained tables of a model, with the name of each token.

    Attributes:
        vectors: a row for each token.
        targets: a row for each token as the one that is predicted.
        scales: `scales[window + d]` goes with a target that lies `d` places on. Without distances
            there is one row of ones.
    """

    names: list[str]
    vectors: Array
    targets: Array
    scales: Array

    def towards(self, tokens: Array, distance: int | Array) -> Array:
        """Return what, times a target's vector, says how well that fits `distance` places on."""
        window = len(self.scales) // 2
        return self.vectors[tokens] * self.scales[window + np.clip(distance, -window, window)]

    def fit(self, tokens: Array, targets: Array, distance: int | Array) -> Array:
        """Score how well each target fits `distance` places after its token."""
        return np.einsum("ij,ij->i", self.towards(tokens, distance), self.targets[targets])

    def in_order(self, order: Array) -> "Vectors":
        names = [self.names[token] for token in order]
        return Vectors(names, self.vectors[order], self.targets[order], self.scales)

    def write(self, folder: Path) -> None:
        with h5py.File(folder / "vectors.h5", "w") as file:
            file.update(vectors=self.vectors, targets=self.targets, scales=self.scales)
            write_header(file, *FORMAT, {"names": self.names})
        self._write_text(folder / "vectors.txt")

    def _write_text(self, path: Path) -> None:
        """Write word2vec's text format: the sizes, and then a line for each key and its vector."""
        keys = text_keys(self.names)
        size = self.vectors.shape[1]
        with path.open("w", encoding="utf-8") as text:
            text.write(f"{len(keys)} {size}\n")
            for start in range(0, len(keys), _LINES_AT_ONCE):
                rows = slice(start, start + _LINES_AT_ONCE)
                numbers = pc.cast(_as_lists(self.vectors[rows]), pa.list_(pa.string()))
                lines = pc.binary_join(numbers, " ").to_pylist()
                text.writelines(map("{} {}\n".format, keys[rows], lines))

    @classmethod
    def read(cls, folder: Path) -> "Vectors":
        path = folder / "vectors.h5"
        if not path.exists():  # an older fold has only the text
            rows = [line.split(" ") for line in _lines(folder / "vectors.txt")]
            vectors = np.array([row[1:] for row in rows], np.float32)
            return cls([row[0] for row in rows], vectors, vectors, np.ones((1, 1), np.float32))
        with open_hdf5(path) as file:
            arrays = [file[name][()] for name in ("vectors", "targets", "scales")]
        return cls(read_header(path, *FORMAT)["names"], *arrays)

    def describe(self, names: Sequence[str], neighbours: int) -> pa.Table:
        """Each name's vector, and its nearest others by cosine. An unknown name gets nulls."""
        numbers = {key: token for token, key in enumerate(text_keys(self.names))}
        numbers |= {name: token for token, name in enumerate(self.names)}
        tokens = np.array([numbers.get(name, -1) for name in names], np.int64)
        known = tokens >= 0
        nearest, cosines = self._nearest(tokens[known], min(neighbours, len(self.names) - 1))
        # Each name's row among the known ones, or null.
        rows = pa.array(np.cumsum(known) - 1, mask=~known)
        named = _as_lists(nearest, pa.array(self.names, pa.string()))
        return pa.table(
            {
                "name": pa.array(names, pa.string()),
                "known": known,
                "vector": _as_lists(self.vectors[tokens[known]]).take(rows),
                "neighbours": named.take(rows),
                "similarities": _as_lists(cosines).take(rows),
            }
        )

    def _nearest(self, tokens: Array, count: int) -> tuple[Array, Array]:
        """Return the `count` nearest other tokens of each, nearest first, and their cosines."""
        unit = self.vectors / np.maximum(np.linalg.norm(self.vectors, axis=1), 1e-30)[:, None]
        nearest = np.zeros((len(tokens), count), np.int64)
        cosines = np.zeros(nearest.shape, np.float32)
        if not count:
            return nearest, cosines
        for rows in in_blocks(len(tokens), len(unit)):
            apart = -unit[tokens[rows]] @ unit.T
            apart[np.arange(len(apart)), tokens[rows]] = np.inf
            best = np.argpartition(apart, count - 1)[:, :count]
            order = np.take_along_axis(apart, best, 1).argsort(kind="stable")
            nearest[rows] = np.take_along_axis(best, order, 1)
            cosines[rows] = -np.take_along_axis(apart, nearest[rows], 1)
        return nearest, cosines


def in_blocks(rows: int, width: int) -> Iterator[slice]:
    """Cut so many rows of `width` scores into slices that are small enough to hold."""
    step = max(1, _SCORES_AT_ONCE // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def text_keys(names: Sequence[str]) -> list[str]:
    """Return a key for each name in the text format, which ends a key at a space.

    A space becomes `_`, or `%20` if two names would then meet.
    """
    keys = [_WHITE_SPACE.sub("_", name) for name in names]
    taken = Counter(keys)
    for index, name in enumerate(names):
        if taken[keys[index]] > 1 and keys[index] != name:
            key = _WHITE_SPACE.sub(lambda space: f"%{ord(space[0]):02X}", name)
            while key in taken:
                key += "_"
            keys[index] = key
            taken[key] = 1
    return keys


def _lines(path: Path) -> list[str]:
    """Return the lines of `vectors.txt` below that of the sizes."""
    return path.read_text("utf-8").split("\n")[1:-1]


def _as_lists(matrix: Array, lookup: pa.Array | None = None) -> pa.Array:
    """Return a matrix's rows as Arrow lists: of its values, or of their entries in `lookup`."""
    values = pa.array(matrix.ravel()) if lookup is None else lookup.take(matrix.ravel())
    return pa.LargeListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], values)
