"""Vectors and nearest neighbours by name."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tfpipe.base.errors import DataError, check_integer
from tfpipe.embeddings.vectors import Vectors
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor
from tfpipe.sources.handles import reading
from tfpipe.sources.text import open_text

_NEIGHBOURS = 10
_MOST_NEIGHBOURS = 10_000


class NamePredictor(TablePredictor):
    """Gives the vector and the nearest neighbours of each name that it is asked for."""

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        """Describe the names in a file that has one per line."""
        path = source.files[0].path
        with reading(path), open_text(path) as file:
            names = [name for name in map(str.strip, file) if name]
        table = self._describe(names, source.settings.get("neighbours"))
        if not any(table["known"].to_pylist()):
            raise DataError(f"{path} holds no name that has a vector. Give one name per line.")
        yield table

    def predict_arrays(self, data: str | Iterable[str], choices: Choices) -> Iterator[pa.Table]:
        names = [data] if isinstance(data, str) else list(map(str, data))
        yield self._describe(names, choices.neighbours)

    def _describe(self, names: list[str], neighbours: int | None) -> pa.Table:
        count = _NEIGHBOURS if neighbours is None else neighbours
        count = check_integer("neighbours", count, 0, _MOST_NEIGHBOURS)
        return self._vectors.describe(names, count)
