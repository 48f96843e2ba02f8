"""A task's files as blocks of cloze items, whether they hold text or are encoded already."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Columns, Jagged
from tfpipe.base.errors import DataError, blaming, listing
from tfpipe.multitask.cloze import RENAMED, select_answer
from tfpipe.multitask.encoding import SpecialTokens, encode_cloze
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
    """A block of cloze items, each with all of its choices.

    Attributes:
        fields: those that `select_answer` takes.
        ids: a number for each item, which decides its role in the split.
        prompts: for a text task, the text of each item without the blank.
        answers: for a text task and each choice, the text of each item's answer.
        shortened: for a text task, how many prompts were cut.
    """

    fields: dict[str, Any]
    ids: Array
    prompts: list[str] | None = None
    answers: list[list[str]] | None = None
    shortened: int = 0

    @property
    def choices(self) -> int:
        return len(self.fields["target"][0])

    def rows(self, choice: int) -> dict[str, Array]:
        """Return the rows that the items would give if this choice were the true one."""
        return select_answer(self.fields | {"label": np.full(len(self.ids), choice)})


class TaskReader:
    """Reads one task's files or arrays as blocks of `Items`.

    Text becomes a prompt with a blank, then the task's start token and the answer, as in GLM. That
    token follows from the task's `number`.
    """

    def __init__(
        self, task: TaskSettings, number: int, max_len: int, tokenizer: Tokenizer | None
    ) -> None:
        self.task = task
        self._number = number
        self._max_len = max_len
        self._tokenizer = tokenizer

    def from_files(self, files: Sequence[DataFile], labelled: bool = True) -> Iterator[Items]:
        """Yield the items. Without a tokenizer, those of a text task have no field but a label."""
        for file in files:
            with blaming(f"Task {self.task.name!r}, {file.path}"):
                source = open_files(
                    [file],
                    self._columns(labelled),
                    text=self._columns(labelled) if self.task.pattern else (),
                    csv=stated(self.task.csv),
                )
                first_id = derive_key(file.path.name) >> 12
                yield from self._blocks(source, first_id)

    def from_memory(self, data: Any) -> Iterator[Items]:
        """Yield the items of a table, or of plain texts if the task names just one column."""
        if isinstance(data, str | list | tuple) and len(self.task.columns) == 1:
            texts = [data] if isinstance(data, str) else list(data)
            data = {self.task.columns[0]: texts}
        with blaming(f"Task {self.task.name!r}"):
            yield from self._blocks(open_source(data, self._columns(labelled=False)), 0)

    def _columns(self, labelled: bool) -> list[str]:
        columns = list(self.task.columns or RENAMED)
        if labelled:
            columns.append(self.task.label)
        return columns

    def _blocks(self, source: Source, first_id: int) -> Iterator[Items]:
        """Cut the source into blocks of a bounded number of tokens, and make items of each."""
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
                    yield self._from_encoded(table, rows + first_id)

    def _from_encoded(self, table: Columns, ids: Array) -> Items:
        has_label = self.task.label in table
        if has_label:
            table["label"] = table.pop(self.task.label)
        items = Items(table, ids)
        _check_numbers(select_answer(items.fields) if has_label else items.rows(0))
        return items

    def _from_text(self, table: Columns, rows: Array) -> Items:
        """Fill the pattern and the answers with each row's cells, and encode them if possible."""
        cells = {name: _as_texts(name, column, rows) for name, column in table.items()}
        pattern_before, pattern_after = _split_at_blank(self.task.pattern or "")
        before = _filled(pattern_before.rstrip(), cells, len(rows))
        after = _filled(pattern_after, cells, len(rows))
        answers = [_filled(answer, cells, len(rows)) for answer in self.task.choices]
        fields = {}
        if self.task.label in cells:
            fields["label"] = self._labels(cells[self.task.label], rows)
        items = Items(fields, rows, list(map("{} {}".format, before, after)), answers)
        tokenizer = self._tokenizer
        if tokenizer is None:
            return items
        # Many tokenizers take the space before a word for a part of it.
        space = " " if pattern_before.endswith(" ") else ""
        choices = [tokenizer([space + text for text in texts], specials=False) for texts in answers]
        encoded, shortened = encode_cloze(
            tokenizer(before, specials=False),
            tokenizer(after, specials=False),
            choices,
            self._special_tokens(tokenizer),
            self._max_len,
        )
        return items._replace(fields=fields | encoded, shortened=shortened)

    def _special_tokens(self, tokenizer: Tokenizer) -> SpecialTokens:
        """The blank and the tasks' start tokens come after the tokenizer's own."""
        blank = len(tokenizer.tokens)
        return SpecialTokens(tokenizer.pad_token_id, blank, start=blank + 1 + self._number)

    def _labels(self, values: list[str], rows: Array) -> Array:
        """Return the number of the true choice of each row.

        A label is a key of `answers`. If that is a list, it is an answer or its number.
        """
        answers = self.task.answers or []
        numbers = {} if isinstance(answers, dict) else {str(n): n for n in range(len(answers))}
        numbers |= {key.casefold(): number for number, key in enumerate(answers)}
        keys = (value.strip().casefold().removesuffix(".0") for value in values)
        labels = np.array([numbers.get(key, -1) for key in keys])
        wrong = np.flatnonzero(labels < 0)
        if len(wrong):
            raise DataError(
                f"row {rows[wrong[0]]} has the label {values[wrong[0]]!r:.40}, but answers knows "
                f"{listing(numbers)}. Give answers as {{label: answer}}."
            )
        return labels


def _split_at_blank(pattern: str) -> tuple[str, str]:
    """Return the pattern before and after its blank, which is not sought in a column's name."""
    without_columns = COLUMN.sub(lambda match: " " * len(match[0]), pattern)
    place = without_columns.index(BLANK)
    return pattern[:place], pattern[place + len(BLANK) :]


def _filled(template: str, cells: dict[str, list[str]], count: int) -> list[str]:
    """Return the template for each of `count` rows, with its cells in place of each `{column}`."""
    columns = []
    for place, piece in enumerate(COLUMN.split(template)):
        is_column_name = place % 2 == 1
        columns.append(cells[piece] if is_column_name else [piece] * count)
    return list(map("".join, zip(*columns, strict=True)))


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
