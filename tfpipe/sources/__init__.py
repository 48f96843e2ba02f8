"""Tables that return whole columns for an array of row numbers: arrays, and files of any format."""

from typing import TYPE_CHECKING

import lazy_loader

from tfpipe.base.arrays import Jagged

if TYPE_CHECKING:
    from tfpipe.sources.base import Source
    from tfpipe.sources.opening import open_source

__all__ = ["Jagged", "Source", "open_source"]

# On first use, so that a dataset of arrays does not import the reader of every format.
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"base": ["Source"], "opening": ["open_source"]}
)
