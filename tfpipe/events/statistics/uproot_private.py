"""What needs uproot's private names."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from tfpipe.base.errors import import_extra

_ROOTS_FIRST_DAY = datetime(1995, 1, 1)


@contextmanager
def timeless_root_file(path: Path) -> Iterator[Any]:
    """A new ROOT file whose bytes follow from its content: it has no date and no random id."""
    uproot = import_extra("uproot", "root", f"Writing {path.name}")
    encode = uproot._util.datetime_to_code
    uproot._util.datetime_to_code = lambda _: encode(_ROOTS_FIRST_DAY)
    try:
        with uproot.recreate(path, uuid_function=lambda: uuid.UUID(int=0)) as file:
            yield file
    finally:
        uproot._util.datetime_to_code = encode
