"""What needs luigi's private names. Above all, it tells no task where a build begins and ends."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import luigi
from luigi.execution_summary import LuigiRunResult, _summary_dict
from luigi.setup_logging import InterfaceLogging
from luigi.task_register import Register
from tfpipe.tasks.base import Task
from tfpipe.tasks.console import exit_on_user_error, is_law_run, local_defaults, quieten_luigi
from tfpipe.tasks.invocation import Invocation, new_invocation

from tfpipe.base.runtime import claim_process
from tfpipe.base.session import as_guest, restoring_logger
from tfpipe.training import cluster
from tfpipe.workflow.deriving import warn_of_unkept_results
from tfpipe.workflow.overrides import JoinOverrides


class _IfNameIsTaken:
    """A class attribute. It is `value` for a task of ours whose name one of the user's has too."""

    def __init__(self, value: bool) -> None:
        self._value = value

    def __get__(self, _: object, owner: type[luigi.Task]) -> bool:
        family = owner.get_task_family()
        namesakes = [other for other in Register._reg if other.get_task_family() == family]
        is_taken = owner.__module__.startswith("tfpipe.") and len(namesakes) > 1
        return self._value if is_taken else not self._value


class GivesWay:
    """Hides a task of ours from luigi if one of the user's has the same name.

    It is for tasks whose names users may well have taken. luigi would then refuse to run either.
    """

    _visible_in_registry = _IfNameIsTaken(False)
    exclude_index: Any = _IfNameIsTaken(True)


def allow_repeated_set() -> None:
    """Let `--set` be given several times. luigi has no public way to choose how it is parsed."""
    parameter = dict(Task.get_params())["set"]
    plain = parameter._parser_kwargs
    parameter._parser_kwargs = lambda *names: plain(*names) | {"action": JoinOverrides}


def watch_builds() -> None:
    """Make each build an `Invocation`. One without a task of ours runs as it would have."""
    build: Callable[..., LuigiRunResult] = luigi.interface._schedule_and_run

    @wraps(build)
    def watched_build(
        tasks: Sequence[luigi.Task],
        worker_scheduler_factory: object = None,
        override_defaults: dict[str, Any] | None = None,
    ) -> LuigiRunResult:
        """Run luigi's build within an invocation, and keep the records of its versions."""
        tasks = list(tasks)
        is_ours = any(isinstance(task, Task) for task in tasks)
        with ExitStack() as stack:
            if is_law_run():
                claim_process()
            elif is_ours:
                stack.enter_context(_restoring_luigi())
                stack.enter_context(as_guest())  # luigi draws random numbers too
            if is_ours or is_law_run():
                quieten_luigi()
                override_defaults = local_defaults(override_defaults or {})
            invocation = stack.enter_context(new_invocation(is_ours))
            try:
                result = build(tasks, worker_scheduler_factory, override_defaults)
            except KeyboardInterrupt:
                if invocation.with_jobs and is_law_run():  # an ordinary way to stop waiting
                    raise SystemExit(128 + signal.SIGINT) from None
                raise
            if invocation.versions:
                _forget_copied_task_classes()
                _keep_records(invocation, result)
            return result

    luigi.interface._schedule_and_run = watched_build


def _keep_records(invocation: Invocation, result: LuigiRunResult) -> None:
    """Store the record of each version whose tasks have all succeeded."""
    by_status = _summary_dict(result.worker)
    finished = by_status["completed"] | by_status["already_done"]
    unfinished = set().union(*by_status.values()) - finished
    failed = {task.version for task in unfinished if isinstance(task, Task)}
    for request, version in invocation.versions.items():
        if request.name in failed:
            warn_of_unkept_results(version)
        elif cluster.is_chief():
            with exit_on_user_error():
                version.keep()


def _forget_copied_task_classes() -> None:
    """Unregister the task classes that a recorded copy of a module has defined.

    luigi refuses a name that two classes have.
    """
    Register._reg[:] = [task_class for task_class in Register._reg if not _is_copy(task_class)]


def _is_copy(task_class: type) -> bool:
    """Whether the imported module of a class has another class under its name."""
    module = sys.modules.get(task_class.__module__)
    return getattr(module, task_class.__qualname__, task_class) is not task_class


@contextmanager
def _restoring_luigi() -> Iterator[None]:
    """Put back luigi's log and the signal that a build takes over, which it would leave so."""
    is_configured = InterfaceLogging._configured
    handler = signal.getsignal(signal.SIGUSR1)
    try:
        with restoring_logger("luigi-interface"):
            yield
    finally:
        InterfaceLogging._configured = is_configured
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGUSR1, handler)
