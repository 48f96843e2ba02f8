"""Clusters of similar sequences, from a table as MMseqs2 writes it."""

from collections.abc import Sequence

import numpy as np

from tfpipe.base.errors import DataError, listing
from tfpipe.order.hashing import derive_key
from tfpipe.proteins import text
from tfpipe.proteins.annotations import protein_id
from tfpipe.proteins.packed import Proteins
from tfpipe.sources.csv.layout import detect_layout
from tfpipe.sources.csv.options import CsvOptions
from tfpipe.sources.handles import reading
from tfpipe.sources.locations import Location
from tfpipe.sources.text import open_text


class Clusters:
    """Looks up the clusters of proteins by their ids.

    Each row of the tables names a cluster's representative, and then one of its members.
    """

    def __init__(self, paths: Sequence[Location]) -> None:
        self._name = listing(paths)
        self._representatives: dict[str, str] = {}
        for path in paths:
            self._add_table(path)

    def _add_table(self, path: Location) -> None:
        """Note the representative of each member. A protein may be in one cluster only."""
        with reading(path), open_text(path) as file:
            separator = "\t" if "\t" in file.readline() else None  # an id may hold `|`
        layout = detect_layout(path, CsvOptions(separator, header=False))
        for line, cells in layout.all_records():
            words = [cell.split() for cell in cells if cell.strip()]
            if len(words) != 2:
                raise DataError(
                    f"{path}, line {line}: {str(cells)[:80]} is not a representative and a member, "
                    "with a tab between them, as in MMseqs2's _cluster.tsv."
                )
            representative, member = (protein_id(cell[0]) for cell in words)
            known = self._representatives.setdefault(member, representative)
            if known != representative:
                raise DataError(
                    f"{path}, line {line}: {member} is in the clusters of both {known} and "
                    f"{representative}. The representative must be in the first column."
                )

    def added_to(self, block: Proteins) -> Proteins:
        """Return the block with each protein's `cluster`, a hash of its representative's id."""
        names = text.to_strings(block["prot_id"])
        absent = [name for name in names if name not in self._representatives]
        if absent:
            raise DataError(
                f"{self._name} has no cluster for {listing(map(repr, absent), 5)}. Cluster all "
                "sequences together, so that no homologue can be on both sides of the split."
            )
        numbers = [derive_key(self._representatives[name]) >> 1 for name in names]
        return block | {"cluster": np.array(numbers, np.int64)}
