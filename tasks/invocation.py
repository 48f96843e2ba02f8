"""One `law run`, `law_run()` or `luigi.build`: all its tasks see one state of each version."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tfpipe.tasks.console import is_law_run, showing_log

from tfpipe.base.runtime import claim_process
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.predicting import Predictions


class VersionRequest(NamedTuple):
    """What a task says of the version that it wants. Tasks that say the same share it."""

    name: str
    config: Path
    data_dir: Path | None
    store: Path
    overrides: tuple[tuple[str, str], ...]
    for_new_files: bool


class Invocation:
    """What has been opened and said so far. The next invocation reads the config anew.

    `is_ours` says that the user has asked for tasks of tfpipe, and not for others that need them.
    """

    def __init__(self, is_ours: bool = False) -> None:
        self.is_ours = is_ours
        self.versions: dict[VersionRequest, OpenVersion] = {}
        self.predictions: dict[tuple[object, ...], Predictions] = {}
        self.announced: set[str] = set()
        self.with_jobs: set[str] = set()  # the families of the tasks that have turned to their jobs
        self.cleanup = ExitStack()
        self._shows_log = False

    def show_log(self) -> None:
        """Print our log from now until the invocation ends.

        Call it only once one of our tasks is at work, since any other build is none of our
        business.
        """
        if not self._shows_log:
            self._shows_log = True
            self.cleanup.enter_context(showing_log())


_current: Invocation | None = None


@contextmanager
def new_invocation(is_ours: bool = False) -> Iterator[Invocation]:
    global _current
    outer = _current
    _current = invocation = Invocation(is_ours)
    try:
        with invocation.cleanup:
            yield invocation
    finally:
        _current = outer


@contextmanager
def within_invocation() -> Iterator[Invocation]:
    """Yield the running invocation, or else a new one.

    So a question that a session asks a task, such as `complete()`, is an invocation of its own.
    """
    global _current
    if _current is None and is_law_run():  # as for --print-status, which builds nothing
        claim_process()
        _current = Invocation()
    if _current is not None:
        yield _current
        return
    with new_invocation() as invocation:
        yield invocation
