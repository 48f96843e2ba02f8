"""Open files, shared between threads, forgotten across forks, and bounded in number."""

import errno
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, system_error
from tfpipe.sources.locations import Location, Url, file_state, is_url, unreachable

Opened = TypeVar("Opened")

MAX_OPEN_FILES = 64

_lock = threading.RLock()
# Least recently used first. Dropping an entry closes its file once no read is using it.
_open: OrderedDict[object, Any] = OrderedDict()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_after_fork)


class Handle(Generic[Opened]):
    """A file that stays open while it is among the most recently used, and reopens on demand."""

    def __init__(self, path: Location, opener: Callable[[Location], Opened]) -> None:
        self.path = path.absolute()
        self._opener = opener
        self._identity = identity(path)
        self._key = object()
        weakref.finalize(self, _open.pop, self._key, None)

    def get(self) -> Opened:
        with _lock:
            if self._key not in _open:
                self.check_unchanged()
                _open[self._key] = self._opener(self.path)
                if len(_open) > MAX_OPEN_FILES:
                    _open.popitem(last=False)
            _open.move_to_end(self._key)
            return _open[self._key]

    def check_unchanged(self) -> None:
        if identity(self.path) != self._identity:
            raise DataError(f"{self.path} has changed since it was opened. Open it again.")

    def check_remote(self) -> None:
        """Check a remote file after a read, since its server may have replaced it meanwhile."""
        if isinstance(self.path, Url):
            self.check_unchanged()

    def close(self) -> None:
        with _lock:
            _open.pop(self._key, None)


def identity(path: Location) -> tuple[int, ...]:
    """What changes when a file is rewritten."""
    if isinstance(path, Url):
        return file_state(path)
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def map_file(path: str | Path) -> Array:
    """Map a file's bytes. Unlike Python's `mmap`, Arrow's map holds no descriptor."""
    with pa.memory_map(str(path)) as file:
        return np.frombuffer(file.read_buffer(), np.uint8)


@contextmanager
def reading(place: object, rows: tuple[int, int] | None = None) -> Iterator[None]:
    """Turn whatever a format's library raises on a damaged file into a `DataError`."""
    try:
        yield
    except (DataError, ConfigError, MemoryError, Warning):
        raise
    except Exception as error:
        part = f", rows {rows[0]} to {rows[1] - 1}," if rows else ""
        if is_url(str(place)) and isinstance(error, OSError):
            raise unreachable(f"{place}{part}", error) from error
        raise DataError(f"{place}{part} cannot be read: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    """Why a file cannot be read, and what to do about it."""
    reason = " ".join(str(error).split())[:300]
    code = system_error(error)
    if code == errno.EAGAIN or "already open for write" in reason:
        return "another program has it open for writing. Wait for that to finish, or close it."
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{os.strerror(code)}, for its temporary copy. Set TMPDIR to a folder with room."
    if isinstance(error, UnicodeError):
        return f"it mixes encodings ({reason}). Save it as UTF-8."
    if code and code != errno.EINVAL:
        return f"{os.strerror(code)}."
    return f"{reason or type(error).__name__}. The file may be truncated or damaged."
