"""`kind: embeddings` for the tasks."""

from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.json_types import Json
from tfpipe.embeddings.builders import EMPTY
from tfpipe.embeddings.corpus import read_sentences
from tfpipe.embeddings.edges import Edges, read_edges
from tfpipe.embeddings.evaluation import filtered_ranks, link_aucs, pair_aucs
from tfpipe.embeddings.graphs import Graph, random_walks, read_graph, read_triples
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
from tfpipe.sources.csv.options import CsvOptions

_FEWEST_STEPS = 1000
_MOST_WORDS_PER_STEP = 2**14
_EXAMPLES = 12
_NO_TRIPLES = np.empty((0, 3), np.int32)
# Reader 2 took relation 0 and entity 0 for one token.
_READER = 3


class EmbeddingRecipe(Recipe[EmbeddingSettings]):
    """What the tasks need to train, score and look up vectors of words, nodes or entities."""

    settings_type = EmbeddingSettings
    prediction_choices = ("neighbours",)

    def rules_to_record(self) -> Json:
        return {"reader": _READER}

    @property
    def _marks_relations(self) -> bool:
        return self.rules.get("reader", _READER) == _READER

    def parts(self) -> list[Part]:
        """Return the one part: tables, or a corpus, which does not depend on how it is drawn."""
        data = self.settings.data
        keys = ("triples", "sentences", "edges", "held_out_triples")
        files = [file for key in keys for file in self.data_files(key)]
        stored = data.as_dict()
        stored.pop("known_triples", None)
        if not self.settings.has_older_split:
            stored["split"] = astuple(self.settings.split)
        if data.triples and self._marks_relations:
            stored["reader"] = _READER
        if not data.is_drawn:
            reader = stored.get("reader", 2)
            return [Part("tables", files, {"format": TABLES, **stored, "reader": reader})]
        drawn_later = ("method", "window", "sample", "dynamic_window", "pairs")
        stored = {key: value for key, value in stored.items() if key not in drawn_later}
        return [Part("corpus", files, {"format": CORPUS, **stored})]

    def validates_on_held_out(self) -> str | None:
        return None if self.settings.data.held_out_triples else super().validates_on_held_out()

    def _graph(self, key: str, vocabulary: list[str]) -> Graph:
        csv = stated(self.settings.data.csv)
        if self._marks_relations:
            return read_triples(self.data_paths(key), vocabulary, csv=csv)
        options = CsvOptions.checked(csv)
        return read_graph(self.data_paths(key), vocabulary, options, marks_relations=False)

    def _edges(self) -> Edges:
        data = self.settings.data
        return read_edges(
            self.data_paths("edges"),
            directed=bool(data.directed),
            weighted=data.weighted is not False,
            csv=stated(data.csv),
        )

    def preprocess(self, part: Part, target: Path) -> str:
        data = self.settings.data
        held_out = _NO_TRIPLES
        if data.sentences:
            walks, vocabulary = read_sentences(self.data_paths("sentences"))
        else:
            graph = self._graph("triples", []) if data.triples else self._edges()
            padded = random_walks(graph, data.walks_per_entity, data.depth, seed=data.seed)
            walks = Jagged.from_lengths(padded[padded != EMPTY], (padded != EMPTY).sum(axis=1))
            vocabulary = graph.vocabulary
        if data.held_out_triples:
            held_out = self._graph("held_out_triples", vocabulary).triples
        return write_prepared(target, walks, vocabulary, held_out, self.settings)

    def _numbered_triples(self, key: str, prepared: Prepared) -> Array:
        """Read the triples of a setting, with `EMPTY` for a name that has no vector."""
        if not getattr(self.settings.data, key):
            return _NO_TRIPLES
        triples = self._graph(key, prepared.names).triples
        return np.where(triples < len(prepared.names), triples, EMPTY)

    def warnings(self, prepared: PreparedFiles) -> list[str]:
        stored = Prepared(prepared.only, self.settings.data)
        found = []
        once = (stored.counts == 1).mean()
        if once > 0.3:
            found.append(f"{once:.0%} of the tokens occur once. Raise data.min_count.")
        if self.settings.data.triples:
            found += self._warnings_of_triples(stored)
        return found

    def _warnings_of_triples(self, stored: Prepared) -> list[str]:
        """Point out a graph of an odd shape, and triples that are unknown or also in training."""
        found = []
        training = self._numbered_triples("triples", stored)
        held_out = stored.held_out
        unused = _count_unknown(self._numbered_triples("known_triples", stored))
        if unused:
            found.append(f"{unused:,} known triples have a name that training lacks.")
        if not np.isin(training[:, 2], training[:, 0]).any():
            found.append("No tail is a head, so every walk ends after one edge.")
        if len(np.unique(training[:, 1])) > len(np.unique(training[:, [0, 2]])):
            found.append("There are more relations than entities. Is the relation in column 2?")
        unknown = _count_unknown(held_out)
        if unknown:
            found.append(f"{unknown:,} held-out triples have a name that training lacks.")
        known = held_out[(held_out >= 0).all(axis=1)]
        both = set(map(tuple, known.tolist())).intersection(map(tuple, training.tolist()))
        if both:
            found.append(f"{len(both):,} held-out triples are also in training.")
        return found

    def _training(self, prepared: Prepared) -> TrainingSettings:
        """Fill in the batch size and the schedule where the config leaves them open.

        Drawn pairs come in steps that grow with the corpus, at a falling rate.
        """
        training = self.settings.training
        chosen = Json(batch_size=TABLE_BATCH_SIZE)
        if prepared.is_drawn:
            words = prepared.training_words * training.epochs // _FEWEST_STEPS
            words_per_step = min(max(words, 256), _MOST_WORDS_PER_STEP)
            chosen["batch_size"] = words_per_step * self.settings.data.rows_per_word
            if not training.callbacks:
                chosen["schedule"] = {"name": "cosine"}
        unset = {key: value for key, value in chosen.items() if getattr(training, key) is None}
        return training.model_copy(update=unset)

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        training = self._training(Prepared(prepared.only, self.settings.data))
        return Jobs(partial(self.job, prepared), Demands(training.memory_budget), training)

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        from tfpipe.embeddings.job import EmbeddingJob

        stored = Prepared(prepared.only, self.settings.data)
        batch_size = self._training(stored).batch_size
        return EmbeddingJob(self.settings, stored, batch_size)

    def _link_scores(self, prepared: Prepared, vectors: Vectors) -> Json:
        figures = link_aucs(vectors, prepared.held_out)
        if not figures:
            return {}
        training = self._numbered_triples("triples", prepared)
        further = self._numbered_triples("known_triples", prepared)
        ranks = filtered_ranks(vectors, prepared.counts, training, prepared.held_out, further)
        return {"held_out": figures | ranks}

    def _evaluate(self, record: Record, files: PreparedFiles, folder: Path) -> Json:
        """Score the vectors on held-out triples if any can be ranked, or else on pairs."""
        prepared = Prepared(files.only, self.settings.data)
        vectors = Vectors.read(record.fold_folders[0])
        without_targets = vectors.targets is vectors.vectors  # these are in the prepared order
        if not without_targets:
            vectors = vectors.in_order(np.argsort(prepared.by_frequency))
        figures = self._link_scores(prepared, vectors)
        links = figures.get("held_out", {})
        headline = {}
        if "mrr" in links:
            headline = {name: links[name] for name in ("mrr", "hits_at_10")}
        else:
            pairs = pair_aucs(vectors, prepared.pairs)
            if pairs:
                figures["pairs"] = pairs | {"chose_the_epoch": not self.settings.split.stopping}
                headline = {"auc": pairs["auc"]}
        return figures | {
            "headline": headline,
            "without_targets": without_targets,
            "neighbours": _example_neighbours(prepared, vectors),
        }

    def results(self) -> dict[str, Result]:
        filtered = partial(self.data_paths, "known_triples")
        report = "tfpipe.embeddings.report"
        return scored_results(self, self._evaluate, report, further_inputs=filtered)

    def is_in_memory(self, data: object) -> bool:
        return not names_files(data)

    def predictor(self, record: Record) -> NamePredictor:
        return NamePredictor(Vectors.read(record.fold_folders[0]))

    def write_synthetic(self, folder: Path) -> None:
        """A graph of eight communities, whose members mostly link to each other."""
        rng = np.random.default_rng(0)
        heads = rng.integers(200, size=2400)
        stays_inside = rng.random(2400) < 0.9
        same_community = heads // 25 * 25 + rng.integers(25, size=2400)
        tails = np.where(stays_inside, same_community, rng.permutation(heads))
        pairs = rng.permutation(np.unique(np.column_stack([heads, tails]), axis=0))
        lines = [
            f"node_{head}\trelation_{(head + tail) % 3}\tnode_{tail}\n" for head, tail in pairs
        ]
        (folder / "train.tsv").write_text("".join(lines[200:]))
        (folder / "test.tsv").write_text("".join(lines[:200]))


def _count_unknown(triples: Array) -> int:
    """Count the triples with a name that has no vector."""
    return (triples < 0).any(axis=1).sum()


def _example_neighbours(prepared: Prepared, vectors: Vectors) -> dict[str, list[str]]:
    """Return the nearest neighbours of a few tokens, from frequent ones to rare ones."""
    ranks = np.geomspace(1, len(prepared.names), _EXAMPLES + 1)[:-1].astype(int) - 1
    names = [vectors.names[token] for token in prepared.by_frequency[np.unique(ranks)]]
    nearest = vectors.describe(names, 8)["neighbours"].to_pylist()
    return dict(zip(names, nearest, strict=True))


RECIPE = EmbeddingRecipe
