"""Graphs without relations: reading an edge list, and walking along it by weight."""

import math
import re
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.embeddings.builders import EMPTY
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.sources.csv.cells import is_number
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.records import CsvLayout
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import Paths, find_files
from tfpipe.sources.text import open_text


def _header_name(names: str) -> re.Pattern[str]:
    return re.compile(rf"#?({names})([ _]?(id|name|node))*", re.I)


# The names that a header may give to the two ends of an edge, and to its weight.
_SOURCE = _header_name(r"source|src|from|head|u|(?!column)[a-z]+[ _]?1|[a-z]+[ _]a")
_TARGET = _header_name(r"target|dst|to|tail|v|[a-z]+[ _]?2|[a-z]+[ _]b")
_WEIGHT = _header_name(r"(\w+_)?(weight|score|count|strength)|w")
_WHOLE_FLOAT = re.compile(r"\d+\.0+|\d(\.\d+)?[eE]\+\d+")
# A name may start with `#`, as a hashtag does.
_COMMENT = re.compile(r"[#%](\s|%|$)|\s*$")
# In fewer rows, it is no surprise that the names of the first do not come again.
_TELLING_ROWS = 20


class Edges(NamedTuple):
    """A graph without relations. An edge without a direction is there once each way.

    Attributes:
        pairs: (source, target) of each edge, as indices into `vocabulary`.
        weights: one for each pair.
        vocabulary: the names of the nodes.
    """

    pairs: Array
    weights: Array
    vocabulary: list[str]


def read_edges(
    paths: Paths,
    *,
    directed: bool = False,
    weighted: bool = True,
    csv: Mapping[str, object] | None = None,
) -> Edges:
    """Read a source and a target from each row of a text table, with or without a header.

    Args:
        paths: a file, folder or glob, or a list of them.
        directed: whether a walk may go only from the source to the target.
        weighted: whether a third column is the weight. If not, further columns are not read.
        csv: what is not to be guessed about a table, as for `open_source`.
    """
    numbers: dict[str, int] = {}
    ends = array("i")
    listed_weights = array("d")
    for file in find_files(paths):
        before = len(ends)
        for names, weight in _edges_in(file.path, CsvOptions.checked(csv), weighted):
            ends.extend([numbers.setdefault(name, len(numbers)) for name in names])
            listed_weights.append(weight)
        if len(ends) == before:
            raise DataError(f"{file.path} holds no edges.")
    _refuse_two_spellings(numbers)
    pairs = np.array(ends, np.int32).reshape(-1, 2)
    weights = np.array(listed_weights)
    if not directed:
        is_no_loop = pairs[:, 0] != pairs[:, 1]
        pairs = np.concatenate([pairs, pairs[is_no_loop, ::-1]])
        weights = np.concatenate([weights, weights[is_no_loop]])
    return Edges(pairs, weights, list(numbers))


def _refuse_two_spellings(names: Collection[str]) -> None:
    """Refuse nodes `1` and `1.0`: a program writes the latter in a column it takes for floats."""
    for name in filter(_WHOLE_FLOAT.fullmatch, names):
        number = float(name)
        if not number.is_integer():
            continue
        plain = str(int(number))
        if plain in names:
            raise DataError(f"The edges have the nodes {name} and {plain}. Spell each in one way.")


def _edges_in(
    path: Location, options: CsvOptions, weighted: bool
) -> Iterator[tuple[list[str], float]]:
    """Yield the names of the two ends, and the weight, for each row of a file."""
    layout = _layout(path, options)
    places, weight_place = _places(layout, weighted)
    for line, cells in layout.all_records():
        names = [cells[place].strip() for place in places]
        if not all(names):
            raise DataError(f"{path}, line {line}: {str(cells)[:80]} lacks a source or a target.")
        if weight_place is None:
            yield names, 1.0
            continue
        weight = _as_weight(cells[weight_place])
        if not 0 <= weight < math.inf:
            raise DataError(
                f"{path}, line {line}: the weight {cells[weight_place]!r:.40} is no number of at "
                "least 0. If that column holds no weights, set weighted to false."
            )
        yield names, weight


