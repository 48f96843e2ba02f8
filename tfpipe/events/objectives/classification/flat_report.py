"""The report's section on `training.decorrelate`: how flat the scores are, and at what cost."""

import logging
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.models.head import run_network
from tfpipe.events.models.job import EventJob
from tfpipe.events.models.survey import Survey
from tfpipe.events.objectives.classification import plots, sculpting
from tfpipe.events.objectives.classification.figures import distinct_classes
from tfpipe.events.objectives.classification.head import ClassHead
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.subject import Subject
from tfpipe.reporting import metrics
from tfpipe.reporting.page import Page
from tfpipe.training.fold import Place, train_fold

logger = logging.getLogger(__name__)

_MOST_PLOTTED_SCORES = 3
# A spread gets a warning once it is above this, and twice that of chance.
_NOTABLE_SPREAD = 0.15
_NOTABLE_PEAK = 0.3


def add_decorrelation(page: Page, subject: Subject) -> None:
    """Add the section on how flat the scores are, with its tables and plots."""
    page.section(
        "Decorrelation",
        "The held-out events of the flat class, in physics weights, are divided into 16 cells with "
        "equally many. The spread is the standard deviation of a cut's efficiency over the cells, "
        "relative to its mean; a flat score leaves what chance gives. JSD is the Jensen-Shannon "
        "divergence between the events that pass and those that fail. The last column is the "
        "efficiency under the central 68% of the score's own class, over the mean; 1 is flat.",
    )
    flat = sculpting.held_out_flat_events(subject.analysis, subject.events)
    entries = sculpting.measure(flat)
    if not entries:
        page.warning("The held-out weights of the flat class do not sum to a positive number.")
        return
    _state_sculpting(page, entries)
    page.table(sculpting.table(entries), folded=len(entries) > 12)
    _add_cost(page, subject)
    for score, values in list(flat.scores.items())[:_MOST_PLOTTED_SCORES]:
        cuts = {f"best {kept:.0%}": passed for kept, passed in sculpting.cuts(values, flat.weights)}
        page.plots(
            (f"flatness_{score}_{name}", plots.efficiency(name, column, flat.weights, cuts))
            for name, column in flat.variables.items()
        )


def _state_sculpting(page: Page, entries: list[Json]) -> None:
    """State the largest sculpting, and warn of it and of the highest peak if they are notable."""
    worst = sculpting.largest(entries)
    text = (
        f"The largest sculpting is in {worst['variable']}: the efficiency of a cut that keeps "
        f"{worst['kept']:.0%} spreads by {worst['spread']:.1%}, where chance gives "
        f"{worst['spread_by_chance']:.1%}."
    )
    if worst["spread"] > max(_NOTABLE_SPREAD, 2 * worst["spread_by_chance"]):
        page.warning(f"{text} Raise training.decorrelate.strength.")
    else:
        page.finding(text)
    peaked = [each for each in entries if _is_peaked(each)]
    if peaked:
        highest = max(peaked, key=lambda each: each["under_peak"])
        page.warning(
            f"Where {highest['score']} peaks in {highest['variable']}, a cut that keeps "
            f"{highest['kept']:.0%} keeps {highest['under_peak']:.2f} times as much. Raise "
            "training.decorrelate.strength."
        )


def _is_peaked(entry: Json) -> bool:
    """Whether a cut keeps notably more under the peak of the score's class than elsewhere."""
    if entry["under_peak"] is None:
        return False
    return bool(entry["under_peak"] - 1 > max(_NOTABLE_PEAK, 3 * entry["under_peak_error"]))


def _add_cost(page: Page, subject: Subject) -> None:
    """Compare the model of fold 0 with one that is trained without decorrelation."""
    analysis = subject.analysis
    sample = subject.sample.where(subject.sample.fold == 0)
    if len(np.unique(sample.truth)) < len(analysis.classes):
        page.warning("Fold 0 holds out too few events to say what decorrelation costs.")
        return
    logger.info("Training fold 0 once without decorrelation, to see what that costs")
    scores = {
        "this model": subject.events.scores[sample.place],
        "without decorrelation": run_network(_unconstrained_twin(analysis), sample.features),
    }
    rows = [{"model": name, **_row(analysis, sample, each)} for name, each in scores.items()]
    page.table(Summary(f"The cost, on {len(sample.fold):,} held-out events of fold 0", rows))
    ours, theirs = (
        metrics.class_aucs(sample.truth, each, sample.mix(analysis)) for each in scores.values()
    )
    costs = [
        free - flat
        for flat, free in zip(ours, theirs, strict=True)
        if flat is not None and free is not None
    ]
    if costs:
        page.finding(
            f"Decorrelation costs {np.mean(costs):.4f} of mean AUC, against the same network "
            "trained without it in fold 0."
        )


def _row(analysis: Analysis, sample: Sample, scores: Array) -> Json:
    """The AUCs and the largest sculpting of one model's scores, as a row of a table."""
    weights = sample.mix(analysis)
    row: Json = {}
    for index, class_ in enumerate(distinct_classes(analysis.classes)):
        auc, error = metrics.auc_with_error(sample.truth == index, scores[:, index], weights)
        row[f"AUC {class_.name}"] = with_error(auc, error)
    flat = sculpting.flat_events(analysis, sample.truth, sample.truths, scores, sample.physics)
    if entries := sculpting.measure(flat):
        worst = sculpting.largest(entries)
        row["largest spread"] = f"{worst['spread']:.1%}"
        row["by chance"] = f"{worst['spread_by_chance']:.1%}"
    return row


def _unconstrained_twin(analysis: Analysis) -> keras.Model:
    """Train fold 0 from the start, with all settings but the penalty and the user's callbacks."""
    training = resolved_training(analysis.settings, analysis.training_events)
    training = training.model_copy(update={"callbacks": [], "tensorboard": False})
    survey = Survey(analysis)
    job = EventJob(survey, training, 0, ClassHead(survey, 0))
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    strategy = tf.distribute.MirroredStrategy([devices[0].name])
    with tempfile.TemporaryDirectory() as folder:
        place = Place(0, Path(folder), "twin", Path(folder))
        trained = train_fold(job, training, strategy, place, keras.callbacks.Callback(), None)
    model = job.build_model()
    model.set_weights(trained.weights)
    return job.final_model(model)
