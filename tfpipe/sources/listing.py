"""The names of a table's columns, for a caller that must see them before it chooses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tfpipe.sources import parquet, root
from tfpipe.sources.base import Source
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.formats import detect_format
from tfpipe.sources.handles import reading
from tfpipe.sources.hdf5.frames import frame_names
from tfpipe.sources.hdf5.layout import column_names
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.opening import Tabular, open_files, open_source, table_keys
from tfpipe.sources.paths import DataFile


class Listing(NamedTuple):
    """A table whose columns are known, but not yet chosen.

    Attributes:
        name: the file, for messages.
        columns: the names of its columns.
        holds: whether it has a column, also by the other spellings that `open` takes.
        open: gives a source of the chosen columns.
    """

    name: str
    columns: Collection[str]
    holds: Callable[[str], bool]
    open: Callable[[Sequence[str]], Source]


def list_file(
    file: DataFile,
    group: str | None,
    engine: str,
    hints: Sequence[str],
    csv: Mapping[str, object] | None,
) -> Listing:
    """List the columns of a file in any format.

    `hints` are names that it may have: they find a CSV header, and the fields of a record.
    """
    path = file.path
    found = detect_format(file.path)
    opener: Callable[[Sequence[str]], Source] = partial(
        open_files, [file], group=group, engine=engine, csv=csv
    )
    if found == "CSV":
        names = list(filter(None, detect_layout(path, CsvOptions.checked(csv), hints).names))
        folded = {name.casefold() for name in names}
        return Listing(str(path), names, lambda name: name.casefold() in folded, opener)
    spellings: list[str] = []
    if found == "ROOT":
        names, opener = root.list_tree(path, group, hints)
    elif found == "HDF5":
        with open_hdf5(path) as content, reading(path):
            names, spellings = column_names(content, path, group)
            in_frame = frame_names(content, path, group)
            if in_frame:
                spellings = names + spellings
                names = in_frame
    elif found == "Parquet":
        names, spellings = parquet.column_names(path)
        names += file.partition
    else:
        with open_files([file], None, group) as source:
            names = source.columns
    return Listing(str(path), names, {*names, *spellings}.__contains__, opener)


def list_arrays(table: Tabular) -> Listing:
    if isinstance(table, Source):
        return Listing(table.name, table.columns, table.schema.__contains__, lambda _: table)
    names = list(map(str, table_keys(table)))
    return Listing("The table", names, set(names).__contains__, partial(open_source, table))
