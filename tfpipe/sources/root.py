"""A ROOT TTree or RNTuple as a source, read through uproot."""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import DataError, import_extra, listing, suggest
from tfpipe.sources.arrow import Leaf, leaves
from tfpipe.sources.base import Source
from tfpipe.sources.handles import Handle, map_file, reading
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.schema import ColumnType, Entry, select_columns
from tfpipe.sources.threads import parallel_map

if TYPE_CHECKING:
    from tfpipe.sources.root_baskets import Baskets

_TABLES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")

# uproot is an extra, so its classes cannot be named: a TTree or RNTuple, and a branch or field.
Tree: TypeAlias = Any
Branch: TypeAlias = Any


class _OpenFile:
    """A ROOT file, with the branches that have been parsed so far. Threads may share it."""

    def __init__(self, path: Location) -> None:
        uproot = import_extra("uproot", "root", f"Reading {path}")
        # Given a name, uproot holds a descriptor until the garbage collector finds its cycles.
        self._mapped = map_file(path) if isinstance(path, Path) else None
        content = path.open() if self._mapped is None else pa.BufferReader(self._mapped)
        self.directory = uproot.open(content, array_cache=None, use_threads=False)
        if self.directory.file.fEND > file_state(path).size:
            raise DataError(
                f"{path} is truncated: it should have {self.directory.file.fEND} bytes."
            )
        classes = self.directory.classnames(cycle=False)
        self.tables = [name for name, kind in classes.items() if kind in _TABLES]
        self._lock = threading.Lock()  # uproot seeks in one shared buffer
        self._branches: dict[str, dict[str, Branch]] = {}
        self._baskets: dict[tuple[str, str], Baskets | None] = {}

    def read(self, table: str, name: str, start: int, stop: int) -> Columns:
        """The columns that a branch holds."""
        with self._lock:
            branch = self.branches(table)[name]
            if (table, name) not in self._baskets:
                self._baskets[table, name] = self._baskets_of(branch)
            baskets = self._baskets[table, name]
            if baskets is None:
                return _read_branch(name, branch, start, stop)
        return {name: baskets.read(start, stop)}

    def _baskets_of(self, branch: Branch) -> "Baskets | None":
        from tfpipe.sources.root_baskets import baskets_of

        is_of_tree = hasattr(branch, "branches")
        if not is_of_tree or self._mapped is None:
            return None
        return baskets_of(branch, self._mapped)

    def branches(self, table: str) -> dict[str, Branch]:
        """The branches that hold values: a tree's leaves, or an RNTuple's named fields."""
        if table not in self._branches:
            tree = self.directory[table]
            if hasattr(tree, "branches"):
                found = {path: leaf for path, leaf in tree.iteritems() if not leaf.branches}
                short = {leaf.name: leaf for leaf in found.values()}
                self._branches[table] = short if len(short) == len(found) else found
            else:
                fields = tree.iteritems(recursive=False)
                self._branches[table] = {
                    name: field for name, field in fields if not name.startswith("_collection")
                }
        return self._branches[table]


class RootSource(Source):
    """Reads only the chosen branches, in ranges where their baskets or clusters end together."""

    def __init__(
        self,
        path: Location,
        columns: Sequence[str] | None,
        group: str | None,
        handle: Handle[_OpenFile] | None = None,
    ) -> None:
        """Choose the tree and its columns. A `handle` has the file open already."""
        self._handle = handle or Handle(path, _OpenFile)
        with reading(path):
            file = self._handle.get()
            self._table = _choose_table(path, file.tables, group)
            branches = file.branches(self._table)
            stored, unreadable = _leaf_types(branches, columns)
            self._names = select_columns(path, columns, [*stored, *unreadable])
            if columns is None and unreadable:
                message = f"{path}: leaving out {listing(unreadable)}, which are no arrays."
                warnings.warn(message, stacklevel=2)
                self._names = {name: name for name in stored}
            if named := [name for name in self._names.values() if name in unreadable]:
                raise DataError(f"{path}: uproot cannot read {listing(named)} as an array.")
            holders = (stored[name].holder for name in self._names.values())
            self._to_read = list(dict.fromkeys(holders))
            tree = file.directory[self._table]
            _warn_of_weight(path, tree)
            self._edges = _common_edges(tree, [branches[name] for name in self._to_read])
        schema = {name: stored[found].type for name, found in self._names.items()}
        super().__init__(str(path), int(self._edges[-1]), schema, "uproot")

    def read(self, start: int, stop: int) -> Columns:
        with reading(self.name, (start, stop)):
            read = partial(self._handle.get().read, self._table, start=start, stop=stop)
            tables = parallel_map(read, self._to_read)
            self._handle.check_remote()
        found = {leaf: column for table in tables for leaf, column in table.items()}
        return {name: found[stored] for name, stored in self._names.items()}

    def stored_edges(self) -> Array:
        return self._edges

    def close(self) -> None:
        self._handle.close()


