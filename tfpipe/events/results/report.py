"""The report of a trained classifier."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events.analysis import Analysis
from tfpipe.events.check import ProcessCensus, summarise
from tfpipe.events.preparing.normalisation import InputStatistics
from tfpipe.events.results import report_plots as plots
from tfpipe.events.results.evaluation import read_held_out
from tfpipe.events.results.report_page import Page
from tfpipe.events.results.scoring import FoldModels, stored_events
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.order.permutation import shuffled_rows
from tfpipe.training import metrics
from tfpipe.training.plots import learning_curves, plot_style

# Input plots, training scores and importances use about this many events of each process.
_SAMPLE = 20_000
_MOST_INPUT_PLOTS = 60
_SHUFFLES = 3


class _Sample(NamedTuple):
    features: Array
    weight: Array
    event_id: Array
    fold: Array
    process: Array

    def where(self, rows: Array) -> "_Sample":
        return _Sample(*(column[rows] for column in self))


def write_report(
    analysis: Analysis, title: str, fold_folders: Sequence[Path], evaluation: Path, folder: Path
) -> None:
    """Write `report.html`, and each of its plots into `plots/`."""
    sample, (tables, warnings) = _survey(analysis)
    models, classes = FoldModels(fold_folders), plots.looks(analysis.classes)
    events = read_held_out(analysis, evaluation)
    held_out = plots.Scored(events.truth, events.mix, events.scores)
    histories = {
        f"fold {index}": json.loads((fold_folder / "history.json").read_text())
        for index, fold_folder in enumerate(fold_folders)
    }
    with plot_style():
        page = Page(title, folder)
        page.section(
            "Performance",
            "Every event is scored by the model that never saw it. Weights are signed, and each "
            "process is scaled to its share of the training mix unless stated otherwise.",
        )
        page.table(_auc_table(analysis, json.loads((evaluation / "metrics.json").read_text())))
        figures = {"roc": plots.roc_curves, "confusion": plots.confusion}
        page.plots(((name, draw(held_out, classes)) for name, draw in figures.items()), large=True)

        page.section(
            "Scores", "Training events that stand apart from held-out ones show overfitting."
        )
        training = _training_scores(analysis, sample, models)
        page.plots(
            (
                f"score_{index}_{class_.name}",
                plots.score_distribution(index, held_out, training, classes),
            )
            for index, class_ in enumerate(analysis.classes)
        )

        page.section(
            "Training and importance",
            "An input's importance is the loss of held-out AUC, averaged over the classes, when it "
            "is shuffled between events. Correlated inputs share the credit.",
        )
        ranking = plots.importance(_importances(analysis, sample.where(sample.fold >= 0), models))
        page.plots([("learning_curves", learning_curves(histories)), ("importance", ranking)], True)

        page.section("Samples", "The selected events of each process, in physics weights.")
        for warning in warnings:
            page.warning(warning)
        page.table(_with_labels(analysis, tables[1]))
        page.table(tables[0])

        shown = [i for i, input_ in enumerate(analysis.layout.inputs) if input_.role != "mask"]
        page.section(
            "Inputs",
            f"{min(len(shown), _MOST_INPUT_PLOTS)} of {len(shown)} inputs, without padding and "
            "missing values. The outer bins include the overflow.",
        )
        page.plots(_input_plots(analysis, sample, shown[:_MOST_INPUT_PLOTS], classes))
        page.write()


def _survey(analysis: Analysis) -> tuple[_Sample, tuple[list[Summary], list[str]]]:
    """Go through all events once, for a sample of them and for the tables of `tfpipe check`."""
    statistics, pieces = InputStatistics(analysis.layout), []
    censuses = [
        ProcessCensus(process.settings, analysis.settings) for process in analysis.processes
    ]
    for census, process in zip(censuses, analysis.processes, strict=True):
        census.cut_flows = [process.cut_flow]
        census.nonfinite = sum(
            (Counter(header["nonfinite"]) for header in process.headers), Counter()
        )
    for events in stored_events(analysis):
        process = analysis.processes[events.process]
        statistics.add(events.features)
        censuses[events.process].add(events.weight / process.scale, events.event_id)
        numbers = np.full(len(events.weight), events.process)
        block = _Sample(
            events.features, events.weight, events.event_id.astype(np.int64), events.fold, numbers
        )
        chance = random_uniform(derive_key("report"), events.event_id)
        pieces.append(block.where(chance < _SAMPLE / process.cut_flow[-1][1]))
    sample = _Sample(*map(np.concatenate, zip(*pieces, strict=True)))
    return sample, summarise(analysis.settings, censuses, statistics)


def _labelled(analysis: Analysis, sample: _Sample) -> tuple[Array, Array]:
    """Each event's class, and its weight in the training mix."""
    classes = np.array([analysis.class_index(process) for process in analysis.processes])
    return classes[sample.process], metrics.mix_weights(
        sample.weight, sample.process, analysis.shares
    )


