"""Knowledge graphs: reading triples, and walking along them."""

import warnings
from array import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, check_integer, listing
from tfpipe.embeddings.builders import EMPTY
from tfpipe.embeddings.edges import Edges, weighted_walks
from tfpipe.embeddings.triples import triples_in
from tfpipe.order.hashing import derive_key, random_below
from tfpipe.sources.csv.cells import is_number
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.paths import Paths, find_files

_RELATION = "relation:"


class Graph(NamedTuple):
    """A knowledge graph. Its `triples` are (head, relation, tail) as indices into `vocabulary`."""

    triples: Array
    vocabulary: list[str]


def read_triples(
    paths: Paths, vocabulary: Sequence[str] = (), *, csv: Mapping[str, object] | None = None
) -> Graph:
    """Read head, relation and tail from a text table, with or without a header, or N-Triples.

    Where relations and entities are both numbered, and so would share a name, relation 0 is
    called `relation:0`.

    Args:
        paths: a file, folder or glob, or a list of them.
        vocabulary: names whose numbers are fixed. Others are numbered as they appear.
        csv: what is not to be guessed about a table, as for `open_source`.
    """
    options = CsvOptions.checked(csv)
    if vocabulary:
        has_prefix = any(name.startswith(_RELATION) for name in vocabulary)
        return read_graph(paths, vocabulary, options, has_prefix)
    graph = read_graph(paths, (), options, marks_relations=False)
    if any(map(is_number, _in_both_roles(graph))):
        graph = read_graph(paths, (), options, marks_relations=True)
    # In RDF a property may well be the subject of other triples.
    plain = [name for name in _in_both_roles(graph) if ":" not in name]
    if plain:
        warnings.warn(
            f"{listing(map(repr, plain), 5)} name both a relation and an entity, which then share "
            "a vector. If they are different things, give them different names.",
            stacklevel=2,
        )
    return graph


def read_graph(
    paths: Paths, vocabulary: Sequence[str], options: CsvOptions, marks_relations: bool
) -> Graph:
    """Read and number the triples. With `marks_relations`, a numeric relation gets a prefix."""
    numbers = {name: number for number, name in enumerate(vocabulary)}
    triples = array("i")
    for file in find_files(paths):
        before = len(triples)
        for head, relation, tail in triples_in(file.path, options):
            is_marked = marks_relations and is_number(relation)
            relation_name = _RELATION + relation if is_marked else relation
            names = (head, relation_name, tail)
            triples.extend([numbers.setdefault(name, len(numbers)) for name in names])
        if len(triples) == before:
            raise DataError(f"{file.path} holds no triples.")
    return Graph(np.array(triples, np.int32).reshape(-1, 3), list(numbers))


def _in_both_roles(graph: Graph) -> list[str]:
    """Return the names that are both a relation and an entity."""
    shared = np.intersect1d(graph.triples[:, 1], graph.triples[:, [0, 2]])
    return [graph.vocabulary[token] for token in shared]


def random_walks(
    graph: Graph | Edges, walks_per_entity: int = 10, depth: int = 4, *, seed: int = 0
) -> Array:
    """Walk `depth` edges from every entity that has any.

    Along triples, each step is a uniform choice, and a row has `2 * depth + 1` tokens: entity,
    relation, entity and so on. Along edges, each step follows the weights, and a row has
    `depth + 1` nodes. After a dead end comes -1.

    Args:
        graph: what `read_triples` or `read_edges` returns.
        walks_per_entity: the walks that start at each entity.
        depth: the edges of a walk.
        seed: fixes the choices.
    """
    repeats = check_integer("walks_per_entity", walks_per_entity, 1)
    depth = check_integer("depth", depth, 1, 10_000)
    if isinstance(graph, Edges):
        return weighted_walks(graph, repeats, depth, seed)
    return _uniform_walks(graph, repeats, depth, seed)


def _uniform_walks(graph: Graph, repeats: int, depth: int, seed: int) -> Array:
    """Return walks of `2 * depth + 1` tokens, whose steps choose evenly among a head's triples."""
    edges = graph.triples[np.argsort(graph.triples[:, 0], kind="stable")]
    degree = np.bincount(edges[:, 0], minlength=len(graph.vocabulary))
    first = np.cumsum(degree) - degree
    here = np.repeat(np.flatnonzero(degree), repeats)
    walks = np.full((len(here), 2 * depth + 1), EMPTY, np.int32)
    walks[:, 0] = here
    alive = np.arange(len(here))
    for hop in range(depth):
        goes_on = degree[here] > 0
        alive = alive[goes_on]
        here = here[goes_on]
        key = derive_key(seed, "hop", hop)
        chosen = edges[first[here] + random_below(key, alive, degree[here])]
        walks[alive, 2 * hop + 1 : 2 * hop + 3] = chosen[:, 1:]
        here = chosen[:, 2]
    return walks