def _as_weight(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _layout(path: Location, options: CsvOptions) -> CsvLayout:
    """Detect the table's layout below any comments, and guess whether it has a header."""
    with reading(path), open_text(path) as file:
        comments = list(takewhile(_COMMENT.match, file))
    if comments and comments[0].startswith("%%MatrixMarket"):
        raise DataError(f"{path} is a Matrix Market file. Remove its lines down to that of sizes.")
    if options.skip is None:
        options = replace(options, skip=len(comments))
    if options.header is not None or options.columns is not None:
        return detect_layout(path, options)
    layout = detect_layout(path, replace(options, header=False))
    if _starts_with_a_header(layout):
        return detect_layout(path, replace(options, header=True, skip=layout.lines_above))
    return layout


def _starts_with_a_header(layout: CsvLayout) -> bool:
    """Guess whether the first row is a header, and raise if that is in doubt.

    A header's names never come again, but nor do those of an edge apart from the rest.
    """
    first, *below = map(_filled_cells, layout.sample)
    if any(map(is_number, first)) or not below:
        return False
    later = (cells for _, cells in islice(layout.all_records(), 1, None))
    if not all(set(first).isdisjoint(map(str.strip, cells)) for cells in later):
        return False
    if _named_ends(first) or any(map(is_number, below[0])):
        return True
    if len(below) >= _TELLING_ROWS:
        raise DataError(
            f"{layout.dialect.path}: no name of the first row, {first}, comes again, so it may be "
            "a header. State csv: {header: true} or {header: false}."
        )
    return False


def _filled_cells(row: Sequence[str]) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def _named_ends(names: Sequence[str]) -> list[int]:
    """Return the places of the source and the target, or none unless the names give both."""
    places = [_place_of(pattern, names) for pattern in (_SOURCE, _TARGET)]
    found = [place for place in places if place is not None]
    return found if len(set(found)) == 2 else []


def _place_of(pattern: re.Pattern[str], names: Sequence[str]) -> int | None:
    return next((place for place, name in enumerate(names) if pattern.fullmatch(name)), None)


def _places(layout: CsvLayout, weighted: bool) -> tuple[list[int], int | None]:
    """Return the columns of the source and the target, and that of the weight if there is one."""
    names = layout.names
    path = layout.dialect.path
    filled = []
    for place in range(len(names)):
        if any(row[place].strip() for row in layout.sample):
            filled.append(place)
    if len(filled) < 2:
        raise DataError(f"{path} has one column, but an edge needs a source and a target.")
    ends = _named_ends(names) or filled[:2]
    others = [place for place in filled if place not in ends and names[place]]
    if not weighted or not others:
        return ends, None
    named = _place_of(_WEIGHT, names)
    if named is not None:
        return ends, named
    if len(others) > 1:
        raise DataError(
            f"{path} has {len(filled)} columns. Name the source, target and weight so, in a header "
            "or in csv: {columns: [...]}, or set weighted to false."
        )
    return ends, others[0]


def weighted_walks(edges: Edges, repeats: int, depth: int, seed: int) -> Array:
    """Return walks of `depth + 1` nodes, whose steps choose an edge by its weight."""
    usable = np.flatnonzero(edges.weights > 0)
    order = usable[np.argsort(edges.pairs[usable, 0], kind="stable")]
    sources, targets = edges.pairs[order].T
    nodes = len(edges.vocabulary)
    degree = np.bincount(sources, minlength=nodes)
    # The edges of a node lie together, from its `first` through its `last`.
    last = np.cumsum(degree) - 1
    first = last + 1 - degree
    # The chances of each node add up to 1, so that a heavy one costs the others no precision.
    chances = edges.weights[order] / np.bincount(sources, edges.weights[order], nodes)[sources]
    starts = np.cumsum(chances) - chances
    here = np.repeat(np.flatnonzero(degree), repeats)
    walks = np.full((len(here), depth + 1), EMPTY, np.int32)
    walks[:, 0] = here
    alive = np.arange(len(here))
    for hop in range(depth):
        goes_on = degree[here] > 0
        alive = alive[goes_on]
        here = here[goes_on]
        draws = starts[first[here]] + random_uniform(derive_key(seed, "hop", hop), alive)
        chosen = (np.searchsorted(starts, draws, "right") - 1).clip(first[here], last[here])
        here = targets[chosen]
        walks[alive, hop + 1] = here
    return walks