def _training_scores(analysis: Analysis, sample: _Sample, models: FoldModels) -> plots.Scored:
    """Score training events with a model that did train on them: that of the next fold."""
    rule = analysis.fold_rule
    trainer, trained = (sample.fold + 1) % rule.folds, np.zeros(len(sample.fold), bool)
    for fold in range(rule.folds):
        trained |= (trainer == fold) & rule.members(sample.event_id, fold, "train")
    sample = sample.where(trained)
    return plots.Scored(
        *_labelled(analysis, sample), models.scores(sample.features, trainer[trained])
    )


def _importances(analysis: Analysis, sample: _Sample, models: FoldModels) -> dict[str, list[float]]:
    truth, weights = _labelled(analysis, sample)

    def mean_auc(features: Array) -> float:
        values = metrics.class_aucs(truth, models.scores(features, sample.fold), weights)
        return float(np.mean([value for value in values if value is not None] or [0]))

    # The slots of a collection move together with their masks, or padding would pass for data.
    groups: dict[str, list[int]] = {}
    inputs = analysis.layout.inputs
    for column, mask in enumerate(analysis.layout.mask_of):
        groups.setdefault(inputs[mask].origin, []).append(column)
    intact, count = mean_auc(sample.features), len(truth)
    drops: dict[str, list[float]] = {name: [] for name in groups}
    for rows in shuffled_rows(np.arange(_SHUFFLES * count), count, 0).reshape(_SHUFFLES, count):
        for name, columns in groups.items():
            features = sample.features.copy()
            features[:, columns] = sample.features[:, columns][rows]
            drops[name].append(intact - mean_auc(features))
    return drops


def _input_plots(
    analysis: Analysis, sample: _Sample, columns: Sequence[int], classes: Sequence[plots.Look]
) -> Iterator[tuple[str, Figure]]:
    truth, weights = _labelled(analysis, sample)
    present = analysis.layout.present(sample.features)
    for column in columns:
        name, rows = analysis.layout.inputs[column].name, present[:, column]
        values = sample.features[rows, column]
        yield (
            f"input_{column}_{name}",
            plots.input_distribution(name, values, truth[rows], weights[rows], classes),
        )


def _auc_table(analysis: Analysis, results: Json) -> Summary:
    rows = []
    for class_ in analysis.classes:
        by_fold = [
            fold[class_.name] for fold in results["auc_by_fold"] if fold[class_.name] is not None
        ]
        rows.append(
            {
                "class": class_.name,
                "label": class_.label,
                "AUC": results["auc"][class_.name],
                "lowest fold": min(by_fold, default=None),
                "highest fold": max(by_fold, default=None),
                "AUC with physics weights": results["physics"]["auc"][class_.name],
            }
        )
    return Summary(f"Each class against the rest, on {results['events']:,} events", rows)


def _with_labels(analysis: Analysis, table: Summary) -> Summary:
    pairs = zip(analysis.processes, table.rows, strict=True)
    rows = [
        {"process": process.name, "label": process.settings.label or process.name, **row}
        for process, row in pairs
    ]
    return Summary(table.title, rows)
