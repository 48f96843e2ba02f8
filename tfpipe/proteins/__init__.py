"""Protein sequences with multi-label annotations."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfpipe.proteins.dataset import ProteinDataset
    from tfpipe.proteins.relabelling import round_file, write_relabelled

__all__ = ["ProteinDataset", "round_file", "write_relabelled"]

__getattr__, __dir__ = lazy_attributes(
    __name__, ProteinDataset="dataset", round_file="relabelling", write_relabelled="relabelling"
)
