"""Protein sequences with multi-label annotations."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfpipe.proteins.dataset import ProteinDataset
    from tfpipe.proteins.relabelling import round_file, write_relabelled

__all__ = ["ProteinDataset", "round_file", "write_relabelled"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={"dataset": ["ProteinDataset"], "relabelling": ["round_file", "write_relabelled"]},
)
