"""Scoring each item among its choices, for a table of predictions or beside baselines."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy.special import log_softmax, softmax

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, listing
from tfpipe.multitask.items import Items, TaskReader
from tfpipe.multitask.settings import COLUMN, TaskSettings
from tfpipe.recipes.prediction import Choices, PredictionInput, TablePredictor

if TYPE_CHECKING:
    import keras

INPUTS = ("text", "position_id", "attention_mask")

_LOGITS_AT_ONCE = 2**23


class ChoiceScorer:
    """Scores each choice of cloze items with a trained model.

    Args:
        model: gives logits at each place of a row.
        answers: the token of each of the model's outputs, sorted.
        limits: by input, the number of ids or positions that the model knows.
    """

    def __init__(self, model: keras.Model, answers: Array, limits: Mapping[str, int]) -> None:
        self._model = model
        self._answers = answers
        self._limits = limits

    def __call__(self, items: Items) -> Array:
        """The summed log-probability of each choice's tokens, as (items, choices)."""
        scores = []
        last_inputs = None
        log_probabilities = np.empty(0)
        for rows in map(items.rows, range(items.choices)):
            asked = rows["loss_mask"] != 0
            inputs = [*(rows[name] for name in INPUTS), asked]
            # Choices of a single token have the same inputs, and share one pass of the model.
            if last_inputs is None or not all(map(np.array_equal, inputs, last_inputs)):
                last_inputs = inputs
                log_probabilities = self._log_probabilities(rows, asked)
            by_token = self._of_tokens(log_probabilities, rows["target"][asked])
            item_of_token = np.nonzero(asked)[0]
            scores.append(np.bincount(item_of_token, by_token, len(asked)))
        return np.column_stack(scores)

    def _of_tokens(self, log_probabilities: Array, tokens: Array) -> Array:
        """Pick from each row of `log_probabilities` the output that belongs to its token."""
        outputs = np.searchsorted(self._answers[:-1], tokens)
        # Of a token that was no answer in training, the model knows nothing.
        return np.where(
            self._answers[outputs] == tokens,
            log_probabilities[np.arange(len(tokens)), outputs],
            -np.log(len(self._answers)),
        )

    def can_score(self, items: Items) -> Array:
        """Which items have only choices whose tokens are all among the model's outputs."""
        is_known = np.ones(len(items.ids), bool)
        for rows in map(items.rows, range(items.choices)):
            is_output = np.isin(rows["target"], self._answers)
            is_known &= (is_output | (rows["loss_mask"] == 0)).all(axis=1)
        return is_known

    def _log_probabilities(self, rows: dict[str, Array], asked: Array) -> Array:
        """Run the model, and return a row over its outputs for each place that is `asked`."""
        length = self._model.input["text"].shape[1]
        if asked.shape[1] != length:
            raise DataError(
                f"The items have {asked.shape[1]} tokens, but the model takes {length}."
            )
        for name, limit in self._limits.items():
            if not 0 <= rows[name].min() <= rows[name].max() < limit:
                raise DataError(f"{name} goes beyond 0 to {limit - 1}, which the model knows.")
        size = int(np.clip(_LOGITS_AT_ONCE // (length * len(self._answers)), 1, 256))
        found = []
        for start in range(0, len(asked), size):
            # The last batch is filled up, so that the model is traced once.
            batch = np.minimum(start + np.arange(size), len(asked) - 1)
            asked_here = asked[start : start + size]
            inputs = {name: rows[name][batch].astype("i4") for name in INPUTS}
            logits = self._model.predict_on_batch(inputs)[: len(asked_here)]
            found.append(log_softmax(logits[asked_here], axis=1))
        return np.concatenate(found)


def choice_names(task: TaskSettings, count: int) -> list[str]:
    """The keys of `answers`, else the answers if they are the same for all rows, else numbers."""
    if task.answers and not any(map(COLUMN.search, task.answers)):
        return list(task.answers)
    return list(map(str, range(count)))


def find_task(tasks: Sequence[TaskSettings], name: str | None) -> TaskSettings:
    """Return the task of this name. Without a name, there must be only one task."""
    found = [task for task in tasks if name in (None, task.name)]
    if len(found) != 1:
        names = listing(task.name for task in tasks)
        raise ConfigError(f"Say which task the rows belong to, with --task or task=: {names}.")
    return found[0]


class ChoicePredictor(TablePredictor):
    """Predicts a table with the best choice of each item, and the probability of every choice."""

    def __init__(self, scorer: ChoiceScorer, readers: Sequence[TaskReader]) -> None:
        self._scorer = scorer
        self._readers = readers

    def _reader(self, name: str | None) -> TaskReader:
        tasks = [reader.task for reader in self._readers]
        return self._readers[tasks.index(find_task(tasks, name))]

    def predict(self, source: PredictionInput) -> Iterator[pa.Table]:
        reader = self._reader(source.settings["task"])
        return self._tables(reader.task, reader.from_files(source.files, labelled=False))

    def predict_arrays(self, data: Any, choices: Choices) -> Iterator[pa.Table]:
        reader = self._reader(choices.task)
        return self._tables(reader.task, reader.from_memory(data))

    def _tables(self, task: TaskSettings, blocks: Iterable[Items]) -> Iterator[pa.Table]:
        """Yield a table for each block. A row with a choice that the model lacks gets nulls."""
        unscored: list[int] = []
        done = 0
        for items in blocks:
            scores = softmax(self._scorer(items), axis=1).astype(np.float32)
            best = scores.argmax(axis=1)
            columns: dict[str, Array] = {"choice": best}
            if items.answers:
                columns["answer"] = np.array(items.answers, object)[best, np.arange(len(best))]
            names = (f"score_{name}" for name in choice_names(task, items.choices))
            columns |= dict(zip(names, scores.T, strict=True))
            is_null = ~self._scorer.can_score(items)
            types = {"answer": pa.string()}  # which cannot be told from nulls alone
            yield pa.table(
                {
                    name: pa.array(values, types.get(name), mask=is_null)
                    for name, values in columns.items()
                }
            )
            unscored += (done + np.flatnonzero(is_null)).tolist()
            done += len(best)
        if unscored:
            warnings.warn(
                f"Task {task.name!r}: {len(unscored):,} of {done:,} rows get no scores, since a "
                "choice has a word that was in no choice in training, and that the model therefore "
                f"cannot predict: rows {listing(unscored, 5)}, counted from 0.",
                stacklevel=1,
            )
