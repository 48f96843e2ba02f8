"""An ontology in the OBO format, read as CAFA's evaluator reads it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

MAX_TERMS = 2**20

Stanza = dict[str, list[str]]


@dataclass(frozen=True)
class Ontology:
    """The terms that are not obsolete, and how they imply each other.

    Attributes:
        parents: for each term, those of its own aspect that it is, or is a part of.
        aspects: the namespace of each term, such as `molecular_function`.
        aliases: the terms that each alternative id stands for.
    """

    parents: dict[str, list[str]]
    aspects: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def from_the_roots(self) -> list[str]:
        """The terms, each after all of its parents."""
        return list(TopologicalSorter(self.parents).static_order())

    def knows(self, term: str) -> bool:
        return term in self.parents or term in self.aliases

    def implied_by(self, term: str) -> set[str]:
        """A known term under its present id, and all of its ancestors."""
        waiting = [term] if term in self.parents else list(self.aliases[term])
        found = set(waiting)
        while waiting:
            new = set(self.parents[waiting.pop()]) - found
            found |= new
            waiting += new
        return found

    def parents_of(self, terms: Iterable[str]) -> dict[str, list[str]]:
        return {term: self.parents[term] for term in terms}

    def propagated(self, scores: Array, terms: Sequence[str]) -> Array:
        """Raise each term's score to the highest of its children. `terms` name the columns."""
        column = {term: number for number, term in enumerate(terms)}
        by_term = scores.T.copy()
        for term in reversed(self.from_the_roots):
            for parent in self.parents[term]:
                parent_scores = by_term[column[parent]]
                np.maximum(parent_scores, by_term[column[term]], out=parent_scores)
        return by_term.T


def read_ontology(path: Location) -> Ontology:
    """Read an OBO file, without its obsolete terms and the links between different aspects."""
    stanzas = _stanzas(path)
    usual_aspect = _first_words(next(stanzas), "default-namespace") or ["all"]
    named_parents: dict[str, list[str]] = {}
    aspects: dict[str, str] = {}
    aliases = defaultdict[str, list[str]](list)
    for stanza in stanzas:
        if not stanza["id"] or _first_words(stanza, "is_obsolete") == ["true"]:
            continue
        term = _first_words(stanza, "id")[0]
        aspects[term] = (_first_words(stanza, "namespace") or usual_aspect)[0]
        named_parents[term] = _first_words(stanza, "is_a") + _wholes(stanza)
        for alias in _first_words(stanza, "alt_id"):
            aliases[alias].append(term)
        if len(aspects) > MAX_TERMS:
            raise DataError(f"{path} has more terms than the limit of {MAX_TERMS:,}.")
    if not aspects:
        raise DataError(f"{path} has no [Term]. The ontology must be in the OBO format.")
    parents = {
        term: sorted({parent for parent in named if aspects.get(parent) == aspects[term]})
        for term, named in named_parents.items()
    }
    _refuse_cycles(parents, path)
    return Ontology(parents, aspects, dict(aliases))


def _refuse_cycles(parents: dict[str, list[str]], path: Location) -> None:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise DataError(f"{path}: {cycle[0]} is its own ancestor.") from None


def _stanzas(path: Location) -> Iterator[Stanza]:
    """The header, and then each `[Term]`, as the values of their tags."""
    stanza: Stanza = defaultdict(list)
    is_wanted = True
    with reading(path), open_text(path) as file:
        for line in map(str.strip, file):
            if line.startswith("["):
                if is_wanted:
                    yield stanza
                stanza = defaultdict(list)
                is_wanted = line == "[Term]"
                continue
            tag, _, value = line.partition(":")
            if value.strip():
                stanza[tag].append(value)
    if is_wanted:
        yield stanza


def _first_words(stanza: Stanza, tag: str) -> list[str]:
    return [value.split()[0] for value in stanza[tag]]


def _wholes(stanza: Stanza) -> list[str]:
    """The terms that this one is a part of."""
    relations = (value.split() for value in stanza["relationship"])
    return [words[1] for words in relations if words[0] == "part_of" and len(words) > 1]
