"""`kind: multitask` for the tasks."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import import_extra
from tfpipe.base.json_types import Json
from tfpipe.multitask.evaluation import TaskEvaluation
from tfpipe.multitask.items import TaskReader
from tfpipe.multitask.scoring import ChoicePredictor, ChoiceScorer, find_task
from tfpipe.multitask.settings import COLUMN, MultiTaskSettings
from tfpipe.multitask.stored import ENCODED, TEXT, StoredTasks, is_tested, write_rows
from tfpipe.multitask.wordpieces import train_tokenizer
from tfpipe.recipes.job import Job
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import Choices, PredictionInput, names_files
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.splitting import Role
from tfpipe.recipes.stored import write_header
from tfpipe.recipes.tokenizing import Tokenizer, load_tokenizer
from tfpipe.recipes.user_code import load_model
from tfpipe.reporting.results import scored_results
from tfpipe.sources.combined import common_schema
from tfpipe.sources.paths import DataFile

_FEW_ROWS = 100


class MultiTaskRecipe(Recipe[MultiTaskSettings]):
    """Preprocesses cloze tasks, and trains and scores one model on their mixture."""

    settings_type = MultiTaskSettings
    prediction_choices = ("task",)

    @cached_property
    def _files(self) -> dict[tuple[str, str], list[DataFile]]:
        """The files under each pair of a task's name and `"train"` or `"valid"`."""
        files = {}
        for task in self.settings.data.tasks:
            for split, names in (("train", task.files), ("valid", task.valid_files)):
                found = self.find(names, f"files of task {task.name!r}") if names else []
                files[task.name, split] = found
        return files

    def parts(self) -> list[Part]:
        """Each encoded file is a part. All text is one, because it shares a tokenizer."""
        data = self.settings.data
        parts = []
        texts = self.tokenizer_files()
        for (name, split), files in self._files.items():
            task = find_task(data.tasks, name)
            if task.pattern:
                texts += files
                continue
            for file in files:
                encoded = {"format": ENCODED, "reader": 2, "label": task.label}
                parts.append(Part(f"{name}-{file.path.stem}", [file], encoded, name, split))
        if any(task.pattern for task in data.tasks):
            import_extra("tokenizers", "text", "A task with a pattern")
            settings = data.model_dump(include={"tasks", "tokenizer", "max_len"})
            settings |= {"format": TEXT, "held_out": self.settings.split.test}
            parts.append(Part("text", texts, settings, role="text"))
        return parts

    def _readers(self, tokenizer: Tokenizer | None) -> list[TaskReader]:
        data = self.settings.data
        return [
            TaskReader(task, number, data.max_len, tokenizer)
            for number, task in enumerate(data.tasks)
        ]

    def preprocess(self, part: Part, target: Path) -> str:
        with h5py.File(target, "w") as file:
            if part.role == "text":
                return self._write_text(file)
            (reader,) = (each for each in self._readers(None) if each.task.name == part.owner)
            header = write_rows(file, reader.from_files(part.files))
            write_header(file, *ENCODED, header)
            return f"{part.files[0].path.name} of task {part.owner}: {len(file['id']):,} items"

    def _write_text(self, file: h5py.File) -> str:
        """Encode each split of each text task into a group, and return a line for the log."""
        tokenizer = self._tokenizer()
        groups = {}
        for number, reader in enumerate(self._readers(tokenizer)):
            if not reader.task.pattern:
                continue
            for split in ("train", "valid"):
                files = self._files[reader.task.name, split]
                if files:
                    name = f"{split}_{number}"
                    blocks = reader.from_files(files)
                    groups[name] = write_rows(file.create_group(name), blocks)
        write_header(file, *TEXT, {"tokenizer": tokenizer.definition, "groups": groups})
        rows = sum(len(file[name]["id"]) for name in groups)
        line = f"{rows:,} texts, with a tokenizer of {len(tokenizer.tokens):,} tokens"
        cut = sum(group["shortened"] for group in groups.values())
        if cut:
            line += f"; {cut:,} were cut to data.max_len"
        return line

    def _tokenizer(self) -> Tokenizer:
        """Load the tokenizer that the settings name, or train one on the untested texts."""
        data = self.settings.data
        if data.tokenizer:
            files = self.tokenizer_files()
            return load_tokenizer(files[0].path if files else data.tokenizer)

        def texts() -> Iterator[str]:
            for reader in self._readers(None):
                split = self.settings.split_of(reader.task)
                for items in reader.from_files(self._files[reader.task.name, "train"]):
                    columns = np.array([items.prompts, *(items.answers or ())], object)
                    yield from columns[:, ~is_tested(items.ids, split)].flat

        answers = (COLUMN.sub(" ", answer) for task in data.tasks for answer in task.choices)
        return train_tokenizer(texts(), answers)

    def _stored(self, prepared: PreparedFiles) -> StoredTasks:
        true_answers_only = self.rules.get("vocabulary") == "true answers"
        return StoredTasks(self.settings, prepared, true_answers_only)

    def rules_to_record(self) -> Json:
        return {"vocabulary": "all choices"}

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        stored = self._stored(prepared)
        found = []
        widths = {}
        for number, task in enumerate(self.settings.data.tasks):
            train, _, scored = (stored.source(task, role) for role in Role)
            widths[f"task {task.name!r}"] = {"text": train.schema["text"]}
            if len(scored) < _FEW_ROWS:
                found.append(f"Task {task.name!r} is scored on only {len(scored)} rows.")
            cut = stored.groups.get(f"train_{number}", {}).get("shortened")
            if cut:
                found.append(f"Task {task.name!r}: {cut:,} texts are cut to data.max_len.")
        common_schema(widths, widen=True)  # which raises if the tasks differ in length
        return found

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.multitask.job import MultiTaskJob

        return MultiTaskJob(self.settings, self._stored(prepared))

    def _evaluate(self, record: Record, prepared: PreparedFiles, folder: Path) -> Json:
        tokenizer, scorer = self._load(record.fold_folders[0])
        tasks = {}
        headline = {}
        for reader in self._readers(tokenizer):
            name = reader.task.name
            split = self.settings.split_of(reader.task)
            files = self._files[name, "train"]
            valid_files = self._files[name, "valid"]
            figures = TaskEvaluation(reader, files, valid_files, split).figures(scorer)
            tasks[name] = {"among_choices": figures}
            headline[name] = figures["model"]["accuracy"]
        return {"headline": headline, "tasks": tasks}

    def _load(self, folder: Path) -> tuple[Tokenizer | None, ChoiceScorer]:
        has_text = any(task.pattern for task in self.settings.data.tasks)
        model = load_model(folder / "model.keras", self.settings)
        answers = np.array(json.loads((folder / "answers.json").read_text()))
        # An older fold has no limits, and then TensorFlow refuses a token that it lacks.
        limits_file = folder / "limits.json"
        limits = json.loads(limits_file.read_text()) if limits_file.exists() else {}
        tokenizer = Tokenizer.saved_in(folder) if has_text else None
        return tokenizer, ChoiceScorer(model, answers, limits)

    def results(self) -> dict[str, Result]:
        return scored_results(self, self._evaluate, "tfpipe.multitask.report")

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> list[PredictionInput]:
        tasks = self.settings.data.tasks
        chosen = [find_task(tasks, choices.task)] if files or choices.task else tasks
        inputs = []
        for task in chosen:
            own_files = self._files[task.name, "valid"] or self._files[task.name, "train"]
            for file in files or own_files:
                inputs.append(PredictionInput([file], {"task": task.name}, task.name))
        return inputs

    def is_in_memory(self, data: object) -> bool:
        return not names_files(data)

    def predictor(self, record: Record) -> ChoicePredictor:
        tokenizer, scorer = self._load(record.fold_folders[0])
        return ChoicePredictor(scorer, self._readers(tokenizer))

    def write_synthetic(self, folder: Path) -> None:
        """Write three tasks whose answer follows from a cue token in a random text."""
        tasks = (("small", 300, 2, False), ("large", 6000, 4, False), ("phrases", 1200, 3, True))
        for index, (name, count, choices, multi_token) in enumerate(tasks):
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file.update(_synthetic_items(index, count, choices, multi_token))


def _synthetic_items(task: int, count: int, choices: int, multi_token: bool) -> dict[str, Array]:
    """Draw the encoded items of one task, which has cues and answers of its own."""
    rng = np.random.default_rng(task)
    length = 16
    label = rng.integers(choices, size=count)
    answers = 20 + 8 * task + np.arange(choices)
    text = rng.integers(50, 100, (count, length))
    cue_places = rng.integers(length - 2, size=count)
    text[np.arange(count), cue_places] = 2 + 4 * task + label
    text[:, -2:] = 1
    answer_length = 2 if multi_token else 1
    is_asked = np.arange(length) >= length - answer_length
    items: dict[str, Array] = {
        "text": text,
        "target": np.tile(answers, (count, 1)),
        "logit_mask": np.tile(is_asked, (count, 1)).astype(np.int8),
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
