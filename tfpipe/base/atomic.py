"""Outputs that appear whole or not at all, and locks between the processes that write them."""

import errno
import fcntl
import glob
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfpipe.base.errors import DataError, system_error

logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yield a free name beside `target`; the file or folder made there then replaces `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_name(target)
    try:
        yield draft
        for path in (draft, *draft.rglob("*")) if draft.is_dir() else (draft,):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)  # or a power cut could keep the name and lose the content
            finally:
                os.close(descriptor)
        if target.is_dir():
            remove(target)
        draft.replace(target)
    except Exception as error:
        code = system_error(error)
        if code not in _NO_ROOM or isinstance(error, DataError):
            raise
        raise OSError(
            f"{target} cannot be written: {os.strerror(code)}. Make room, or choose another folder "
            "(for tasks, TFPIPE_STORE), and run it again."
        ) from None
    finally:
        _delete(draft)


def remove(path: Path) -> None:
    """Delete a file or folder, so that no half of it is ever seen under its name."""
    if path.exists():
        _delete(path.rename(_draft_name(path)))


def _draft_name(target: Path) -> Path:
    return target.with_name(f".{target.name}.draft-{secrets.token_hex(4)}")


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that ends with the process, however it dies. Yields whether it was obtained."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            obtained = True
        except BlockingIOError:
            if obtained := wait:
                logger.info("Waiting for another run that holds %s", path)
                fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise
            obtained = False
        yield obtained


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Wait for other writers of `target`, and clear the drafts that killed ones left."""
    lock = target.with_name(f".{target.name}.lock")
    with locked(lock) as obtained:
        if not obtained:
            yield
            return
        # Listing a folder of 10,000 outputs for each of them is slow, so a writer leaves a mark.
        if lock.stat().st_size:
            for draft in target.parent.glob(f".{glob.escape(target.name)}.draft-*"):
                _delete(draft)
        os.truncate(lock, 1)
        yield
        os.truncate(lock, 0)


def write_json(path: Path, content: object) -> None:
    """Write strict JSON, which every language can read."""
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
