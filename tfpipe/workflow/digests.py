"""The digests of input files, remembered so that each state of a file is hashed once."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tfpipe.base.atomic import publishing
from tfpipe.sources.locations import Location

FORMAT_VERSION = 1

# Up to this size, a file that was only copied or touched is recognised by its content.
_LIMIT = 2**26


def digests(paths: Sequence[Location], memory: Path) -> list[str | None]:
    """The SHA-256 of each local file that is small enough. `memory` is only ever a short cut."""
    if not paths:
        return []
    known = _recall(memory)
    found: list[str | None] = []
    learnt = {}
    for path in paths:
        if not isinstance(path, Path) or path.is_dir():
            found.append(None)
            continue
        status = path.stat()
        # No tool can set the change time, so a rewrite that restores the other fields is noticed.
        state = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        known_state, digest = known.get(str(path), (None, None))
        if known_state != state:
            digest = None if status.st_size > _LIMIT else _hash(path)
            learnt[str(path)] = [state, digest]
        found.append(digest)
    if learnt:
        with suppress(OSError), publishing(memory) as draft:  # the store may be read-only
            content = {"format_version": FORMAT_VERSION, "files": known | learnt}
            draft.write_text(json.dumps(content))
    return found


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _recall(memory: Path) -> dict[str, list[str | None]]:
    """The state and digest that are remembered for each path; none if the file is unusable."""
    try:
        content = json.loads(memory.read_text())
    except (OSError, ValueError):
        return {}
    return content["files"] if content["format_version"] == FORMAT_VERSION else {}
