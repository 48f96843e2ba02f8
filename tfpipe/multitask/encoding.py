"""From the tokens of prompts and answers to the fields of cloze items, laid out as in GLM.

A row is the text before the blank, the blank, the text after it, the task's start token, and then
the answer. Each token of the answer is predicted at the place before its own.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.multitask.cloze import RENAMED


class SpecialTokens(NamedTuple):
    """The ids that stand for no text. Each task has a `start` of its own."""

    pad: int
    blank: int
    start: int


class _Prompts(NamedTuple):
    """The prompts of a block, before any answer is written into them.

    Attributes:
        tokens: of shape (rows, max_len), with the start token and the padding.
        blank_place: where the blank is, of shape (rows, 1).
        start_place: where the start token is, of shape (rows, 1). This is the prompt's length.
    """

    tokens: Array
    blank_place: Array
    start_place: Array


def encode_cloze(
    before: Jagged, after: Jagged, choices: list[Jagged], special: SpecialTokens, max_len: int
) -> tuple[dict[str, Array], int]:
    """Return the fields of the items, and the number of prompts that were cut.

    Args:
        before: each row's tokens before the blank.
        after: each row's tokens after it.
        choices: for each choice, the tokens of each row's answer.
        special: the ids of the padding, the blank and the start.
        max_len: the length of a row.
    """
    lengths = np.stack([choice.lengths for choice in choices], axis=1)
    if not 0 < lengths.min() <= lengths.max() < max_len - 1:
        raise DataError(
            f"its answers have {lengths.min()} to {lengths.max()} tokens. Each needs at least "
            "one, and must leave room for the prompt in data.max_len."
        )
    room = max_len - 1 - lengths.max(axis=1)
    prompts = _lay_out_prompts(before, after, room, special, max_len)
    by_choice = [_with_answer(prompts, choice, special.pad) for choice in choices]
    fields = {name: np.stack([item[name] for item in by_choice], axis=1) for name in RENAMED}
    _require_different_answers(fields["target"])
    if lengths.max() == 1:  # one pass of the model then scores every choice
        targets = np.stack([np.asarray(choice.values) for choice in choices], axis=1)
        fields = by_choice[0] | {"target": targets}
    shortened = int((before.lengths + after.lengths > room).sum())
    return {name: values.astype(np.int32) for name, values in fields.items()}, shortened


def _lay_out_prompts(
    before: Jagged, after: Jagged, room: Array, special: SpecialTokens, max_len: int
) -> _Prompts:
    """Join the two sides. A text longer than its `room` loses what is farthest from the blank."""
    # Each side may take half of the room, and whatever the other side leaves.
    room_after = np.maximum(room // 2, room - before.lengths)
    kept_after = np.minimum(after.lengths, room_after)[:, None]
    kept_before = np.minimum(before.lengths[:, None], room[:, None] - kept_after)
    cut_before = before.lengths[:, None] - kept_before
    blank_place = kept_before
    start_place = blank_place + 1 + kept_after
    place = np.arange(max_len)
    tokens = np.select(
        [place < blank_place, place == blank_place, place < start_place, place == start_place],
        [
            _entries_at(before, cut_before + place),
            special.blank,
            _entries_at(after, place - blank_place - 1),
            special.start,
        ],
        special.pad,
    )
    return _Prompts(tokens, blank_place, start_place)


def _with_answer(prompts: _Prompts, answer: Jagged, pad: int) -> dict[str, Array]:
    """Return the fields of the items for one choice."""
    place = np.arange(prompts.tokens.shape[1])
    step = place - prompts.start_place  # which token of the answer is predicted here
    is_asked = (step >= 0) & (step < answer.lengths[:, None])
    # A token has two positions: in the text, where the answer has the blank's, and in the answer.
    in_text = np.where(step < 0, place, prompts.blank_place)
    in_answer = (step + 1) * is_asked
    return {
        "text": np.where(is_asked & (step > 0), _entries_at(answer, step - 1), prompts.tokens),
        "target": np.where(is_asked, _entries_at(answer, step), pad),
        "logit_mask": is_asked,
        "position": np.stack([in_text, in_answer], axis=1),
        "mask": prompts.start_place[:, 0],
    }


def _require_different_answers(targets: Array) -> None:
    """Refuse a choice that repeats an earlier one in every row of (rows, choices, max_len)."""
    for choice in range(targets.shape[1]):
        equals_earlier = (targets[:, :choice] == targets[:, choice, None]).all(axis=2)
        if equals_earlier.any(axis=1).all():
            raise DataError("two of its answers become the same tokens.")


def _entries_at(lists: Jagged, places: Array) -> Array:
    """Each row's entries at these places, and anything where it has none."""
    never_empty = np.append(np.asarray(lists.values), 0)
    return never_empty.take(lists.offsets[:-1, None] + places, mode="clip")
