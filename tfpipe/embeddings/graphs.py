"""Knowledge graphs: reading triples, and walking along them."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, check_integer
from tfpipe.embeddings.builders import EMPTY
from tfpipe.order.hashing import derive_key, random_below
from tfpipe.sources.csv.layout import open_text
from tfpipe.sources.handles import reading
from tfpipe.sources.paths import Paths, find_files

_N_TRIPLE = re.compile(r"(<[^>]*>|_:\S+)\s+(<[^>]*>)\s+(.+?)\s*\.")


class Graph(NamedTuple):
    """`triples` holds (head, relation, tail) as indices into `vocabulary`."""

    triples: Array
    vocabulary: list[str]


def read_triples(paths: Paths, vocabulary: Sequence[str] = ()) -> Graph:
    """Read lines of head, relation and tail: separated by tabs or spaces, or as N-Triples.

    Args:
        paths: a file, folder or glob, or a list of them.
        vocabulary: names whose numbers are fixed. Others are numbered as they appear.
    """
    numbers, triples = {name: number for number, name in enumerate(vocabulary)}, array("i")
    for path in (file.path for file in find_files(paths)):
        before = len(triples)
        with reading(path), open_text(path) as file:
            for line_number, line in enumerate(map(str.strip, file), 1):
                if line and (names := _names(line, path, line_number)):
                    triples.extend(numbers.setdefault(name, len(numbers)) for name in names)
        if len(triples) == before:
            raise DataError(f"{path} holds no triples.")
    return Graph(np.array(triples, np.int32).reshape(-1, 3), list(numbers))


def _names(line: str, path: Path, line_number: int) -> Sequence[str]:
    if match := _N_TRIPLE.fullmatch(line):
        return match.groups()
    names = [name.strip() for name in line.split("\t")] if "\t" in line else line.split()
    if line.startswith("#") and line.count("\t") != 2:
        return ()
    if len(names) != 3 or not all(names):
        raise DataError(
            f"{path}, line {line_number}: {line[:80]!r} is not a head, relation and tail."
        )
    return names


def random_walks(
    graph: Graph, walks_per_entity: int = 10, depth: int = 4, *, seed: int = 0
) -> Array:
    """Walk `depth` edges from every entity that has any, choosing uniformly at each step.

    Returns rows of `2 * depth + 1` tokens, entity, relation, entity and so on, with -1 after a dead
    end.

    Args:
        graph: what `read_triples` returns.
        walks_per_entity: the walks that start at each entity.
        depth: the edges of a walk.
        seed: fixes the choices.
    """
    repeats, depth = (
        check_integer("walks_per_entity", walks_per_entity, 1),
        check_integer("depth", depth, 1, 10_000),
    )
    edges = graph.triples[np.argsort(graph.triples[:, 0], kind="stable")]
    degree = np.bincount(edges[:, 0], minlength=len(graph.vocabulary))
    first = np.cumsum(degree) - degree
    here = np.repeat(np.flatnonzero(degree), repeats)
    walks = np.full((len(here), 2 * depth + 1), EMPTY, np.int32)
    walks[:, 0], alive = here, np.arange(len(here))
    for hop in range(depth):
        alive, here = alive[degree[here] > 0], here[degree[here] > 0]
        chosen = edges[
            first[here] + random_below(derive_key(seed, "hop", hop), alive, degree[here])
        ]
        walks[alive, 2 * hop + 1 : 2 * hop + 3], here = chosen[:, 1:], chosen[:, 2]
    return walks
