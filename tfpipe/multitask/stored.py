"""The preprocessed rows of the tasks, and which of them train, choose the epoch and score."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.multitask.cloze import select_answer
from tfpipe.multitask.items import Items
from tfpipe.multitask.settings import MultiTaskSettings, TaskSettings
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.splitting import Role, Split, stopping_draws
from tfpipe.recipes.stored import append_rows, read_header
from tfpipe.recipes.tokenizing import Tokenizer
from tfpipe.sources.base import BLOCK_BYTES, Source
from tfpipe.sources.combined import FilteredSource
from tfpipe.sources.opening import open_source

ENCODED = ("cloze_rows", 1)
TEXT = ("text_rows", 1)

_SALT = "multitask"


def write_rows(group: h5py.Group, blocks: Iterable[Items]) -> Json:
    """Write each item's row with its true answer, and return a header for them.

    That holds the tokens of the true `answers` and of all `choices`, the `largest` token and
    position, and the number of `shortened` prompts.
    """
    answers: set[int] = set()
    choices: set[int] = set()
    largest = {"text": 0, "position_id": 0}
    shortened = 0
    for items in blocks:
        rows = select_answer(items.fields)
        answers.update(_answer_tokens(rows))
        for choice_rows in map(items.rows, range(items.choices)):
            choices.update(_answer_tokens(choice_rows))
            for field in largest:
                largest[field] = max(largest[field], int(choice_rows[field].max()))
        row_bytes = sum(values[0].nbytes for values in rows.values())
        chunk = min(len(items.ids), max(1, BLOCK_BYTES // row_bytes))
        append_rows(group, rows | {"id": items.ids}, chunk)
        shortened += items.shortened
    return {
        "answers": sorted(answers),
        "choices": sorted(choices),
        "largest": largest,
        "shortened": shortened,
    }


def _answer_tokens(rows: dict[str, Array]) -> list[int]:
    return np.unique(rows["target"][rows["loss_mask"] != 0]).tolist()


def is_tested(ids: Array, split: Split) -> Array:
    return split.of_ids(ids, _SALT) == Role.TEST


class StoredTasks:
    """The preprocessed rows of all tasks, and the sizes that a model of them needs.

    With `true_answers_only`, the model lacks the tokens that occur only in wrong choices.

    Attributes:
        tokenizer: that of the text tasks, if there are any.
        groups: the header of each split of a text task.
        answers: the tokens that the model predicts, sorted.
        tokens: the number of token ids.
        positions: the number of positions.
    """

    def __init__(
        self, settings: MultiTaskSettings, files: PreparedFiles, true_answers_only: bool
    ) -> None:
        self._settings = settings
        self._files = files
        self._text = next((path for part, path in files if part.role == "text"), None)
        headers = [read_header(path, *ENCODED) for part, path in files if part.role != "text"]
        self.tokenizer = None
        self.groups: Json = {}
        if self._text:
            header = read_header(self._text, *TEXT)
            self.tokenizer = Tokenizer(header["tokenizer"])
            self.groups = header["groups"]
            headers += self.groups.values()
        key = "answers" if true_answers_only else "choices"
        answers = [token for header in headers for token in header[key]]
        self.answers = np.unique(answers).astype(np.int64)
        if not len(self.answers):
            raise DataError(
                "No item has a logit_mask that is not 0, so there is nothing to predict."
            )
        self.tokens = max(header["largest"]["text"] for header in headers) + 1
        self.positions = max(header["largest"]["position_id"] for header in headers) + 1
        if self.tokenizer:  # new text may hold any token
            special_tokens = 1 + len(settings.data.tasks)  # the blank, and each task's start
            self.tokens = max(self.tokens, len(self.tokenizer.tokens) + special_tokens)
            self.positions = max(self.positions, settings.data.max_len)

    def _open(self, task: TaskSettings, split: str, columns: str | None = None) -> Source:
        if task.pattern:
            group = f"{split}_{self._settings.data.tasks.index(task)}"
            return open_source(self._text, columns, group=group)
        paths: list[Path] = self._files.by_owner(split)[task.name]
        return open_source(paths, columns)

    def source(self, task: TaskSettings, role: Role) -> Source:
        """Return the task's rows of this role. If none are set aside to stop, the test rows do."""
        split = self._settings.split_of(task)
        if role == Role.STOPPING and not split.stopping:
            role = Role.TEST
        if task.valid_files and role == Role.TEST:
            return self._open(task, "valid")
        if not split.test and not split.stopping:
            return self._open(task, "train")
        keys = self._open(task, "train", "id")
        if split.stopping:
            split = _with_one_stopping_row(split, np.asarray(keys.read(0, len(keys))["id"]))

        def has_role(table: Columns) -> Array:
            return split.of_ids(np.asarray(table["id"]), _SALT) == role

        kept = FilteredSource(self._open(task, "train"), keys, has_role)
        if not len(kept):
            raise DataError(
                f"Task {task.name!r}: of its {len(keys)} rows, none is left for "
                f"{role.name.lower()}."
            )
        return kept


def _with_one_stopping_row(split: Split, ids: Array) -> Split:
    """Widen the stopping fraction to at least one row, so that the smallest task has a say."""
    lowest = stopping_draws(ids[~is_tested(ids, split)]).min(initial=1)
    return Split(split.test, max(split.stopping, np.nextafter(lowest, 2)))
