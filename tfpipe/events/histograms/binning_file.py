"""The folder of `Binning`: the layout, and which rows of the collision data are repeats."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.reading.inputs import Input
from tfpipe.recipes.stored import check_version

FILE = "binning.json"
FORMAT_VERSION = 1

# These are per event, like the input files, and so not among the outputs that are blind.
_REPEATS = ".repeats"


def write_binning(
    folder: Path,
    layout: Layout,
    inputs: Sequence[Input],
    warnings: Sequence[str],
    repeats: Mapping[str, Mapping[tuple[str, str], Array]],
) -> None:
    """Write the folder. `repeats` has the rows to drop, for each piece and each of its views."""
    content = {"format_version": FORMAT_VERSION, **layout.as_json()}
    write_json(folder / FILE, content | {"inputs": inputs, "warnings": warnings})
    for piece, by_view in repeats.items():
        (folder / _REPEATS).mkdir(exist_ok=True)
        rows = [[*view, dropped.tolist()] for view, dropped in by_view.items()]
        (folder / _REPEATS / f"{piece}.json").write_text(json.dumps(rows))


class BinningFile:
    """Reads what `write_binning` has written to a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _content(self) -> Json:
        content = json.loads((self._folder / FILE).read_text())
        check_version(self._folder / FILE, content["format_version"], FORMAT_VERSION)
        return content

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_json(self._content)

    @property
    def inputs(self) -> list[Input]:
        return [Input(*values) for values in self._content["inputs"]]

    @property
    def warnings(self) -> list[str]:
        return self._content["warnings"]

    def repeats(self, piece: str) -> dict[tuple[str, str], Array]:
        """The rows of a piece to drop, by the owner and name of each view."""
        rows = json.loads(_content_of(self._folder / _REPEATS / f"{piece}.json") or "[]")
        return {(owner, name): np.array(dropped, np.int64) for owner, name, dropped in rows}

    def digest(self, piece: str) -> list[str]:
        """The digests of all that the folder says about a piece. The folder need not exist."""
        return [self._layout_digest, _digest(self._folder / _REPEATS / f"{piece}.json")]

    @cached_property
    def _layout_digest(self) -> str:
        return _digest(self._folder / FILE)


def _content_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _digest(path: Path) -> str:
    return hashlib.sha256(_content_of(path)).hexdigest()