def list_tree(
    path: Location, group: str | None, hints: Sequence[str]
) -> tuple[list[str], Callable[[Sequence[str]], Source]]:
    """The columns, and a way to open them that does not parse a thousand branches again."""
    handle = Handle(path, _OpenFile)
    with reading(path):
        file = handle.get()
        table = _choose_table(path, file.tables, group)
        branches = file.branches(table)
        names = list(branches)
        is_tree = hasattr(file.directory[table], "branches")
        # A field may be a record, and a branch an object.
        stems = [hint.partition(".")[0] for hint in hints if "." in hint or not is_tree]
        if stems:
            stored, others = _leaf_types(branches, stems)
            names = [*stored, *others]
    return names, lambda columns: RootSource(path, columns, group, handle)


def _warn_of_weight(path: Location, tree: Tree) -> None:
    has_weight = hasattr(tree, "branches") and tree.has_member("fWeight")  # Geant4's have none
    weight = tree.member("fWeight") if has_weight else 1
    if weight != 1:
        warnings.warn(
            f"{path}: the tree has the weight {weight:g}, which ROOT's Draw applies and tfpipe "
            "does not. Multiply it into your weight if you need it.",
            stacklevel=3,
        )


def _choose_table(path: Location, tables: list[str], group: str | None) -> str:
    if group is None:
        if len(tables) != 1:
            raise DataError(f"{path} has {len(tables)} trees ({listing(tables)}). Name a group.")
        return tables[0]
    if group.strip("/").partition(";")[0] not in tables:
        raise DataError(f"{path} has no tree {group!r}. {suggest(group, tables)}")
    return group.strip("/")


def _read_branch(name: str, branch: Branch, start: int, stop: int) -> Columns:
    """Read a range of a branch through uproot, which knows every form."""
    awkward = import_extra("awkward", "root", "Reading ROOT files")
    array = branch.array(entry_start=start, entry_stop=stop)
    # Numbers and lists of them, as nearly all branches are, need not pass through Arrow.
    outer = array.layout
    inner = outer.content if isinstance(outer, awkward.contents.ListOffsetArray) else outer
    if inner.is_numpy and not inner.parameters and inner.data.ndim == 1 and inner.dtype.isnative:
        if inner is outer:
            return {name: inner.data}
        offsets = outer.offsets.data
        return {name: Jagged(inner.data[offsets[0] : offsets[-1]], offsets - offsets[0])}
    # For no rows, uproot gives an object's members as `fP/fX`, beside ROOT's own `@fBits`.
    members = leaves("", awkward.to_arrow(array, extensionarray=False))
    return {name + leaf.replace("/", "."): column for leaf, column in members if "@" not in leaf}


def _leaf_types(
    branches: dict[str, Branch], wanted: Sequence[str] | None
) -> tuple[dict[str, Leaf], list[str]]:
    """Describe the columns in the branches that may be wanted, and name the branches left over."""
    asked = list(branches)
    if wanted is not None:
        stems = {_stem(name) for name in wanted}
        asked = [
            branch
            for branch in branches
            if _stem(branch) in stems and any(_related(branch, name) for name in wanted)
        ]
    types: dict[str, Leaf] = {}
    others = [name for name in branches if name not in asked]
    for name in asked:
        try:
            # Whether a C++ object can be read shows only in a real entry.
            is_object = "AsObjects" in repr(type(getattr(branches[name], "interpretation", None)))
            empty = _read_branch(name, branches[name], 0, int(is_object))
        except Exception:  # uproot has many errors for C++ classes that it cannot interpret
            _check_first_basket(branches[name])
            others.append(name)
        else:
            types |= {leaf: Leaf(name, ColumnType.of(column)) for leaf, column in empty.items()}
    return types, others


def _check_first_basket(branch: Branch) -> None:
    """Raise if it is damaged, so that its branch is not taken for one of an unknown type."""
    if getattr(branch, "num_baskets", 0):
        branch.basket(0)


def _stem(name: str) -> str:
    return name.partition(".")[0].partition("/")[0]


def _related(branch: str, name: str) -> bool:
    """Whether a name is that of a branch, of a member of it, or of an object that it is part of."""
    return f"{name}.".startswith(f"{branch}.") or branch.startswith((f"{name}.", f"{name}/"))


def _common_edges(tree: Tree, branches: list[Branch]) -> Array:
    if not hasattr(tree, "branches"):
        return np.cumsum([0, *(cluster.num_entries for cluster in tree.cluster_summaries)])
    # Baskets of different branches need not line up; the coarsest one decides.
    edges = min((branch.entry_offsets for branch in branches), key=len, default=[0])
    entries = int(tree.num_entries)  # a float in the files of Geant4
    return np.union1d(np.minimum(edges, entries), [0, entries])


def describe(path: Location) -> list[Entry]:
    """List every column of every tree."""
    entries = []
    with reading(path):
        file = _OpenFile(path)
        for table in file.tables:
            branches = file.branches(table)
            rows = file.directory[table].num_entries
            stored, unreadable = _leaf_types(branches, None)
            types = {name: (branch, str(type_)) for name, (branch, type_) in stored.items()}
            types |= {name: (name, "unsupported") for name in unreadable}
            for name, (branch, type_) in types.items():
                codec = getattr(branches[branch], "compression", file.directory.file.compression)
                entries.append(Entry(table, name, type_, rows, str(codec).lower()))
    return entries
