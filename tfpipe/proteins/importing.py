"""Reading FASTA files, UniProt exports and annotation tables into blocks of proteins."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Jagged
from tfpipe.base.errors import DataError, listing
from tfpipe.proteins import text
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.settings import DataSettings
from tfpipe.sources.csv.layout import detect_layout, open_text
from tfpipe.sources.handles import reading
from tfpipe.sources.opening import open_source

_BLOCK = 20_000
_GO_TERM = re.compile(r"GO:\d{7}")
_UNIPROT_ID = re.compile(r"(?:sp|tr)\|([^|]+)\|")
_LABEL_COLUMN = re.compile(
    r"gene ontology.*|go([ _]?(ids?|terms?))?|terms?|labels?|annotations?", re.I
)


class Importer:
    """Joins sequences to their annotations, and numbers the terms as it meets them."""

    def __init__(self, settings: DataSettings, annotations: Sequence[Path]) -> None:
        self._settings, self._numbers = settings, dict[str, int]()
        self.vocabulary: list[str] = []
        self.unlabelled = 0
        self._annotations: dict[str, list[str]] | None = {} if annotations else None
        self._headings: set[str] = set()
        for path in annotations:
            for name, _, terms in self._table(path, sequences=False, labels=True):
                assert self._annotations is not None
                self._annotations.setdefault(name, []).extend(terms)

    def blocks(self, path: Path) -> Iterator[Proteins]:
        with reading(path), open_text(path) as file:
            is_fasta = file.read(4096).lstrip().startswith((">", ";"))
        if is_fasta and self._annotations is None:
            raise DataError(
                f"{path} is FASTA, which has no labels. Name a table in data.annotations."
            )
        records = _fasta(path) if is_fasta else self._table(path, True, self._annotations is None)
        done = self.unlabelled = 0
        while block := list(islice(records, _BLOCK)):
            names, sequences, terms = map(list, zip(*block, strict=True))
            if lost := self._headings.intersection(names):
                raise DataError(f"The annotations start with {lost.pop()!r}. Add a header row.")
            if self._annotations is not None:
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
        if self.unlabelled == done:
            raise DataError(f"{path}: none of its {done} proteins has a label. Do the ids match?")

    def _number(self, term: str) -> int:
        if term not in self._numbers:
            self._numbers[term] = len(self.vocabulary)
            self.vocabulary.append(term)
        return self._numbers[term]

    def _table(
        self, path: Path, sequences: bool, labels: bool
    ) -> Iterator[tuple[str, str, list[str]]]:
        settings = self._settings
        with reading(path):
            names = [name for name in detect_layout(path, None).names if name]
        id_column = settings.id_column or next((n for n in names if n.lower() == "entry"), names[0])
        self._headings.add(id_column)
        term_columns = settings.label_columns or list(filter(_LABEL_COLUMN.fullmatch, names))
        if labels and not term_columns and (sequences or len(names) != 2):
            raise DataError(f"{path}: set data.label_columns. The columns are {listing(names)}.")
        term_columns = (term_columns or names[1:]) if labels else []
        columns = [id_column, *([settings.sequence_column] if sequences else []), *term_columns]
        for _, block in open_source(path, columns, text=columns).scan():
            for name, *cells in zip(*(block[column] for column in columns), strict=True):
                sequence = cells.pop(0) if sequences else ""
                yield name, sequence, [term for cell in cells for term in _terms(cell)]


def _terms(cell: str) -> list[str]:
    """GO ids if the cell has any, as in `ATP binding [GO:0005524]`; else its parts between `;`."""
    return _GO_TERM.findall(cell) or [term for term in map(str.strip, cell.split(";")) if term]


def _fasta(path: Path) -> Iterator[tuple[str, str, list[str]]]:
    name, lines = None, list[str]()
    with reading(path), open_text(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line.startswith(">"):
                if name is not None:
                    yield name, "".join(lines), []
                if not (words := line[1:].split()):
                    raise DataError(f"{path}, line {number}: the protein has no id.")
                name, lines = (match[1] if (match := _UNIPROT_ID.match(words[0])) else words[0]), []
            elif not line.startswith(";"):
                lines.append(line)
    if name is not None:
        yield name, "".join(lines), []
