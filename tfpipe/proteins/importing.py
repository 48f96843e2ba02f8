"""Reading FASTA files, UniProt exports and annotation tables into blocks of proteins."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tfpipe.base.arrays import Jagged
from tfpipe.base.errors import DataError
from tfpipe.proteins import text
from tfpipe.proteins.annotations import Annotated, protein_id, read_table
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import DataSettings
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text

_BLOCK = 20_000


class Importer:
    """Joins sequences to their annotations, and numbers the terms as it meets them."""

    def __init__(
        self, settings: DataSettings, annotations: Sequence[Location], labelled: bool = True
    ) -> None:
        self._settings, self._numbers, self._labelled = settings, dict[str, int](), labelled
        self.vocabulary: list[str] = []
        self.unlabelled = 0
        self._annotations: dict[str, list[str]] = {}
        self._has_annotations = bool(annotations)
        for path in annotations:
            for name, _, terms in read_table(path, settings, sequences=False, labels=True):
                self._annotations.setdefault(name, []).extend(terms)

    def blocks(self, path: Location) -> Iterator[Proteins]:
        needs_labels = self._labelled and not self._has_annotations
        if not is_fasta(path):
            records = read_table(path, self._settings, sequences=True, labels=needs_labels)
        elif needs_labels:
            raise DataError(
                f"{path} is FASTA, which has no labels. Name a table in data.annotations."
            )
        else:
            records = _fasta(path)
        done = self.unlabelled = 0
        while block := list(islice(records, _BLOCK)):
            names, sequences, terms = map(list, zip(*block, strict=True))
            if self._has_annotations:
                terms = [self._annotations.get(name, []) for name in names]
            labels = [sorted(set(map(self._number, names))) for names in terms]
            self.unlabelled += labels.count([])
            flat = np.array([number for numbers in labels for number in numbers], np.int64)
            yield {
                "sequence": text.from_strings(
                    ["".join(sequence.split()).upper() for sequence in sequences]
                ),
                "labels": Jagged.from_lengths(flat, [len(numbers) for numbers in labels]),
                "ind": np.arange(done, (done := done + len(block))),
                "prot_id": text.from_strings(names),
            }
        if self._labelled and self.unlabelled == done:
            raise DataError(f"{path}: none of its {done} proteins has a label. Do the ids match?")

    def _number(self, term: str) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.vocabulary)
            self.vocabulary.append(term)
        return self._numbers[term]


def is_fasta(path: Location) -> bool:
    with reading(path), open_text(path) as file:
        return file.read(4096).lstrip().startswith((">", ";"))


def _fasta(path: Location) -> Iterator[Annotated]:
    name, lines = None, list[str]()
    with reading(path), open_text(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line.startswith(">"):
                if name is not None:
                    yield Annotated(name, "".join(lines), [])
                if not (words := line[1:].split()):
                    raise DataError(f"{path}, line {number}: the protein has no id.")
                name, lines = protein_id(words[0]), []
            elif not line.startswith(";"):
                lines.append(line)
    if name is not None:
        yield Annotated(name, "".join(lines), [])
