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
    """`targets` stand for the tokens as the ones predicted. `scales[window + d]` goes with a target
    that lies `d` places on; without distances there is one row of ones.
    """

    names: list[str]
    vectors: Array
    targets: Array
    scales: Array

    def towards(self, tokens: Array, distance: int | Array) -> Array:
        """What, times a target's vector, says how well that fits `distance` places on."""
        window = len(self.scales) // 2
        return self.vectors[tokens] * self.scales[window + np.clip(distance, -window, window)]

    def fit(self, tokens: Array, targets: Array, distance: int | Array) -> Array:
        return np.einsum("ij,ij->i", self.towards(tokens, distance), self.targets[targets])

    def in_order(self, order: Array) -> "Vectors":
        names = [self.names[token] for token in order]
        return Vectors(names, self.vectors[order], self.targets[order], self.scales)

    def write(self, folder: Path) -> None:
        with h5py.File(folder / "vectors.h5", "w") as file:
            file.update(vectors=self.vectors, targets=self.targets, scales=self.scales)
            write_header(file, *FORMAT, {"names": self.names})
        keys = text_keys(self.names)
        size = self.vectors.shape[1]
        with (folder / "vectors.txt").open("w", encoding="utf-8") as text:
            text.write(f"{len(keys)} {size}\n")
            for start in range(0, len(keys), _LINES_AT_ONCE):
                rows = slice(start, start + _LINES_AT_ONCE)
                numbers = pc.cast(_as_lists(self.vectors[rows]), pa.list_(pa.string()))
                lines = pc.binary_join(numbers, " ").to_pylist()
                text.writelines(map("{} {}\n".format, keys[rows], lines))

    @classmethod
    def read(cls, folder: Path) -> "Vectors":
        if not (path := folder / "vectors.h5").exists():  # an older fold has only the text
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
        unit = self.vectors / np.maximum(np.linalg.norm(self.vectors, axis=1), 1e-30)[:, None]
        nearest = np.zeros((len(tokens), count), np.int64)
        cosines = np.zeros(nearest.shape, np.float32)
        for rows in in_blocks(len(tokens) if count else 0, len(unit)):
            apart = -unit[tokens[rows]] @ unit.T
            apart[np.arange(len(apart)), tokens[rows]] = np.inf
            best = np.argpartition(apart, count - 1)[:, :count]
            order = np.take_along_axis(apart, best, 1).argsort(kind="stable")
            nearest[rows] = np.take_along_axis(best, order, 1)
            cosines[rows] = -np.take_along_axis(apart, nearest[rows], 1)
        return nearest, cosines


def in_blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, _SCORES_AT_ONCE // width)
    return (slice(start, start + step) for start in range(0, rows, step))


def text_keys(names: Sequence[str]) -> list[str]:
    """The text format ends a key at a space. That becomes `_`, or `%20` if two names would meet."""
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
    return path.read_text("utf-8").split("\n")[1:-1]


def _as_lists(matrix: Array, lookup: pa.Array | None = None) -> pa.Array:
    values = pa.array(matrix.ravel()) if lookup is None else lookup.take(matrix.ravel())
    return pa.LargeListArray.from_arrays(np.arange(len(matrix) + 1) * matrix.shape[1], values)
