"""Scoring the test proteins by CAFA's measures, beside its naive baseline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.json_types import Json
from tfpipe.base.names import plain_names
from tfpipe.proteins import text
from tfpipe.proteins.cafa import Curves, Measure, information_accretion, thresholds_reached
from tfpipe.proteins.ontology import Ontology
from tfpipe.proteins.packed import Proteins
from tfpipe.proteins.scoring import Scorer
from tfpipe.proteins.splits import Splits, blocks
from tfpipe.sources.base import Source


class Method:
    """The measures of one way to score: over all terms, and by aspect if there is an ontology."""

    def __init__(self, width: int, aspects: Mapping[str, Measure]) -> None:
        ones = np.ones(width)
        self.overall = Curves(Measure(ones > 0, ones))
        self.plain = {name: Curves(Measure(each.terms, ones)) for name, each in aspects.items()}
        self._weighted = {name: Curves(measure) for name, measure in aspects.items()}

    def add(self, reached: Array, labels: Jagged) -> None:
        for curves in (self.overall, *self.plain.values(), *self._weighted.values()):
            curves.add(reached, labels)

    def of_aspect(self, name: str) -> Json:
        """Return one aspect's Fmax and Smin, both plain and weighted by information."""
        plain = self.plain[name]
        weighted = self._weighted[name]
        return plain.f_max() | {
            "s_min": plain.s_min(plain.predicts),
            "weighted_f_max": weighted.f_max()["protein_f_max"],
            "weighted_s_min": weighted.s_min(plain.predicts),
        }


def evaluate(splits: Splits, scorer: Scorer, ontology: Ontology | None, folder: Path) -> Json:
    """Return the metrics of each test split.

    The `folder` gets what `cafaeval` needs to repeat this: the true terms, and their information.
    """
    terms = splits.all_terms
    aspects = _aspect_measures(splits, terms, ontology, folder) if ontology and terms else {}
    tests = splits.held_out(terms)
    stems = plain_names([f"truth_{name}" for name in tests])
    results = {}
    for name, source in tests.items():
        stem = stems[f"truth_{name}"]
        with (folder / f"{stem}.tsv").open("w", encoding="utf-8") as truth:
            results[name] = _evaluate_split(source, splits, scorer, aspects, truth)
    return {"headline": _headline(results), "split_by": splits.method, "held_out": results}


def _aspect_measures(
    splits: Splits, terms: Sequence[str], ontology: Ontology, folder: Path
) -> dict[str, Measure]:
    """Return each aspect's terms, weighted by their information, and write that to a file."""
    training_labels = (block["labels"] for block in blocks(splits.training(terms)))
    bits = information_accretion(training_labels, terms, ontology)
    lines = map("{}\t{!r}\n".format, terms, bits.tolist())
    (folder / "information_accretion.tsv").write_text("".join(lines), "utf-8")
    aspects = np.array([ontology.aspects[term] for term in terms])
    return {name: Measure(aspects == name, bits) for name in np.unique(aspects).tolist()}


def _evaluate_split(
    source: Source, splits: Splits, scorer: Scorer, aspects: Mapping[str, Measure], truth: TextIO
) -> Json:
    """Return the metrics of one test split, and write its true terms to `truth`."""
    terms = np.array(splits.all_terms or range(splits.width)).astype(str)
    model = Method(len(terms), aspects)
    naive = Method(len(terms), aspects)
    without_identical = Method(len(terms), {})
    by_frequency = thresholds_reached(splits.frequencies)
    identical = 0
    clustered = 0
    covered = 0
    annotations = 0
    for piece, scores in scorer.in_pieces(blocks(source)):
        labels = piece["labels"]
        reached = thresholds_reached(scores)
        is_new = ~splits.is_in_training(piece)
        model.add(reached, labels)
        naive.add(np.broadcast_to(by_frequency, reached.shape), labels)
        without_identical.add(reached[is_new], labels[is_new])
        identical += int((~is_new).sum())
        clustered += int(splits.shares_a_cluster(piece).sum())
        covered += int((labels.values < splits.width).sum())
        annotations += len(labels.values)
        _write_truth(truth, piece, terms)
    of_the_new = {"without_identical": without_identical.overall.f_max()["protein_f_max"]}
    by_aspect = {
        name: {
            "with_labels": curves.proteins,
            "model": model.of_aspect(name),
            "frequencies": naive.of_aspect(name),
        }
        for name, curves in model.plain.items()
        if curves.proteins
    }
    return {
        "proteins": len(source),
        "with_labels": model.overall.proteins,
        "identical_to_training": identical,
        "in_training_clusters": clustered if "cluster" in source.schema else None,
        "annotations_covered": covered / max(annotations, 1),
        "model": model.overall.f_max() | of_the_new,
        "frequencies": naive.overall.f_max(),
        "aspects": by_aspect,
    }


def _write_truth(file: TextIO, piece: Proteins, terms: Array) -> None:
    """Write a line for each protein and label. A protein without an id goes by its number."""
    ids = text.to_strings(piece["prot_id"])
    names = np.where(ids == "", piece["ind"].astype(str), ids)
    labels = piece["labels"]
    file.writelines(map("{}\t{}\n".format, np.repeat(names, labels.lengths), terms[labels.values]))


def _headline(results: Json) -> Json:
    headline = {}
    for name, split in results.items():
        headline[f"Fmax {name}"] = split["model"]["protein_f_max"]
        for aspect, figures in split["aspects"].items():
            headline[f"Fmax {name} {aspect}"] = figures["model"]["protein_f_max"]
    return headline
