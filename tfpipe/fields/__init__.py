"""Gridded time series, for weather and ocean forecasting."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfpipe.fields.dataset import FieldDataset

__all__ = ["FieldDataset"]

__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs={"dataset": ["FieldDataset"]})
