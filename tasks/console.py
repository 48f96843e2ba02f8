"""What `law run` prints: our log lines, and our errors without a traceback."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import law
import luigi
from luigi.cmdline_parser import CmdlineParser

from tfpipe.base.errors import USER_ERRORS


def set_luigi_defaults() -> None:
    """Without a law.cfg, luigi would look for a scheduler server and log every step."""
    config = luigi.configuration.get_config()
    server = ("scheduler_host", "scheduler_url", "default-scheduler-host", "default-scheduler-url")
    named = any(config.has_option("core", option) for option in (*server, "local_scheduler"))
    if not named and not any(argument.startswith("--scheduler-") for argument in sys.argv):
        config.set("core", "local_scheduler", "True")
        config.set("core", "no_lock", "True")
    if not law.config.has_option("logging", "luigi-interface") and "--log-level" not in str(
        sys.argv
    ):
        logging.getLogger("luigi-interface").setLevel(logging.WARNING)


@cache
def show_log() -> None:
    """Print our log, unless the user has set up its handlers."""
    logger = logging.getLogger("tfpipe")
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.setLevel(logging.INFO)
        logger.propagate = False
        # Its table counts epochs by the smallest process; the task logs one for its own epochs.
        logging.getLogger("tfpipe.multidataset").setLevel(logging.WARNING)
    if CmdlineParser.get_instance():
        for name in ("luigi-interface", "tfpipe.base.forking"):
            logging.getLogger(name).addFilter(_without_traceback)
        warnings.showwarning = lambda message, *_: logger.warning("warning: %s", message)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], USER_ERRORS):
        _print_once(f"error: {error}")
        return False
    return True


@cache
def _print_once(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """While tasks are being scheduled, luigi would bury the message in a traceback."""
    try:
        yield
    except USER_ERRORS as error:
        if CmdlineParser.get_instance():
            raise SystemExit(f"error: {error}") from None
        raise


def chosen_workers() -> int | None:
    """The branches that the user asked to run side by side; luigi's default of 1 is no choice."""
    workers, parser = luigi.interface.core().workers, CmdlineParser.get_instance()
    is_chosen = workers > 1 or (parser is not None and parser.known_args.core_workers is not None)
    return workers if is_chosen else None


def root_family() -> str | None:
    """The task that the command asks for, or `None` in a Python session."""
    parser = CmdlineParser.get_instance()
    return parser.known_args.root_task if parser else None
