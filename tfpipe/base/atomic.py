"""Outputs that appear whole or not at all, and locks between the processes that write them."""

import errno
import fcntl
import glob
import hashlib
import json
import logging
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from tfpipe.base.errors import DataError, system_error

logger = logging.getLogger(__name__)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)  # ENOTSUPP, of Cray DVS
_ABANDONED_SECONDS = 7 * 24 * 3600

_open_drafts: set[Path] = set()


@contextmanager
def publishing(target: Path) -> Iterator[Path]:
    """Yield a free name beside `target`; the file or folder made there then replaces `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_name(target)
    _open_drafts.add(draft)
    try:
        yield draft
        _flush_to_disk(draft)
        _replace(target, draft)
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
        _open_drafts.discard(draft)


def _flush_to_disk(draft: Path) -> None:
    """Sync a file or a whole folder, or a power cut could keep the name and lose the content."""
    paths = [draft]
    if draft.is_dir():
        paths += draft.rglob("*")
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(target: Path, draft: Path) -> None:
    if target.is_dir():
        remove(target)
    try:
        draft.replace(target)
    except OSError as error:  # where locks fail, another writer's folder may have just landed
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def remove(path: Path) -> None:
    """Delete a file or folder, so that no half of it is ever seen under its name."""
    with suppress(FileNotFoundError):
        _delete(path.rename(_draft_name(path)))


def _draft_name(target: Path) -> Path:
    owner = f"{_machine()}-{os.getpid()}"
    return target.with_name(f".{target.name}.draft-{owner}-{secrets.token_hex(2)}")


@cache
def _machine() -> str:
    """Names the place where our process ids hold: a node, and a container on it."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else ""
    place = f"{socket.gethostname()} {container}"
    return hashlib.sha256(place.encode()).hexdigest()[:8]


def clear_drafts(folder: Path, pattern: str) -> bool:
    """Delete the drafts of these names whose writer is gone, and return whether that was all.

    Locks do not tell: on some mounts they hold only within a node, or not at all.
    """
    drafts = list(folder.glob(f".{pattern}.draft-*"))
    abandoned = list(filter(_is_abandoned, drafts))
    for draft in abandoned:
        _delete(draft)
    return len(abandoned) == len(drafts)


def _is_abandoned(draft: Path) -> bool:
    """Whether a draft's writer is gone. For one from another machine, only its age can tell."""
    machine, *process = draft.name.rpartition(".draft-")[2].split("-")
    try:
        if machine != _machine() or not process:
            touched = max(path.lstat().st_mtime for path in (draft, *draft.rglob("*")))
            return time.time() - touched > _ABANDONED_SECONDS
        if int(process[0]) == os.getpid():
            return draft not in _open_drafts
        os.kill(int(process[0]), 0)  # only asks whether it exists
        return _is_zombie(int(process[0]))
    except ProcessLookupError:
        return True
    except (FileNotFoundError, PermissionError):
        return False


def _is_zombie(process: int) -> bool:
    """Whether a process has ended and is still listed. A container may never reap an orphan."""
    status = Path(f"/proc/{process}/stat").read_bytes()
    after_name = status.rpartition(b")")[2]
    return after_name.split()[0] == b"Z"


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool | None]:
    """Hold a lock that ends with the process, however it dies.

    Yields whether it was obtained, or `None` on a file system without locks.
    """
    obtained: bool | None
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            obtained = True
        except BlockingIOError:
            obtained = wait
            if wait:
                logger.info("Waiting for another run that holds %s", path)
                fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                raise
            obtained = None
        yield obtained


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Wait for other writers of `target`, and clear the drafts that killed ones left."""
    lock = target.with_name(f".{target.name}.lock")
    with locked(lock):
        # Listing a folder of 10,000 outputs for each of them is slow, so a writer leaves a mark.
        is_marked = lock.stat().st_size > 0
        is_clean = not is_marked or clear_drafts(target.parent, glob.escape(target.name))
        os.truncate(lock, 1)
        yield
        os.truncate(lock, 0 if is_clean else 1)


def write_json(path: Path, content: object) -> None:
    """Write strict JSON, which every language can read."""
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
