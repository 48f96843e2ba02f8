"""Doing the branches of a task side by side, in forked processes that end with their parent."""

import gc
import logging
import multiprocessing
import os
import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeAlias

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.resources import scheduled_cores, virtual_memory_advice

logger = logging.getLogger(__name__)

# Work goes on past a few bad files, but a mistake that all of them share should show soon.
MAX_FAILURES = 10

_TICK_SECONDS = 0.25

Work: TypeAlias = Callable[[int], None]
# Does the work for some groups of branches.
Runner: TypeAlias = Callable[[Work, Sequence[Sequence[int]]], None]


def may_fork() -> bool:
    """Whether this thread may start processes.

    Only the main thread can pass signals on, and Python lets no daemon have children.
    """
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and not multiprocessing.current_process().daemon


def run_here(work: Work, branches: Sequence[int]) -> None:
    """Do each branch in this process. Errors are logged as they come, and the first is raised."""
    errors = list(map(_logged, _attempts(work, branches)))
    if errors:
        raise errors[0]


def run_forked(
    work: Work,
    groups: Sequence[Sequence[int]],
    lanes: int,
    *,
    overlap: bool = False,
    meanwhile: Callable[[], object] | None = None,
    tick: Callable[[], object] | None = None,
) -> None:
    """Do each group of branches in a process of its own, `lanes` of them at a time.

    Errors are treated as by `run_here`.

    With `overlap`, the last few start early, where the system then shares out the cores: three
    equal folds take one and a half rounds on two cores, not two. This process calls `meanwhile`
    once the first have started, and `tick` several times a second.
    """
    waiting = deque(groups)
    errors: list[Exception] = []
    running: dict[Connection, BaseProcess] = {}
    final_round = 2 * lanes - 1 if overlap and lanes == scheduled_cores() else 0

    def fill_lanes() -> None:
        while waiting and (len(running) < lanes or len(running) + len(waiting) <= final_round):
            _start(work, waiting.popleft(), running)

    with _passing_on_termination(running):
        fill_lanes()
        if meanwhile:
            meanwhile()
        while running:
            if tick:
                tick()
            for ready in wait(list(running), _TICK_SECONDS):
                assert isinstance(ready, Connection)
                errors += map(_logged, _receive(ready, running))
            if len(errors) < MAX_FAILURES:
                fill_lanes()
    if errors:
        raise errors[0]


def run_now(work: Work, groups: Sequence[Sequence[int]]) -> None:
    """Do the work, in a process for each group if there are several and forking is possible."""
    if len(groups) > 1 and may_fork():
        run_forked(work, groups, len(groups))
    else:
        run_here(work, [branch for group in groups for branch in group])


@contextmanager
def in_background(lanes: int) -> Iterator[Runner]:
    """Give a `run_now` that waits only for free lanes. The block ends when all its work has.

    The work sees this process as it was at the call.
    """
    if lanes < 2 or not may_fork():
        yield run_now
        return
    running: dict[Connection, BaseProcess] = {}

    def wait_until_at_most(count: int) -> None:
        while len(running) > count:
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                for error in _receive(ready, running):
                    raise error

    def start(work: Work, groups: Sequence[Sequence[int]]) -> None:
        for group in filter(None, groups):
            wait_until_at_most(lanes - 1)
            _start(work, group, running)

    with _passing_on_termination(running):
        yield start
        wait_until_at_most(0)


def _attempts(work: Work, branches: Sequence[int]) -> Iterator[Exception]:
    """Do each branch and yield its error, if any. Give up after `MAX_FAILURES` of them."""
    failures = 0
    for branch in branches:
        try:
            work(branch)
        except Exception as error:
            yield error
            failures += 1
            if failures == MAX_FAILURES:
                return


def _logged(error: Exception) -> Exception:
    logger.error("A branch failed.", exc_info=error)
    return error


def _start(work: Work, branches: Sequence[int], running: dict[Connection, BaseProcess]) -> None:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(
        target=_serve, args=(work, branches, sender), name=f"branch {branches[0]}"
    )
    with sender, _without_collecting():
        process.start()
    running[receiver] = process


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector around a fork.

    A child must never free its parent's garbage: an iterator of TensorFlow's, for one, would wait
    for threads that the child lacks.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _receive(receiver: Connection, running: dict[Connection, BaseProcess]) -> list[Exception]:
    """Take a child's next error, or its end."""
    try:
        return [receiver.recv()]
    except EOFError:
        process = running.pop(receiver)
    receiver.close()
    process.join()
    code = process.exitcode
    if not code:
        return []
    cause = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
    remedy = " If memory ran out, pass --workers 1." if code == -signal.SIGKILL else ""
    message = f"The process of {process.name} {cause}.{remedy}{virtual_memory_advice()}"
    return [ChildProcessError(message)]


def _serve(work: Work, branches: Sequence[int], errors: Connection) -> None:
    """Do some branches in a forked process, and send their errors to the parent."""
    gc.freeze()  # see `_without_collecting`
    gc.enable()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent turns Ctrl-C into SIGTERM
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for error in _attempts(work, branches):
        text = "".join(traceback.format_exception(error))  # pickling would lose the traceback
        unexpected = RuntimeError(text + virtual_memory_advice())
        errors.send(error if isinstance(error, USER_ERRORS) else unexpected)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


class _Terminated(BaseException):
    """Raised on SIGTERM, to unwind to where the children are ended."""


@contextmanager
def _passing_on_termination(running: dict[Connection, BaseProcess]) -> Iterator[None]:
    """On SIGTERM or any exception, let the children save their state before going on with it."""

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    previous = signal.signal(signal.SIGTERM, interrupt) or signal.SIG_DFL
    try:
        try:
            yield
        finally:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.join()
            signal.signal(signal.SIGTERM, previous)
    except _Terminated:
        signal.raise_signal(signal.SIGTERM)
        raise InterruptedError("The task was terminated.") from None
