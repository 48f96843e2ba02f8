"""`kind: multitask` for the tasks."""

from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError, blaming
from tfpipe.multitask.cloze import FIELDS, select_answer
from tfpipe.multitask.settings import MultiTaskSettings
from tfpipe.order.hashing import derive_key
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.stored import append_rows, read_header, write_header
from tfpipe.sources.base import BLOCK_BYTES
from tfpipe.sources.opening import open_files
from tfpipe.sources.paths import DataFile

FORMAT = ("cloze_rows", 1)
MAX_TOKEN = 2**24


class MultiTaskRecipe(Recipe[MultiTaskSettings]):
    settings_type = MultiTaskSettings

    @cached_property
    def _files(self) -> list[tuple[str, str, DataFile]]:
        return [
            (task.name, split, file)
            for task in self.settings.data.tasks
            for split, patterns in (("train", task.files), ("valid", task.valid_files))
            for file in (self.find(patterns, f"files of task {task.name!r}") if patterns else [])
        ]

    def parts(self) -> list[Part]:
        return [
            Part(f"{name}-{file.path.stem}", [file], {"format": FORMAT}, name, split)
            for name, split, file in self._files
        ]

    def preprocess(self, part: Part, target: Path) -> str:
        name, (data_file,) = part.owner, part.files
        answers, largest = np.empty(0, np.int64), {"text": 0, "position_id": 0}
        with blaming(f"Task {name!r}, {data_file.path}"), h5py.File(target, "w") as file:
            source = open_files([data_file], FIELDS)
            if not len(source):
                raise DataError("it is empty.")
            for start, items in source.scan():
                rows = select_answer(items)
                answers = np.union1d(answers, rows["target"][rows["loss_mask"] != 0])
                for field in largest:
                    if not 0 <= rows[field].min() <= rows[field].max() < MAX_TOKEN:
                        raise DataError(f"{field} must lie between 0 and {MAX_TOKEN}.")
                    largest[field] = max(largest[field], int(rows[field].max()))
                rows["id"] = (
                    np.arange(len(rows["text"])) + start + (derive_key(data_file.path.name) >> 12)
                )
                append_rows(file, rows, max(1, min(len(source), BLOCK_BYTES // source.row_bytes)))
            write_header(file, *FORMAT, {"answers": answers.tolist(), "largest": largest})
        return f"{data_file.path.name} of task {name}: {len(source):,} items"

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.multitask.job import MultiTaskJob

        headers = [read_header(path, *FORMAT) for path in prepared.paths]
        return MultiTaskJob(self.settings, prepared, headers)

    def write_synthetic(self, folder: Path) -> None:
        """Three tasks whose answer follows from a cue token in a random text."""
        tasks = (("small", 300, 2, False), ("large", 6000, 4, False), ("phrases", 1200, 3, True))
        for index, (name, count, choices, multi_token) in enumerate(tasks):
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file.update(_synthetic_items(index, count, choices, multi_token))


def _synthetic_items(task: int, count: int, choices: int, multi_token: bool) -> dict[str, Array]:
    rng, length = np.random.default_rng(task), 16
    label, answers = rng.integers(choices, size=count), 20 + 8 * task + np.arange(choices)
    text = rng.integers(50, 100, (count, length))
    text[np.arange(count), rng.integers(length - 2, size=count)] = 2 + 4 * task + label
    text[:, -2:] = 1
    items: dict[str, Array] = {
        "text": text,
        "target": np.tile(answers, (count, 1)),
        "logit_mask": np.tile(np.arange(length) >= length - 1 - multi_token, (count, 1)).astype(
            np.int8
        ),
        "position": np.tile([np.arange(length), np.zeros(length, int)], (count, 1, 1)),
        "mask": np.full(count, length - 2),
    }
    if multi_token:
        items = {
            field: np.repeat(values[:, None], choices, axis=1) for field, values in items.items()
        }
        items["target"] = np.tile(answers[:, None] + 4 * (np.arange(length) % 2), (count, 1, 1))
    return items | {"label": label}


RECIPE = MultiTaskRecipe
