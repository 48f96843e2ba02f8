"""Where a file lies: at a path, or at a URL that fsspec can open."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeAlias

from tfpipe.base.errors import ConfigError, DataError, import_extra

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.I)
_VERSION_MARKS = ("ETag", "etag", "generation", "LastModified", "Last-Modified")
# XRootD's own defaults wait ten minutes for a server that is gone.
_XROOTD_PATIENCE = {"XRD_CONNECTIONWINDOW": "20", "XRD_CONNECTIONRETRY": "3"}
_CALLBACK_PAUSE_SECONDS = 0.005
_MOST_CALLBACK_PAUSES = 400


def _let_xrootd_finish_callbacks() -> None:
    """Wait until none of XRootD's threads is within Python, or a fork could hang for ever.

    XRootD joins its threads inside `fork`, which holds the GIL. A thread that has just delivered
    an answer still needs the GIL to return from its callback.
    """
    if "XRootD.client" not in sys.modules:
        return
    for _ in range(_MOST_CALLBACK_PAUSES):
        time.sleep(_CALLBACK_PAUSE_SECONDS)
        started_by_python = {thread.ident for thread in threading.enumerate()}
        if sys._current_frames().keys() <= started_by_python:
            return


os.register_at_fork(before=_let_xrootd_finish_callbacks)


class FileState(NamedTuple):
    """What changes when a file is rewritten."""

    size: int
    modified_ns: int


@dataclass(frozen=True)
class Url:
    """A remote file, with the few methods of `Path` that naming and reading it need."""

    address: str

    def __str__(self) -> str:
        return self.address

    @property
    def name(self) -> str:
        return PurePosixPath(self.address.partition("?")[0]).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    def absolute(self) -> Url:
        return self

    resolve = absolute

    def open(self, mode: str = "rb") -> BinaryIO:
        """Each read is one request: the formats that are read in pieces know what they need."""
        with self.connected() as (system, path):
            return system.open(path, mode, cache_type="none")

    @contextmanager
    def connected(self) -> Iterator[tuple[AbstractFileSystem, str]]:
        """Yield the file system and the path on it, and name this URL in what goes wrong."""
        if self.address.startswith(("root:", "roots:", "xroot:")):
            os.environ.update(_XROOTD_PATIENCE | os.environ)
            for module in ("fsspec_xrootd", "XRootD.client"):
                import_extra(module, "xrootd", f"Reading {self}")
        from fsspec import url_to_fs

        try:
            opened = url_to_fs(self.address, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise ConfigError(f"{self} cannot be opened: {error}") from error
        try:
            yield opened
        except OSError as error:
            raise unreachable(self, error) from error


Location: TypeAlias = Path | Url


def is_url(name: object) -> bool:
    return isinstance(name, Url) or (isinstance(name, str) and bool(_URL.match(name)))


def unreachable(place: object, error: OSError) -> DataError:
    if isinstance(error, FileNotFoundError) or "no such file" in str(error).lower():
        return DataError(f"{place} does not exist.")
    return DataError(
        f"{place} cannot be reached: {' '.join(str(error).split())}. Check the connection, the "
        "address and your credentials, and run the command again."
    )


def file_state(path: Location) -> FileState:
    """The size and time of a file; for a folder such as a Zarr store, of all its files together."""
    if isinstance(path, Url):
        return _remote_state(path)
    if not path.is_dir():
        status = path.stat()
        return FileState(status.st_size, status.st_mtime_ns)
    states = [file.stat() for file in path.rglob("*") if file.is_file()]
    size = sum(state.st_size for state in states)
    return FileState(size, max(state.st_mtime_ns for state in states))


def _remote_state(url: Url) -> FileState:
    with url.connected() as (system, path):
        info = system.info(path)
    size = info["size"] or 0
    if isinstance(info.get("mtime"), int | float):
        return FileState(size, int(info["mtime"] * 10**9))
    # A hash of whatever else marks a version stands in for the time.
    marks = repr([info.get(key) for key in ("created", *_VERSION_MARKS)])
    digest = hashlib.sha256(marks.encode()).hexdigest()
    return FileState(size, int(digest[:15], 16))
