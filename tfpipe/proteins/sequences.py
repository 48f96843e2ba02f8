"""Sequences as programs write them: cleaning them, and naming what is doubtful in them."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from tfpipe.base.errors import listing
from tfpipe.proteins import text
from tfpipe.proteins.packed import Proteins

# Prodigal and TransDecoder end a protein with `*`, and gffread with `.`.
_STOP_CODON = re.compile(r"(\*+|(?<=[A-Z])\.)$")
_DOUBTS = {
    r"\*": "a stop codon (*) within them, as a pseudogene or a wrong reading frame has",
    r"[-.]": "a - or a . within them, which is read as a gap of an alignment",
    r"[^A-Z*.|_-]": "signs that are no amino acid",
    # No protein of this length has only these residues.
    r"^[ACGTUN]{60,}$": "only the letters of DNA or RNA. Translate them first",
}


def cleaned(sequence: str) -> str:
    """Return the sequence in upper case, without white space or a stop codon at its end."""
    letters = "".join(sequence.split()).upper()
    return letters if letters[-1:].isalpha() else _STOP_CODON.sub("", letters)


def without_stop_codons(block: Proteins) -> Proteins:
    """Drop the final stop codons in a block of HDF5, whose sequences otherwise stay as stored."""
    sequences = text.to_arrow(block["sequence"])
    if not pc.any(pc.match_substring_regex(sequences, r"[*.]$")).as_py():
        return block
    ended = [_STOP_CODON.sub("", sequence) for sequence in sequences.to_pylist()]
    return block | {"sequence": text.from_strings(ended)}


def naming_doubts(blocks: Iterable[Proteins], place: object) -> Iterator[Proteins]:
    """Hand the blocks on, and then warn of the sequences that may not be what they seem."""
    doubtful: dict[str, list[str]] = {doubt: [] for doubt in _DOUBTS.values()}
    times_named: Counter[str] = Counter()
    for block in blocks:
        ids = text.to_strings(block["prot_id"])
        times_named.update(filter(None, ids))
        names = np.where(ids == "", np.char.add("row ", block["ind"].astype(str)), ids)
        sequences = text.to_arrow(block["sequence"])
        for pattern, doubt in _DOUBTS.items():
            matches = pc.match_substring_regex(sequences, pattern).to_numpy(zero_copy_only=False)
            doubtful[doubt] += names[matches].tolist()
        yield block
    repeated = [name for name, times in times_named.items() if times > 1]
    doubtful["an id that comes more than once, and every copy is kept"] = repeated
    for doubt, found in doubtful.items():
        if found:
            message = f"{place}: {len(found):,} sequences have {doubt}: {listing(found, 5)}."
            warnings.warn(message, stacklevel=1)
