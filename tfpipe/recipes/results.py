"""What a kind of data can make from its trained models."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.record import Record


class Result(NamedTuple):
    """What one task makes of a trained version.

    Attributes:
        files: what it writes. The first is the one to point users to.
        write: fills a new folder with them.
        check: raises before any long work.
        further_parts: lists what is preprocessed for this result alone.
        ignores: the sections of the config that it does not depend on.
        follows: the results that it reads, beside the scores.
    """

    files: Sequence[str]
    write: Callable[[Record, PreparedFiles, Path], None]
    check: Callable[[], object] | None = None
    further_parts: Callable[[], Sequence[Part]] | None = None
    ignores: Sequence[str] = ()
    follows: Sequence[str] = ()
