"""A task's stored rows as rows of the mixture, without copying what stays as it is."""

import numpy as np

from tfpipe.base.errors import blaming
from tfpipe.multitask.cloze import FIELDS, RENAMED, check_labels, is_cloze, select_answer
from tfpipe.pipeline.gather import copied
from tfpipe.sources.located import LazyColumns, Located


def task_view(name: str, index: int, columns: LazyColumns) -> LazyColumns:
    """Select the answers if the rows are cloze items, and add the task's `index` as `task`."""
    if is_cloze(columns):
        with blaming(f"Task {name!r}"):
            columns = _locate_answer(columns)
    count = len(next(iter(columns.values())))
    return columns | {"task": np.full(count, index, np.int32)}


def _locate_answer(items: LazyColumns) -> LazyColumns:
    """Do what `select_answer` does, without copying items that are still in their place.

    That function has checked the shapes already.
    """
    fields = {}
    for field in RENAMED:
        column = items[field]
        if isinstance(column, Located):
            fields[field] = column
    if len(fields) < len(RENAMED) or not isinstance(items["label"], Located):
        return select_answer(items | {field: copied(items[field]) for field in FIELDS})
    label = np.asarray(copied(items["label"]))
    text_shape = fields["text"].type.shape
    check_labels(label, fields["target"].type.shape[0])
    if len(text_shape) == 2:
        fields = {field: column.item(label) for field, column in fields.items()}
    else:
        fields["target"] = fields["target"].item(label).repeated(text_shape[0])
    others = {name: column for name, column in items.items() if name not in FIELDS}
    return others | {RENAMED[field]: column for field, column in fields.items()}
