"""A result that is made in branches: each writes a piece, and the result then gathers them."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import h5py

from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.recipes.record import Record
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.locations import Location, file_state

_FORMAT = ("piece", 1)


class Pieces(ABC):
    """The branches of a result, each of which writes one piece.

    Each piece is an HDF5 file that knows what it was made from, and is kept while that holds.

    Attributes:
        names: those of the pieces, which must do as the names of files.
    """

    def __init__(self, record: Record, task: str, names: Sequence[str]) -> None:
        self.record = record
        self.folder = record.folder / "pieces" / task
        self.names = names

    @abstractmethod
    def inputs(self, index: int) -> Sequence[Location]:
        """The user's files that a piece is made from."""

    @abstractmethod
    def settings(self, index: int) -> Json:
        """All else that it depends on, beside the models."""

    @abstractmethod
    def fill(self, index: int, file: h5py.File) -> Json:
        """Write its content, and return its header."""

    def runs_models(self, index: int) -> bool:
        """Whether it may need TensorFlow, which is then imported once for all branches."""
        return False

    def path(self, index: int) -> Path:
        return self.folder / f"{self.names[index]}.h5"

    def made_from(self, index: int) -> str:
        """A digest of all that a piece depends on: its settings, its inputs and the models."""
        is_synthetic = self.record.settings.synthetic  # those files never change
        states = [is_synthetic or file_state(path) for path in self.inputs(index)]
        facts = [self.settings(index), states, self.record.model_states()]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    def header(self, index: int) -> Json:
        return read_header(self.path(index), *_FORMAT)

    def is_done(self, index: int) -> bool:
        if not self.path(index).is_file():
            return False
        try:
            stored = self.header(index)["made_from"]
        except DataError:  # cut short by a copy
            return False
        return stored == self.made_from(index)

    def write(self, index: int, target: Path) -> None:
        made_from = self.made_from(index)
        with h5py.File(target, "w") as file:
            header = self.fill(index, file)
            write_header(file, *_FORMAT, header | {"made_from": made_from})
