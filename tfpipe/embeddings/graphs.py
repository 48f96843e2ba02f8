"""Knowledge graphs: reading triples, and walking along them."""

from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, check_integer
from tfpipe.embeddings.builders import EMPTY
from tfpipe.embeddings.triples import triples_in
from tfpipe.order.hashing import derive_key, random_below
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.paths import Paths, find_files


class Graph(NamedTuple):
    """`triples` holds (head, relation, tail) as indices into `vocabulary`."""

    triples: Array
    vocabulary: list[str]


def read_triples(
    paths: Paths, vocabulary: Sequence[str] = (), *, csv: Mapping[str, object] | None = None
) -> Graph:
    """Read head, relation and tail from a text table, with or without a header, or N-Triples.

    Args:
        paths: a file, folder or glob, or a list of them.
        vocabulary: names whose numbers are fixed. Others are numbered as they appear.
        csv: what is not to be guessed about a table, as for `open_source`.
    """
    numbers, triples = {name: number for number, name in enumerate(vocabulary)}, array("i")
    for path in (file.path for file in find_files(paths)):
        before = len(triples)
        for names in triples_in(path, CsvOptions.checked(csv)):
            triples.extend([numbers.setdefault(name, len(numbers)) for name in names])
        if len(triples) == before:
            raise DataError(f"{path} holds no triples.")
    return Graph(np.array(triples, np.int32).reshape(-1, 3), list(numbers))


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
