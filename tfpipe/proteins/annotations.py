"""The ids, sequences and terms in UniProt exports, annotation tables and GO annotation files."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfpipe.base.errors import DataError, listing
from tfpipe.proteins.evidence import EvidenceFilter
from tfpipe.proteins.settings import DataSettings
from tfpipe.recipes.csv_settings import stated
from tfpipe.sources.csv.cells import NULLS
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.csv.records import CsvLayout, Dialect
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.schema import select_columns
from tfpipe.sources.text import open_text

_ACCESSION = re.compile(r"(?:(?:sp|tr)\||UniProtKB:)([^|]+)")
_ID_COLUMN = re.compile(r"entry|gene product id|db[ _]object[ _]id", re.I)
_LABEL_COLUMN = re.compile(
    r"gene ontology.*|go([ _]?(ids?|terms?))?|terms?|labels?|annotations?", re.I
)
_QUALIFIER_COLUMN = re.compile(r"qualifiers?|relation", re.I)
_EVIDENCE_COLUMN = re.compile(r"(go[ _]?)?evidence([ _]?(code|type))?", re.I)
_NEGATION = re.compile(r"(^|\|)\s*NOT\b")
_GO_TERM = re.compile(r"GO:\d{7}")
_IDENTIFIER = re.compile(r"\b[A-Za-z]+:[\w.-]*\w|\b[A-Z]+\d{4,}\b")
_GAF_START = re.compile(r"!\s*gaf-version|[^\t]+\t[^\t]+\t[^\t]*\t[^\t]*\tGO:\d{7}(\t[^\t]*){10}")
# The last two columns are optional.
_GAF_COLUMNS = [
    *("db", "id", "symbol", "qualifier", "term", "source", "evidence"),
    *["other"] * 8,
    "",
    "",
]


class Annotated(NamedTuple):
    """One protein as a file states it. The sequence or the terms may be empty."""

    name: str
    sequence: str
    terms: list[str]


def protein_id(text: str) -> str:
    """Return the accession in an id, in FASTA and in tables alike: `sp|P12345|NAME` is `P12345`."""
    match = _ACCESSION.match(text)
    return match[1] if match else text


def read_table(
    path: Location, settings: DataSettings, sequences: bool, evidence: EvidenceFilter | None
) -> Iterator[Annotated]:
    """Yield a protein for each row of a table, with its sequence if `sequences` is set.

    The terms are read only if there is a filter for their `evidence`.
    """
    with reading(path), open_text(path) as file:
        is_gaf = bool(_GAF_START.match(file.readline(10_000)))
    if is_gaf and not sequences:
        layout = CsvLayout(Dialect(path, "\t", quoted=False), 0, _GAF_COLUMNS, [])
        columns = ["id", "term"]
    else:
        layout, columns = _named_columns(path, settings, sequences, evidence is not None)
    places = [layout.names.index(name) for name in columns]
    qualifiers = _places_matching(_QUALIFIER_COLUMN, layout.names)
    codes = _places_matching(_EVIDENCE_COLUMN, layout.names)
    if evidence:
        evidence.require_column(bool(codes))
    for line, row in layout.all_records():
        name, *cells = (row[place].strip() for place in places)
        sequence = cells.pop(0) if sequences else ""
        is_denied = any(_NEGATION.search(row[place]) for place in qualifiers)
        terms = [] if is_denied else [term for cell in cells for term in _terms(cell)]
        if terms and codes and evidence and not evidence.keeps(row[codes[0]], line):
            terms = []
        yield Annotated(protein_id(name), sequence, terms)


def _places_matching(pattern: re.Pattern[str], names: Sequence[str]) -> list[int]:
    return [place for place, name in enumerate(names) if pattern.fullmatch(name)]


def _named_columns(
    path: Location, settings: DataSettings, sequences: bool, labels: bool
) -> tuple[CsvLayout, list[str]]:
    """Return a table's layout and the columns to read: the id, any sequence, and any labels."""
    options = CsvOptions.checked(stated(settings.csv))
    known = ["Entry", "EntryID", settings.sequence_column, *settings.label_columns]
    if settings.annotations and sequences:  # `csv:` is then about the annotations
        options = CsvOptions()
    layout = detect_layout(path, options, [*known, settings.id_column or "Entry"])
    names = list(filter(None, layout.names))
    id_column = settings.id_column or next(filter(_ID_COLUMN.fullmatch, names), names[0])
    term_columns = settings.label_columns or list(filter(_LABEL_COLUMN.fullmatch, names))
    if labels and not term_columns and (sequences or len(names) != 2):
        raise DataError(f"{path}: set data.label_columns. The columns are {listing(names)}.")
    columns = [id_column]
    if sequences:
        columns.append(settings.sequence_column)
    if labels:
        columns += term_columns or names[1:]
    found = select_columns(path, columns, names, any_case=True)
    twice = [name for name in found.values() if names.count(name) > 1]
    if twice:
        raise DataError(f"{path} has two columns named {twice[0]!r}.")
    return layout, [found[name] for name in columns]


def _terms(cell: str) -> Iterator[str]:
    """Yield the terms between the `;` of a cell. `ATP binding [GO:0005524]` stands for its id."""
    for part in map(str.strip, cell.split(";")):
        if part in NULLS or _NEGATION.match(part):
            continue
        if not _GO_TERM.search(part):
            yield part
        elif re.search(r"[\[(]", part):
            yield from _IDENTIFIER.findall(part) or _GO_TERM.findall(part)
        else:
            for piece in filter(None, map(str.strip, re.split("[,|]", part))):
                yield from _IDENTIFIER.findall(piece) or [piece]
