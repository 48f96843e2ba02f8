"""Applying the trained models of a version to any input."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from tfpipe.base.json_types import Json
from tfpipe.sources.opening import Tabular
from tfpipe.sources.paths import DataFile


class Choices(NamedTuple):
    """What a user may say about the input, beside naming it."""

    process: str | None = None
    friends: Sequence[str] = ()
    at: Mapping[str, float] | None = None


class PredictionInput(NamedTuple):
    """What becomes one output. `settings`, `files` and the models are all that it depends on."""

    files: Sequence[DataFile]
    settings: Json
    group: str | None = None


class Predictor(ABC):
    @abstractmethod
    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        """Yield one table or more, with a row for each row of the input."""

    @abstractmethod
    def predict_arrays(self, table: Tabular, choices: Choices) -> Iterator[pa.Table]: ...
