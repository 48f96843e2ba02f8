"""The evidence codes of the Gene Ontology, and which annotations count by them."""

import warnings
from collections import Counter
from collections.abc import Sequence

from tfpipe.base.errors import ConfigError, DataError, listing, suggest
from tfpipe.sources.locations import Location

NO_DATA = "ND"
ELECTRONIC = "IEA"

# What CAFA takes for its ground truth: experiments, and statements that can be traced to them.
_EXPERIMENTAL = "EXP IDA IPI IMP IGI IEP HTP HDA HMP HGI HEP TAS IC"
_INFERRED = "IBA IBD IKR IRD ISS ISO ISA ISM IGC RCA NAS IEA"
_CODES = frozenset([*_EXPERIMENTAL.split(), *_INFERRED.split()])


def kept_codes(entries: Sequence[str]) -> frozenset[str]:
    """The codes that `evidence` keeps. An entry is a code, `experimental` or `not ...`."""
    wanted: set[str] = set()
    unwanted: set[str] = set()
    for entry in entries:
        *before, name = entry.upper().split() or [""]
        if before != ["NOT"]:
            wanted |= _codes_named(entry.strip().upper())
        elif name != NO_DATA:  # which is never kept anyway
            unwanted |= _codes_named(name)
    kept = frozenset(wanted or _CODES) - unwanted
    if not kept:
        raise ConfigError("evidence leaves no code to keep.")
    return kept


def _codes_named(name: str) -> set[str]:
    if name == "EXPERIMENTAL":
        return set(_EXPERIMENTAL.split())
    if name == NO_DATA:
        raise ConfigError("evidence: ND says that nothing is known, and so is never a label.")
    if name not in _CODES:
        hint = suggest(name, ["experimental", *sorted(_CODES)])
        raise ConfigError(f"evidence: {name!r} is no evidence code. {hint}")
    return {name}


class EvidenceFilter:
    """Decides which rows of one file count as labels, and counts them by their code.

    Without `entries`, only ND is left out.
    """

    def __init__(self, path: Location, entries: Sequence[str] | None) -> None:
        self._path = path
        self._codes = kept_codes(entries) if entries else None
        self.kept: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()

    def require_column(self, has_column: bool) -> None:
        if self._codes and not has_column:
            raise DataError(
                f"{self._path} has no column of evidence codes, so evidence cannot apply to it. "
                "Use a GAF file, or a table with a column named Evidence."
            )

    def keeps(self, cell: str, line: int) -> bool:
        code = cell.strip().upper()
        if self._codes and code not in _CODES and code != NO_DATA:
            raise DataError(f"{self._path}, line {line}: {cell!r:.40} is no evidence code.")
        is_kept = code in self._codes if self._codes else code != NO_DATA
        if is_kept:
            self.kept[code] += 1
        else:
            self.left_out[code] += 1
        return is_kept

    def warn_of_electronic(self) -> None:
        if self._codes is None and self.kept[ELECTRONIC]:
            warnings.warn(
                f"{self._path}: {self.kept[ELECTRONIC]:,} of {self.kept.total():,} annotations are "
                "IEA, which a program has predicted, and they count as labels. Set evidence to "
                "'experimental' or 'not IEA' to leave them out, or to 'not ND' to keep them.",
                stacklevel=1,
            )


def describe_counts(counts: Counter[str]) -> str:
    entries = (f"{count:,} {code or 'without a code'}" for code, count in counts.most_common())
    return listing(entries, 30)
