"""Mixtures of tasks, weighted by temperature."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from tfpipe.multitask.cloze import select_answer
    from tfpipe.multitask.dataset import MultiTaskDataset

__all__ = ["MultiTaskDataset", "select_answer"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__, submod_attrs={"cloze": ["select_answer"], "dataset": ["MultiTaskDataset"]}
)
