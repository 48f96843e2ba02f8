"""Opening a text file, for every reader of text."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, TextIO

from tfpipe.base.errors import DataError, listing
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import FileState, Location, file_state

COMPRESSIONS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zip": "zip"}

_BLOCK = 2**20


@contextmanager
def open_text(path: Location) -> Iterator[TextIO]:
    """Open text that may be compressed, in UTF-8, UTF-16 or Windows-1252, with any line end."""
    encoding = _encoding(path, file_state(path))
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding) as text:
        yield text


def read_json(path: Location, objects_as: Callable[[list[Any]], object] = dict) -> Any:
    """The content of a JSON file. `objects_as` gets the keys and values of each object."""
    with reading(path), open_text(path) as text:
        try:
            return json.load(text, object_pairs_hook=objects_as)
        except json.JSONDecodeError as error:
            raise DataError(f"{path} is no JSON file: {error}.") from None
        except RecursionError:
            raise DataError(f"{path} is nested deeper than Python's limit of calls.") from None


@contextmanager
def open_bytes(path: Location) -> Iterator[BinaryIO]:
    from xopen import xopen

    with ExitStack() as stack:
        file = stack.enter_context(io.BufferedReader(path.open("rb"), _BLOCK))  # type: ignore[type-var]
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file))
            files = (name for name in archive.namelist() if not name.endswith("/"))
            names = [name for name in files if "__MACOSX" not in name]
            if len(names) != 1:
                raise DataError(f"{path} is a zip archive of {listing(names)}. Unpack it.")
            yield stack.enter_context(archive.open(names[0]))  # type: ignore[misc]
        else:
            yield stack.enter_context(xopen(file, "rb", threads=0))


@lru_cache(maxsize=64)
def _encoding(path: Location, _state: FileState) -> str:
    """The first encoding that fits. Statistical detectors mistake short UTF-8 for another."""
    with open_bytes(path) as file:
        block = file.read(_BLOCK)
        while block.isascii() and b"\0" not in block:
            if not block:
                return "utf-8"
            block = file.read(_BLOCK)
        telling = block if b"\0" in block else block + file.readline()
    from bs4 import UnicodeDammit

    candidates = [json.detect_encoding(telling), "cp1252", "latin-1"]
    return str(UnicodeDammit(telling, candidates).original_encoding)
