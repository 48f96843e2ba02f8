"""Training and evaluating with tfpipe inside a columnflow analysis."""

from tfpipe.columnflow.model import MLModel

__all__ = ["MLModel"]
