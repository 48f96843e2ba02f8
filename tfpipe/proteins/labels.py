"""From a protein's id and terms to the numbers of its labels."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from tfpipe.base.errors import listing
from tfpipe.proteins.annotations import Annotated, protein_id, read_table
from tfpipe.proteins.evidence import EvidenceFilter, describe_counts
from tfpipe.proteins.ontology import Ontology
from tfpipe.proteins.settings import DataSettings
from tfpipe.sources.locations import Location

Annotations = Sequence[Location] | Mapping[str, Iterable[str]]


class Labeller:
    """Joins proteins to their annotations, and numbers the terms as it meets them.

    Args:
        settings: how to read the tables.
        annotations: tables, or the terms of each id. Without any, a protein keeps its own terms.
        ontology: adds the ancestors of each term, and leaves out the terms that it lacks.
    """

    def __init__(
        self, settings: DataSettings, annotations: Annotations, ontology: Ontology | None
    ) -> None:
        self.vocabulary: list[str] = []
        self.has_annotations = bool(annotations)
        self.ontology = ontology
        self._settings = settings
        self._numbers: dict[str, int] = {}
        self._implied: dict[str, list[int]] = {}
        self._unknown: Counter[str] = Counter()
        self._filters: list[EvidenceFilter] = []
        self._annotations: dict[str, list[str]] = {}
        for name, terms in self._read(annotations):
            self._annotations.setdefault(name, []).extend(terms)

    def _read(self, annotations: Annotations) -> Iterable[tuple[str, Iterable[str]]]:
        """Yield pairs of an id and its terms. An id may come more than once."""
        if isinstance(annotations, Mapping):
            for name, terms in annotations.items():
                texts = [terms] if isinstance(terms, str) else map(str, terms)
                yield protein_id(str(name)), texts
            return
        for path in annotations:
            for protein in self.labelled_table(path, sequences=False):
                yield protein.name, protein.terms

    def labelled_table(self, path: Location, sequences: bool) -> Iterable[Annotated]:
        """Yield the rows of a table, with the terms whose evidence counts."""
        evidence = EvidenceFilter(path, self._settings.evidence)
        self._filters.append(evidence)
        yield from read_table(path, self._settings, sequences, evidence)
        evidence.warn_of_electronic()

    def labels(self, protein: Annotated) -> list[int]:
        """Return the numbers of a protein's terms and of their ancestors, sorted."""
        terms = self._annotations.get(protein.name, []) if self.has_annotations else protein.terms
        return sorted({number for term in terms for number in self._numbers_of(term)})

    def _numbers_of(self, term: str) -> list[int]:
        """Return the numbers of a term and its ancestors, or none if the ontology lacks it."""
        if self.ontology and not self.ontology.knows(term):
            self._unknown[term] += 1
            return []
        if term not in self._implied:
            implied = sorted(self.ontology.implied_by(term)) if self.ontology else [term]
            self._implied[term] = list(map(self._number, implied))
        return self._implied[term]

    def _number(self, term: str) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.vocabulary)
            self.vocabulary.append(term)
        return self._numbers[term]

    def warn_of_unknown_terms(self, place: Location) -> None:
        """Warn of the terms that the ontology lacks, among those met since the last call."""
        if self._unknown:
            commonest = [term for term, _ in self._unknown.most_common()]
            warnings.warn(
                f"{place}: {self._unknown.total():,} annotations are left out, since the ontology "
                f"lacks their terms or calls them obsolete: {listing(commonest, 3)}.",
                stacklevel=1,
            )
        self._unknown.clear()

    def describe_evidence(self) -> str:
        """The end of a line for the log, which is empty if no table has evidence codes."""
        kept = sum((each.kept for each in self._filters), Counter[str]())
        left_out = sum((each.left_out for each in self._filters), Counter[str]())
        if not kept and not left_out:
            return ""
        return f"; evidence kept: {describe_counts(kept)}; left out: {describe_counts(left_out)}"

    def describe_ids(self) -> str:
        """Say which ids the annotations have, in case they are not those of the proteins."""
        if not self._annotations:
            return "Are its terms in data.label_columns?"
        return f"Do the ids match? The annotations have {listing(self._annotations, 3)}."
