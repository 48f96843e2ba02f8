"""Accuracy and macro-F1 among each item's choices, beside the majority and TF-IDF."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.multitask.items import Items, TaskReader
from tfpipe.multitask.scoring import ChoiceScorer
from tfpipe.multitask.stored import is_tested
from tfpipe.recipes.splitting import Split
from tfpipe.sources.paths import DataFile

_MOST_BASELINE_ROWS = 50_000
_TF_IDF: dict[str, Json] = {
    "tfidf_words": {"ngram_range": (1, 2), "token_pattern": r"\w+|[^\w\s]"},
    "tfidf_characters": {"analyzer": "char_wb", "ngram_range": (2, 5)},
}


class _Selection(NamedTuple):
    """A block of items, and a mask of those that are wanted."""

    items: Items
    is_wanted: Array

    @property
    def labels(self) -> Array:
        return np.asarray(self.items.fields["label"])[self.is_wanted]


class TaskEvaluation:
    """Scores one task's held-out items by the model and by the baselines.

    It reads the task's files again, because the preprocessed rows hold the true answer alone.
    """

    def __init__(
        self,
        reader: TaskReader,
        files: Sequence[DataFile],
        valid_files: Sequence[DataFile],
        split: Split,
    ) -> None:
        self._reader = reader
        self._files = files
        self._valid_files = valid_files
        self._split = split

    def _held_out(self) -> Iterator[_Selection]:
        for items in self._reader.from_files(self._valid_files or self._files):
            yield _Selection(items, is_tested(items.ids, self._split) | bool(self._valid_files))

    def _training(self) -> Iterator[_Selection]:
        for items in self._reader.from_files(self._files):
            yield _Selection(items, ~is_tested(items.ids, self._split))

    def figures(self, scorer: ChoiceScorer) -> Json:
        """Return the accuracy and the macro-F1 of each method."""
        true_blocks = []
        chosen_blocks = []
        for block in self._held_out():
            true_blocks.append(block.labels)
            chosen_blocks.append(scorer(block.items).argmax(axis=1)[block.is_wanted])
        truth = np.concatenate(true_blocks)
        labels = np.concatenate([block.labels for block in self._training()])
        commonest = np.bincount(labels).argmax()
        guesses = {
            "model": np.concatenate(chosen_blocks),
            "majority": np.full(len(truth), commonest),
        }
        guesses |= self._tf_idf(labels[:_MOST_BASELINE_ROWS])
        return {method: _figures(truth, guess) for method, guess in guesses.items()}

    def _tf_idf(self, labels: Array) -> dict[str, Array]:
        """Return the guesses of a logistic regression on each kind of TF-IDF.

        It learns from the first training rows, which have these `labels`, and so also from the rows
        that chose the model's epoch.
        """
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from threadpoolctl import threadpool_limits

        training = list(islice(_prompts(self._training()), len(labels)))
        held_out = list(_prompts(self._held_out()))
        if len(np.unique(labels)) < 2 or not "".join(training).strip():
            return {}
        # An encoded task has no characters.
        methods = list(_TF_IDF) if self._reader.task.pattern else ["tfidf_words"]
        guesses = {}
        for name in methods:
            vectorizer = TfidfVectorizer(sublinear_tf=True, **_TF_IDF[name])
            with threadpool_limits(1):
                model = LogisticRegression(C=10, max_iter=2000)
                model.fit(vectorizer.fit_transform(training), labels)
            guesses[name] = model.predict(vectorizer.transform(held_out))
        return guesses


def _prompts(blocks: Iterator[_Selection]) -> Iterator[str]:
    """Yield the text of each wanted item. The words of an encoded item are its token numbers."""
    for items, is_wanted in blocks:
        if items.prompts:
            yield from np.array(items.prompts, object)[is_wanted]
            continue
        rows = items.rows(0)
        prompt_lengths = rows["attention_mask"][is_wanted]
        for tokens, length in zip(rows["text"][is_wanted], prompt_lengths, strict=True):
            yield " ".join(map(str, tokens[:length].tolist()))


def _figures(truth: Array, guess: Array) -> dict[str, float]:
    """Score the guesses. The F1 is a mean over the choices that are true or chosen at all."""
    size = max(truth.max(), guess.max()) + 1
    true_or_chosen = np.bincount(truth, minlength=size) + np.bincount(guess, minlength=size)
    correct = np.bincount(truth[truth == guess], minlength=size)
    occurs = true_or_chosen > 0
    f1 = 2 * correct[occurs] / true_or_chosen[occurs]
    accuracy = float((truth == guess).mean())
    return {
        "rows": len(truth),
        "accuracy": accuracy,
        "accuracy_error": (accuracy * (1 - accuracy) / len(truth)) ** 0.5,
        "macro_f1": float(f1.mean()),
    }
