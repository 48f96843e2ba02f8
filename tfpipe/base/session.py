"""Being a guest in a user's Python session: whatever we change there is put back."""

import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tfpipe.base import runtime


@contextmanager
def as_guest() -> Iterator[None]:
    """Restore the random states, warnings, root logger and environment after a piece of work.

    Keras draws from Python's generator for every layer that it builds, and importing TensorFlow
    adds warning filters. In a command of ours there is nobody to restore them for.
    """
    if runtime.is_command():
        yield
        return
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with warnings.catch_warnings(), restoring_logger(""), _restoring_environment():
            runtime.quieten_tensorflow()
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def restoring_logger(name: str) -> Iterator[logging.Logger]:
    """Yield a logger that may be set up freely, because its setup is restored afterwards."""
    logger = logging.getLogger(name)
    handlers = list(logger.handlers)
    filters = list(logger.filters)
    level = logger.level
    propagates = logger.propagate
    try:
        yield logger
    finally:
        logger.handlers[:] = handlers
        logger.filters[:] = filters
        logger.setLevel(level)
        logger.propagate = propagates


@contextmanager
def printing_log() -> Iterator[logging.Logger]:
    """Print our log within this context, unless the user has set up its handlers."""
    with restoring_logger("tfpipe") as logger, restoring_logger("tfpipe.multidataset") as loader:
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler(sys.stdout))
            logger.setLevel(logging.INFO)
            logger.propagate = False
            # Its table counts epochs by the smallest process; a training logs one for its own.
            loader.setLevel(logging.WARNING)
        yield logger


@contextmanager
def _restoring_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
