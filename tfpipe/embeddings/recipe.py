"""`kind: embeddings` for the tasks."""

from functools import partial
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.json_types import Json
from tfpipe.embeddings.builders import EMPTY
from tfpipe.embeddings.corpus import read_sentences
from tfpipe.embeddings.evaluation import filtered_ranks, link_aucs, pair_aucs
from tfpipe.embeddings.graphs import Graph, random_walks, read_triples
from tfpipe.embeddings.prediction import NamePredictor
from tfpipe.embeddings.prepared import CORPUS, TABLES, Prepared, write_prepared
from tfpipe.embeddings.settings import TABLE_BATCH_SIZE, EmbeddingSettings
from tfpipe.embeddings.vectors import Vectors
from tfpipe.recipes.csv_settings import stated
from tfpipe.recipes.job import Demands, Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.prediction import names_files
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.reporting.results import scored_results

_FEWEST_STEPS = 1000
_MOST_WORDS_PER_STEP = 2**14
_EXAMPLES = 12


class EmbeddingRecipe(Recipe[EmbeddingSettings]):
    settings_type = EmbeddingSettings
    prediction_choices = ("neighbours",)

    @property
    def _is_drawn(self) -> bool:
        data = self.settings.data
        gains = bool(data.sentences or data.sample or data.dynamic_window)
        return data.pairs == "drawn" if data.pairs else gains

    def parts(self) -> list[Part]:
        names = ("triples", "sentences", "held_out_triples")
        files, data = [f for name in names for f in self.data_files(name)], self.settings.data
        if self._is_drawn:
            drawn_later = ("method", "window", "sample", "dynamic_window", "pairs")
            settings = {key: v for key, v in data.as_dict().items() if key not in drawn_later}
            return [Part("corpus", files, {"format": CORPUS, **settings})]
        return [Part("tables", files, {"format": TABLES, **data.as_dict(), "reader": 2})]

    def validates_on_held_out(self) -> str | None:
        if self._is_drawn or self.settings.data.held_out_triples:
            return None
        return "Set data.pairs to drawn, or give data.held_out_triples."

    def _graph(self, key: str, vocabulary: list[str]) -> Graph:
        return read_triples(self.data_paths(key), vocabulary, csv=stated(self.settings.data.csv))

    def preprocess(self, part: Part, target: Path) -> str:
        data, held_out = self.settings.data, np.empty((0, 3), np.int32)
        if data.triples:
            graph = self._graph("triples", [])
            padded = random_walks(graph, data.walks_per_entity, data.depth, seed=data.seed)
            walks = Jagged.from_lengths(padded[padded != EMPTY], (padded != EMPTY).sum(axis=1))
            vocabulary = graph.vocabulary
            if data.held_out_triples:
                held_out = self._graph("held_out_triples", vocabulary).triples
        else:
            walks, vocabulary = read_sentences(self.data_paths("sentences"))
        return write_prepared(target, walks, vocabulary, held_out, data, self._is_drawn)

    def _training_triples(self, prepared: Prepared) -> Array:
        triples = self._graph("triples", prepared.names).triples
        return np.where(triples < len(prepared.names), triples, EMPTY)

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        stored, found = Prepared(prepared.only, self.settings.data), []
        if (once := (stored.counts == 1).mean()) > 0.3:
            found.append(f"{once:.0%} of the tokens occur once. Raise data.min_count.")
        if not self.settings.data.triples:
            return found
        training, held_out = self._training_triples(stored), stored.held_out
        if not np.isin(training[:, 2], training[:, 0]).any():
            found.append("No tail is a head, so every walk ends after one edge.")
        if len(np.unique(training[:, 1])) > len(np.unique(training[:, [0, 2]])):
            found.append("There are more relations than entities. Is the relation in column 2?")
        if unknown := (held_out < 0).any(axis=1).sum():
            found.append(f"{unknown:,} held-out triples have a name that training lacks.")
        known = held_out[(held_out >= 0).all(axis=1)]
        if both := set(map(tuple, known.tolist())).intersection(map(tuple, training.tolist())):
            found.append(f"{len(both):,} held-out triples are also in training.")
        return found

    def _training(self, prepared: Prepared) -> TrainingSettings:
        """Drawn pairs come in steps that grow with the corpus, at a falling rate."""
        training, chosen = self.settings.training, Json(batch_size=TABLE_BATCH_SIZE)
        if prepared.is_drawn:
            words = prepared.training_words * training.epochs // _FEWEST_STEPS
            rows = min(max(words, 256), _MOST_WORDS_PER_STEP) * self.settings.data.rows_per_word
            chosen = {"batch_size": rows}
            chosen |= {} if training.callbacks else {"schedule": {"name": "cosine"}}
        unset = {key: value for key, value in chosen.items() if getattr(training, key) is None}
        return training.model_copy(update=unset)

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        training = self._training(Prepared(prepared.only, self.settings.data))
        return Jobs(partial(self.job, prepared), Demands(training.memory_budget), training)

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.embeddings.job import EmbeddingJob

        stored = Prepared(prepared.only, self.settings.data)
        batch_size = self._training(stored).batch_size
        return EmbeddingJob(self.settings, stored, batch_size, partial(self._link_scores, stored))

    def _link_scores(self, prepared: Prepared, vectors: Vectors) -> Json:
        if not (figures := link_aucs(vectors, prepared.held_out)):
            return {}
        training = self._training_triples(prepared)
        ranks = filtered_ranks(vectors, prepared.counts, training, prepared.held_out)
        return {"held_out": figures | ranks}

    def _evaluate(self, record: Record, files: PreparedFiles, folder: Path) -> Json:
        prepared = Prepared(files.only, self.settings.data)
        vectors = Vectors.read(record.fold_folders[0])
        without_targets = vectors.targets is vectors.vectors  # these are in the prepared order
        if not without_targets:
            vectors = vectors.in_order(np.argsort(prepared.by_frequency))
        figures = self._link_scores(prepared, vectors)
        if "mrr" in (links := figures.get("held_out", {})):
            headline = {name: links[name] for name in ("mrr", "hits_at_10")}
        elif pairs := pair_aucs(vectors, prepared.pairs):
            figures["pairs"] = pairs | {"chose_the_epoch": not prepared.is_drawn}
            headline = {"auc": pairs["auc"]}
        else:
            headline = {}
        ranks = np.geomspace(1, len(prepared.names), _EXAMPLES + 1)[:-1].astype(int) - 1
        names = [vectors.names[token] for token in prepared.by_frequency[np.unique(ranks)]]
        nearest = vectors.describe(names, 8)["neighbours"].to_pylist()
        return figures | {
            "headline": headline,
            "without_targets": without_targets,
            "neighbours": dict(zip(names, nearest, strict=True)),
        }

    def results(self) -> dict[str, Result]:
        return scored_results(self.settings, self._evaluate, "tfpipe.embeddings.report")

    def is_in_memory(self, data: object) -> bool:
        return not names_files(data)

    def predictor(self, record: Record) -> NamePredictor:
        return NamePredictor(Vectors.read(record.fold_folders[0]))

    def write_synthetic(self, folder: Path) -> None:
        """A graph of eight communities, whose members mostly link to each other."""
        rng = np.random.default_rng(0)
        heads = rng.integers(200, size=2400)
        tails = np.where(
            rng.random(2400) < 0.9,
            heads // 25 * 25 + rng.integers(25, size=2400),
            rng.permutation(heads),
        )
        pairs = rng.permutation(np.unique(np.column_stack([heads, tails]), axis=0))
        lines = [
            f"node_{head}\trelation_{(head + tail) % 3}\tnode_{tail}\n" for head, tail in pairs
        ]
        (folder / "train.tsv").write_text("".join(lines[200:]))
        (folder / "test.tsv").write_text("".join(lines[:200]))


RECIPE = EmbeddingRecipe
