"""From cloze (PET) items, which hold every choice of answer, to rows with the true one."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfpipe.base.arrays import Array, ColumnLike, Jagged
from tfpipe.base.errors import DataError, listing
from tfpipe.sources.schema import ColumnType

# The name in a row of each field of an item.
RENAMED = {
    "text": "text",
    "target": "target",
    "logit_mask": "loss_mask",
    "position": "position_id",
    "mask": "attention_mask",
}
FIELDS = (*RENAMED, "label")


def is_cloze(columns: Collection[str]) -> bool:
    return all(field in columns for field in FIELDS)


def select_answer(items: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a batch of cloze items into rows of `text`, `target`, `loss_mask`, `position_id` and
    `attention_mask`.

    Items with a multi-token answer have `text` of shape (batch, choices, length), and choice
    `label` of every field is taken. With a single-token answer `text` is (batch, length), and
    `target[label]` is repeated over the length. Other fields pass through, and `label` is dropped.

    Args:
        items: arrays of `text`, `target`, `logit_mask`, `position`, `mask` and `label`.
    """
    absent = [field for field in FIELDS if field not in items]
    if absent:
        raise DataError(
            f"Cloze items need the fields {listing(FIELDS)}; these lack {listing(absent)}."
        )
    fields = {field: _as_array(field, items[field]) for field in FIELDS}
    _check_shapes({field: values.shape[1:] for field, values in fields.items()})
    label = fields.pop("label")
    text = fields["text"]
    check_labels(label, fields["target"].shape[1])
    chosen = np.arange(len(label)), label
    if text.ndim == 3:
        fields = {field: values[chosen] for field, values in fields.items()}
    else:
        answers = fields["target"][chosen]
        fields["target"] = np.repeat(answers[:, None], text.shape[1], axis=1)
    others = {name: values for name, values in items.items() if name not in FIELDS}
    return others | {RENAMED[field]: values for field, values in fields.items()}


def _as_array(field: str, values: ColumnLike) -> Array:
    """Return a field as an array. Parquet stores rows as lists even where all have one length."""
    if isinstance(values, Jagged):
        has_nulls = ColumnType.of(values).has_nulls
    else:
        has_nulls = np.ma.is_masked(values)
    if has_nulls:
        raise DataError(f"{field} has nulls.")
    if not isinstance(values, Jagged):
        return np.asarray(values)
    lengths = np.unique(values.lengths)
    if len(lengths) != 1:
        raise DataError(
            f"The rows of {field} have the lengths {listing(lengths)}. Pad them to one."
        )
    inner = _as_array(field, values.values)
    return inner.reshape(len(values), lengths[0], *inner.shape[1:])


def check_labels(labels: Array, choices: int) -> None:
    if labels.dtype.kind not in "iu":
        raise DataError(f"label must be whole numbers, got {labels.dtype}.")
    wrong = labels[(labels < 0) | (labels >= choices)]
    if len(wrong):
        raise DataError(f"label {wrong[0]} is out of range: there are {choices} choices.")


def _check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    """Require that the shapes of one item's fields fit a single- or a multi-token answer."""
    choices = shapes["target"][:1]
    length = shapes["text"][-1:]
    is_multi_token = len(shapes["text"]) == 2
    per_choice = choices if is_multi_token else ()
    expected = {
        "text": per_choice + length,
        "target": choices + length if per_choice else choices,
        "logit_mask": per_choice + length,
        "position": (*per_choice, 2, *length),
        "mask": per_choice,
        "label": (),
    }
    if shapes != expected or not choices or not length:
        found = listing(f"{field} {shape}" for field, shape in shapes.items())
        raise DataError(
            f"The shapes of an item fit neither a single- nor a multi-token answer: {found}."
        )
