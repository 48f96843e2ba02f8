"""Gridded time series, for weather and ocean forecasting."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfpipe.fields.dataset import FieldDataset

__all__ = ["FieldDataset"]

__getattr__, __dir__ = lazy_attributes(__name__, FieldDataset="dataset")
