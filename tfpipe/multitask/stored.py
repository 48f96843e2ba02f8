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
    """Return the tokens of the true `answers` and of all `choices`, and the largest numbers."""
    answers: set[int] = set()
    choices: set[int] = set()
    largest = {"text": 0, "position_id": 0}
    shortened = 0
    for items in blocks:
        rows = select_answer(items.fields)
        answers.update(np.unique(rows["target"][rows["loss_mask"] != 0]).tolist())
        for one in map(items.rows, range(items.choices)):
            choices.update(np.unique(one["target"][one["loss_mask"] != 0]).tolist())
            largest = {field: max(most, int(one[field].max())) for field, most in largest.items()}
        row_bytes = sum(values[0].nbytes for values in rows.values())
        chunk = min(len(items.ids), max(1, BLOCK_BYTES // row_bytes))
        append_rows(group, rows | {"id": items.ids}, chunk)
        shortened += items.shortened
    found = {"answers": sorted(answers), "choices": sorted(choices), "largest": largest}
    return found | {"shortened": shortened}


def is_tested(ids: Array, split: Split) -> Array:
    return split.of_ids(ids, _SALT) == Role.TEST


class StoredTasks:
    """The preprocessed rows. With `true_answers_only`, the model lacks tokens of wrong choices."""

    def __init__(
        self, settings: MultiTaskSettings, files: PreparedFiles, true_answers_only: bool
    ) -> None:
        self._settings = settings
        self._files = files
        self._text = next((path for part, path in files if part.role == "text"), None)
        headers = [read_header(path, *ENCODED) for part, path in files if part.role != "text"]
        self.tokenizer = None
        self.groups = Json()
        if self._text:
            header = read_header(self._text, *TEXT)
            self.tokenizer = Tokenizer(header["tokenizer"])
            self.groups = header["groups"]
            headers += self.groups.values()
        key = "answers" if true_answers_only else "choices"
        self.answers = np.unique([token for one in headers for token in one[key]]).astype(np.int64)
        if not len(self.answers):
            raise DataError(
                "No item has a logit_mask that is not 0, so there is nothing to predict."
            )
        self.tokens, self.positions = (
            max(one["largest"][field] for one in headers) + 1 for field in ("text", "position_id")
        )
        if self.tokenizer:  # new text may hold any token
            self.tokens = max(
                self.tokens, len(self.tokenizer.tokens) + 1 + len(settings.data.tasks)
            )
            self.positions = max(self.positions, settings.data.max_len)

    def _open(self, task: TaskSettings, role: str, columns: str | None = None) -> Source:
        if task.pattern:
            group = f"{role}_{self._settings.data.tasks.index(task)}"
            return open_source(self._text, columns, group=group)
        paths: list[Path] = self._files.by_owner(role)[task.name]
        return open_source(paths, columns)

    def source(self, task: TaskSettings, role: Role) -> Source:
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
    """Even the smallest task has a say in the epoch."""
    lowest = stopping_draws(ids[~is_tested(ids, split)]).min(initial=1)
    return Split(split.test, max(split.stopping, np.nextafter(lowest, 2)))
