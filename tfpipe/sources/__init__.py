"""Tables that return whole columns for an array of row numbers: arrays, and files of any format."""

from tfpipe.base.arrays import Jagged
from tfpipe.sources.base import Source
from tfpipe.sources.opening import open_source

__all__ = ["Jagged", "Source", "open_source"]
