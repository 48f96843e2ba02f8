"""Accuracy and macro-F1 among each item's choices, beside the majority and TF-IDF."""

from collections.abc import Iterator, Sequence
from itertools import islice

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


class TaskEvaluation:
    """Reads the task's files again, because the preprocessed rows hold the true answer alone."""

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

    def _held_out(self) -> Iterator[tuple[Items, Array]]:
        for items in self._reader.from_files(self._valid_files or self._files):
            yield items, is_tested(items.ids, self._split) | bool(self._valid_files)

    def _training(self) -> Iterator[tuple[Items, Array]]:
        for items in self._reader.from_files(self._files):
            yield items, ~is_tested(items.ids, self._split)

    def figures(self, scorer: ChoiceScorer) -> Json:
        pairs = [
            (np.asarray(items.fields["label"])[rows], scorer(items).argmax(axis=1)[rows])
            for items, rows in self._held_out()
        ]
        truth, chosen = map(np.concatenate, zip(*pairs, strict=True))
        labels = np.concatenate([items.fields["label"][rows] for items, rows in self._training()])
        guesses = {"model": chosen, "majority": np.full(len(truth), np.bincount(labels).argmax())}
        guesses |= self._tf_idf(labels[:_MOST_BASELINE_ROWS])
        return {method: _figures(truth, guess) for method, guess in guesses.items()}

    def _tf_idf(self, labels: Array) -> dict[str, Array]:
        """Logistic regression, which also learns from the rows that chose the model's epoch."""
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression
        from threadpoolctl import threadpool_limits

        training = list(islice(_prompts(self._training()), len(labels)))
        held_out = list(_prompts(self._held_out()))
        guesses = {}
        if len(np.unique(labels)) < 2 or not "".join(training).strip():
            return {}
        for name in list(_TF_IDF)[: 2 if self._reader.task.pattern else 1]:
            words = TfidfVectorizer(sublinear_tf=True, **_TF_IDF[name])
            with threadpool_limits(1):
                model = LogisticRegression(C=10, max_iter=2000)
                model.fit(words.fit_transform(training), labels)
            guesses[name] = model.predict(words.transform(held_out))
        return guesses


def _prompts(blocks: Iterator[tuple[Items, Array]]) -> Iterator[str]:
    """The words of an encoded item are its token numbers."""
    for items, chosen in blocks:
        if items.prompts:
            yield from np.array(items.prompts, object)[chosen]
            continue
        rows = items.rows(0)
        for tokens, prefix in zip(
            rows["text"][chosen], rows["attention_mask"][chosen], strict=True
        ):
            yield " ".join(map(str, tokens[:prefix].tolist()))


def _figures(truth: Array, guess: Array) -> dict[str, float]:
    """The F1 is a mean over the choices that are true or chosen at least once."""
    size = max(truth.max(), guess.max()) + 1
    either = np.bincount(truth, minlength=size) + np.bincount(guess, minlength=size)
    f1 = 2 * np.bincount(truth[truth == guess], minlength=size)[either > 0] / either[either > 0]
    accuracy = float((truth == guess).mean())
    return {
        "rows": len(truth),
        "accuracy": accuracy,
        "accuracy_error": (accuracy * (1 - accuracy) / len(truth)) ** 0.5,
        "macro_f1": float(f1.mean()),
    }
