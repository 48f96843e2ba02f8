"""What a kind of data can make from its trained models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.recipes.parts import PreparedFiles


class TrainedVersion(NamedTuple):
    """`folder` also holds the results that a task requires, each under the name of its task."""

    name: str
    config: Path
    folder: Path
    prepared: PreparedFiles
    fold_folders: Sequence[Path]


class Result(NamedTuple):
    """`write` fills a new folder with `files`, of which the first is the one to point users to."""

    files: Sequence[str]
    write: Callable[[TrainedVersion, Path], None]
