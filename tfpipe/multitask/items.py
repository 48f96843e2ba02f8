"""A task's files as blocks of cloze items, whether they hold text or are encoded already."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import DataError, blaming, listing
from tfpipe.multitask.cloze import RENAMED, select_answer
from tfpipe.multitask.settings import BLANK, COLUMN, TaskSettings
from tfpipe.order.hashing import derive_key
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.sources.base import Source
from tfpipe.sources.opening import open_files, open_source
from tfpipe.sources.paths import DataFile

MAX_TOKEN = 2**24

_TOKENS_AT_ONCE = 2**20


class Items(NamedTuple):
    """`fields` are those of `select_answer`. For text, `shortened` counts the prompts cut."""

    fields: dict[str, Any]
    ids: Array
    prompts: list[str] | None = None
    answers: list[list[str]] | None = None
    shortened: int = 0

    @property
    def choices(self) -> int:
        return len(self.fields["target"][0])

    def rows(self, choice: int) -> dict[str, Array]:
        return select_answer(self.fields | {"label": np.full(len(self.ids), choice)})


class TaskReader:
    """Text becomes a prompt with a blank, then the task's start token and the answer, as in GLM."""

    def __init__(
        self, task: TaskSettings, number: int, max_len: int, tokenizer: Tokenizer | None
    ) -> None:
        self.task = task
        self._number = number
        self._max_len = max_len
        self._tokenizer = tokenizer

    def from_files(self, files: Sequence[DataFile], labelled: bool = True) -> Iterator[Items]:
        """Without a tokenizer, the items of a text task have no fields but the label."""
        for file in files:
            with blaming(f"Task {self.task.name!r}, {file.path}"):
                source = open_files(
                    [file],
                    self._columns(labelled),
                    text=self._columns(labelled) if self.task.pattern else (),
                    csv=stated(self.task.csv),
                )
                yield from self._blocks(source, derive_key(file.path.name) >> 12)

    def from_memory(self, data: Any) -> Iterator[Items]:
        if isinstance(data, str | list | tuple) and len(self.task.columns) == 1:
            data = {self.task.columns[0]: [data] if isinstance(data, str) else list(data)}
        with blaming(f"Task {self.task.name!r}"):
            yield from self._blocks(open_source(data, self._columns(labelled=False)), 0)

    def _columns(self, labelled: bool) -> list[str]:
        return [*(self.task.columns or RENAMED), *[self.task.label] * labelled]

    def _blocks(self, source: Source, first_id: int) -> Iterator[Items]:
        if not len(source):
            raise DataError("it is empty.")
        step = max(1, _TOKENS_AT_ONCE // (self._max_len * max(4, len(self.task.choices))))
        for start, block in source.scan():
            count = len(next(iter(block.values())))
            for offset in range(0, count, step):
                table = {name: column[offset : offset + step] for name, column in block.items()}
                rows = start + np.arange(offset, min(offset + step, count))
                if self.task.pattern:
                    yield self._from_text(table, rows)._replace(ids=rows + first_id)
                else:
                    labels = (
                        {"label": table.pop(self.task.label)} if self.task.label in table else {}
                    )
                    items = Items(table | labels, rows + first_id)
                    _check_numbers(select_answer(items.fields) if labels else items.rows(0))
                    yield items

    def _from_text(self, table: Columns, rows: Array) -> Items:
        cells = {name: _as_texts(name, column, rows) for name, column in table.items()}

        def filled(template: str) -> list[str]:
            pieces = COLUMN.split(template)
            columns = (cells[x] if at % 2 else [x] * len(rows) for at, x in enumerate(pieces))
            return list(map("".join, zip(*columns, strict=True)))

        pattern = self.task.pattern or ""
        at = COLUMN.sub(lambda name: " " * len(name[0]), pattern).index(BLANK)
        before = filled(pattern[:at].rstrip())
        after = filled(pattern[at + len(BLANK) :])
        answers = [filled(answer) for answer in self.task.choices]
        fields = (
            {"label": self._labels(cells[self.task.label], rows)}
            if self.task.label in cells
            else {}
        )
        items = Items(fields, rows, list(map("{} {}".format, before, after)), answers)
        if (tokenizer := self._tokenizer) is None:
            return items
        # Many tokenizers take the space before a word for a part of it.
        space = " " * pattern[:at].endswith(" ")
        choices = [tokenizer([space + text for text in texts], specials=False) for texts in answers]
        sides = (tokenizer(texts, specials=False) for texts in (before, after))
        encoded, shortened = self._encode(tokenizer, *sides, choices=choices)
        return items._replace(fields=fields | encoded, shortened=shortened)

    def _labels(self, values: list[str], rows: Array) -> Array:
        """A label is a key of `answers`; for a list, an answer or its number."""
        answers = self.task.answers or []
        numbers = {} if isinstance(answers, dict) else {str(n): n for n in range(len(answers))}
        numbers |= {key.casefold(): number for number, key in enumerate(answers)}
        labels = np.array(
            [numbers.get(v.strip().casefold().removesuffix(".0"), -1) for v in values]
        )
        if len(wrong := np.flatnonzero(labels < 0)):
            raise DataError(
                f"row {rows[wrong[0]]} has the label {values[wrong[0]]!r:.40}, but answers knows "
                f"{listing(numbers)}. Give answers as {{label: answer}}."
            )
        return labels

    def _encode(
        self, tokenizer: Tokenizer, *sides: Jagged, choices: list[Jagged]
    ) -> tuple[dict[str, Array], int]:
        """A long prompt loses the tokens farthest from the blank."""
        before, after = sides
        place = np.arange(self._max_len)
        lengths = np.stack([choice.lengths for choice in choices], axis=1)
        if not 0 < lengths.min() <= lengths.max() < self._max_len - 1:
            raise DataError(
                f"its answers have {lengths.min()} to {lengths.max()} tokens. Each needs at least "
                "one, and must leave room for the prompt in data.max_len."
            )
        room = self._max_len - 1 - lengths.max(axis=1)
        right = np.minimum(after.lengths, np.maximum(room // 2, room - before.lengths))[:, None]
        left = np.minimum(before.lengths[:, None], room[:, None] - right)
        prefix = left + 1 + right
        pad = tokenizer.pad_token_id
        blank = len(tokenizer.tokens)
        prompt = np.select(
            [place < left, place == left, place < prefix, place == prefix],
            [
                _at(before, before.lengths[:, None] - left + place),
                blank,
                _at(after, place - left - 1),
                blank + 1 + self._number,
            ],
            pad,
        )
        step = place - prefix
        each = []
        for choice in choices:
            asked = (step >= 0) & (step < choice.lengths[:, None])
            each.append(
                {
                    "text": np.where(asked & (step > 0), _at(choice, step - 1), prompt),
                    "target": np.where(asked, _at(choice, step), pad),
                    "logit_mask": asked,
                    "position": np.stack([np.where(step < 0, place, left), (step + 1) * asked], 1),
                    "mask": prefix[:, 0],
                }
            )
        fields = {name: np.stack([one[name] for one in each], axis=1) for name in RENAMED}
        targets = fields["target"]
        if any(
            (targets[:, :at] == targets[:, at, None]).all(2).any(1).all() for at in range(len(each))
        ):
            raise DataError("two of its answers become the same tokens.")
        if lengths.max() == 1:  # one pass of the model then scores every choice
            fields = each[0] | {
                "target": np.stack([np.asarray(choice.values) for choice in choices], axis=1)
            }
        shortened = int((before.lengths + after.lengths > room).sum())
        return {name: values.astype(np.int32) for name, values in fields.items()}, shortened


def _at(lists: Jagged, places: Array) -> Array:
    """Each row's entries at these places, and anything where it has none."""
    return np.append(np.asarray(lists.values), 0).take(
        lists.offsets[:-1, None] + places, mode="clip"
    )


def _as_texts(name: str, column: Any, rows: Array) -> list[str]:
    if isinstance(column, Jagged) or column.ndim != 1:
        raise DataError(f"column {name!r} holds lists, not text.")
    cells = column.tolist()
    if None in cells:
        raise DataError(f"row {rows[cells.index(None)]} has no value in column {name!r}.")
    return [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]


def _check_numbers(rows: dict[str, Array]) -> None:
    for field in ("text", "position_id"):
        if not 0 <= rows[field].min() <= rows[field].max() < MAX_TOKEN:
            raise DataError(f"{field} must lie between 0 and {MAX_TOKEN}.")
