"""What `law run` prints: our log lines, and our errors without a traceback."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import law
import luigi
from luigi.cmdline_parser import CmdlineParser

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.session import printing_log

_SERVER_OPTIONS = ("scheduler_host", "scheduler_port", "scheduler_url")


def is_law_run() -> bool:
    """Whether this process is the command `law run`, and not a program that calls `law_run()`."""
    return bool(sys.argv) and sys.argv[0].endswith(" run")  # which law appends


def local_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Add a local scheduler to the options of a build, unless the user has chosen a scheduler.

    Without a law.cfg, luigi would look for a server.
    """
    config = luigi.configuration.get_config()
    parser = CmdlineParser.get_instance()
    configured = ["scheduler_host", "scheduler_url", "local_scheduler"]
    configured += ["default-scheduler-host", "default-scheduler-url"]
    if any(config.has_option("core", option) for option in configured):
        return given
    if any(option in given for option in _SERVER_OPTIONS):
        return given
    if parser and any(getattr(parser.known_args, f"core_{option}") for option in _SERVER_OPTIONS):
        return given
    return {"local_scheduler": True, "no_lock": True} | given


def quieten_luigi() -> None:
    """Keep luigi from logging every step, unless the user has chosen a level."""
    parser = CmdlineParser.get_instance()
    is_chosen = parser is not None and parser.known_args.core_log_level is not None
    if not is_chosen and not law.config.has_option("logging", "luigi-interface"):
        logging.getLogger("luigi-interface").setLevel(logging.WARNING)


@contextmanager
def showing_log() -> Iterator[None]:
    """Print our log within this context, with errors and warnings as plain lines."""
    with ExitStack() as stack:
        logger = stack.enter_context(printing_log())
        if CmdlineParser.get_instance():
            plain_errors = _PlainErrors()
            for name in ("luigi-interface", "tfpipe.base.forking"):
                logging.getLogger(name).addFilter(plain_errors)
                stack.callback(logging.getLogger(name).removeFilter, plain_errors)
        if is_law_run():
            warnings.showwarning = lambda message, *_: logger.warning("warning: %s", message)
        yield


class _PlainErrors(logging.Filter):
    """Prints each error that a user can mend once, in place of its traceback."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if not isinstance(error, USER_ERRORS):
            return True
        if str(error) not in self._printed:
            self._printed.add(str(error))
            print(f"error: {error}", file=sys.stderr)
        return False


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End `law run` with the bare message of an error that a user can mend.

    While tasks are being scheduled, luigi would bury the message in a traceback.
    """
    try:
        yield
    except USER_ERRORS as error:
        if is_law_run():
            raise SystemExit(f"error: {error}") from None
        raise


def chosen_workers() -> int | None:
    """The branches that the user asked to run side by side; luigi's default of 1 is no choice."""
    workers = luigi.interface.core().workers
    parser = CmdlineParser.get_instance()
    is_chosen = workers > 1 or (parser is not None and parser.known_args.core_workers is not None)
    return workers if is_chosen else None


def root_family() -> str | None:
    """The task that the command asks for, or `None` in a Python session."""
    parser = CmdlineParser.get_instance()
    return parser.known_args.root_task if parser else None
