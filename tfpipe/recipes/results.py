"""What a kind of data can make from its trained models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.json_types import Json
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.settings import RunSettings


class TrainedVersion(NamedTuple):
    """`folder` also holds the results that a task requires, each under the name of its task."""

    name: str
    config: Path
    folder: Path
    prepared: PreparedFiles
    fold_folders: Sequence[Path]
    further: PreparedFiles


class Recorded(NamedTuple):
    """What the folds of a version say of themselves. `inputs` describes each file by its name."""

    name: str
    settings: RunSettings
    fold_folders: Sequence[Path]
    inputs: dict[str, Json]
    released_rules: bool


class Result(NamedTuple):
    """`write` fills a new folder with `files`, of which the first is the one to point users to.

    `check` raises before any long work. `further_parts` are preprocessed for this result alone, and
    it `ignores` some sections of the config. `corrections` names what release 99a01e5 may have got
    wrong in it, so that such a folder is made again. It `follows` these results, beside the scores.
    """

    files: Sequence[str]
    write: Callable[[TrainedVersion, Path], None]
    check: Callable[[], object] = tuple
    further_parts: Callable[[], list[Part]] = list
    ignores: Sequence[str] = ()
    corrections: Sequence[str] = ()
    follows: Sequence[str] = ()
