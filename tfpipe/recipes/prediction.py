"""Applying the trained models of a version to any input."""

import glob
import json
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfpipe.base.errors import import_extra
from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key, plain_names
from tfpipe.sources.paths import DataFile

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Prediction: TypeAlias = Union["pd.DataFrame", "xr.Dataset"]

FORMAT_VERSION = 1
TREE = "Predict"

_FILE_SUFFIX = re.compile(r"\w\.(txt|[ct]sv|jsonl|parquet|fa|faa|fasta|h5|gz)$|\*\.\w+$")


class Choices(NamedTuple):
    """What a user may say about the input, beside naming it. Each kind takes some.

    `options` are those of a kind from another package.
    """

    process: str | None = None
    friends: Sequence[str] = ()
    at: Mapping[str, float] | None = None
    steps: int | None = None
    task: str | None = None
    neighbours: int | None = None
    options: Mapping[str, Any] | None = None

    def given(self) -> Json:
        """The choices that the user has made, by name."""
        unset: tuple[object, ...] = (None, (), [], {})
        return {name: value for name, value in self._asdict().items() if value not in unset}


@dataclass(frozen=True)
class PredictionInput:
    """What becomes one output. `settings`, `files` and the models are all that it depends on.

    With `is_blind`, the log does not count its rows.
    """

    files: Sequence[DataFile]
    settings: Json
    group: str | None = None
    is_blind: bool = False


def names_files(data: object) -> bool:
    """Tell files from words, names or sequences: a path object, or text that names a file.

    A bare word is never a file, even if one has its name, and neither is an IRI.
    """
    first = data[0] if isinstance(data, list | tuple) and data else data
    if not isinstance(first, str):
        return isinstance(first, os.PathLike)
    if re.search(r"\s|^https?:", first) and not os.path.exists(first):
        return False
    if _FILE_SUFFIX.search(first):
        return True
    is_bare_word = not re.search(r"[/.]", first.strip("/."))
    return not is_bare_word and bool(glob.glob(first))


class Predictor(ABC):
    """Applies the trained models of a version to files, or to data in memory."""

    @abstractmethod
    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        """Write one output, and return a few words on it for the log."""

    @abstractmethod
    def from_files(self, sources: Sequence[PredictionInput]) -> Prediction: ...

    @abstractmethod
    def from_memory(self, data: Any, choices: Choices) -> Prediction: ...


class TablePredictor(Predictor):
    """A predictor whose outputs are tables. A subclass yields them, and this class writes them."""

    @abstractmethod
    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        """Yield one table or more."""

    @abstractmethod
    def predict_arrays(self, data: Any, choices: Choices) -> Iterator[pa.Table]: ...

    def write(self, source: PredictionInput, target: Path, format_: str) -> str:
        counts = Counter[str]()

        def counted() -> Iterator[pa.Table]:
            for table in self.predict(source):
                counts.update(rows=len(table))
                if "selected" in table.column_names:
                    counts.update(selected=pc.sum(table["selected"]).as_py() or 0)
                yield table

        if format_ == "parquet":
            _write_parquet(counted(), target)
        else:
            _write_root(counted(), target)
        if source.is_blind:
            return "scored"
        rows = f"{counts['rows']:,} rows"
        return f"{counts['selected']:,} of {rows} selected" if "selected" in counts else rows

    def from_files(self, sources: Sequence[PredictionInput]) -> Prediction:
        return pa.concat_tables(chain.from_iterable(map(self.predict, sources))).to_pandas()

    def from_memory(self, data: Any, choices: Choices) -> Prediction:
        import pandas as pd

        frame = pa.concat_tables(self.predict_arrays(data, choices)).to_pandas()
        is_row_for_row = isinstance(data, pd.DataFrame) and len(data) == len(frame)
        return frame.set_index(data.index) if is_row_for_row else frame


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    first = next(tables)
    schema = first.schema.with_metadata({"tfpipe.predictions": str(FORMAT_VERSION)})
    with pq.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_root(tables: Iterator[pa.Table], path: Path) -> None:
    """Write the tables as one tree.

    ROOT's formulas need plain names, so the text `names` leads back from any that differ.
    """
    uproot = import_extra("uproot", "root", "--format root")
    first = next(tables)
    branches = plain_names(first.column_names)
    types = {branch: first[name].to_numpy().dtype for name, branch in branches.items()}
    # Given a name, uproot would read a colon in it as the start of an object's.
    with path.open("w+b") as opened, uproot.recreate(opened) as file:
        tree = file.mktree(TREE, types, f"tfpipe.predictions {FORMAT_VERSION}")
        for table in filter(len, chain([first], tables)):
            tree.extend({branch: table[name].to_numpy() for name, branch in branches.items()})
        if key := name_key(branches):
            file["names"] = json.dumps(key)
