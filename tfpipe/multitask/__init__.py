"""Mixtures of tasks, weighted by temperature."""

from typing import TYPE_CHECKING

from tfpipe.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfpipe.multitask.cloze import select_answer
    from tfpipe.multitask.dataset import MultiTaskDataset

__all__ = ["MultiTaskDataset", "select_answer"]

__getattr__, __dir__ = lazy_attributes(__name__, MultiTaskDataset="dataset", select_answer="cloze")
