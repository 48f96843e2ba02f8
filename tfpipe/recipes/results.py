"""What a kind of data can make from its trained models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.pieces import Pieces
from tfpipe.recipes.record import Record
from tfpipe.sources.locations import Location


class Result(NamedTuple):
    """What one task makes of a version.

    Attributes:
        files: what it writes. The first is the one to point users to.
        write: fills a new folder with them.
        check: raises before any long work.
        further_parts: lists what is preprocessed for this result alone.
        ignores: the sections of the config that it does not depend on.
        follows: the results that it reads, beside the scores.
        needs_models: whether the version must be trained. If not, it uses any models there are.
        runs_models: whether `write` needs TensorFlow.
        further_inputs: lists the user's files that it reads beyond the parts.
        pieces: gives the branches, if it is made in those. `write` then gathers them.
        rehearse: raises for a wrong name before any of the work that it waits for.
        figures: reads from its folder what `tfpipe compare` shows of it.
    """

    files: Sequence[str]
    write: Callable[[Record, PreparedFiles, Path], None]
    check: Callable[[], object] | None = None
    further_parts: Callable[[], Sequence[Part]] | None = None
    ignores: Sequence[str] = ()
    follows: Sequence[str] = ()
    needs_models: bool = True
    runs_models: bool = True
    further_inputs: Callable[[], Sequence[Location]] | None = None
    pieces: Callable[[Record, Callable[[], PreparedFiles]], Pieces] | None = None
    rehearse: Callable[[], object] | None = None
    figures: Callable[[Path], dict[str, str]] | None = None
