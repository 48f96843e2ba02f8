"""The sections of the report that judge the classifier."""

import math
from functools import partial

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary, with_error
from tfpipe.events.objectives.classification import checks, plots
from tfpipe.events.objectives.classification.figures import distinct_classes, measure
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.plots import looks
from tfpipe.events.report.sample import Sample
from tfpipe.events.report.trees import compared_folds, events_used, tree_sample
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.reporting.page import Page

_OVERTRAINED_BELOW = 0.01


def add_performance(
    page: Page, analysis: Analysis, events: HeldOut, sample: Sample, models: FoldModels
) -> None:
    """Add the section with the held-out AUCs, the baseline and the curves."""
    page.section(
        "Performance",
        "Every event is scored by the model that never saw it. Weights are signed, and each "
        "process is scaled to its share of the training mix unless stated otherwise. The errors "
        "are those of the limited number of events; another seed adds its own.",
    )
    results = events.stored_metrics()
    if "auc_error" not in results:  # which the oldest evaluations lack
        results = measure(analysis, events)
    classes = looks(analysis.classes)
    table = _auc_table(analysis, results)
    aucs = ", ".join(f"{row['class']} {row['AUC']}" for row in table.rows[:8])
    page.finding(f"Held-out AUC on {results['events']:,} events: {aucs}.")
    failures = inverted_folds(results)
    if failures:
        page.warning(failures[0])
    page.table(table)
    if len(results["by_process"]) > len(classes):
        _state_ranges(page, results["by_process"])
        page.table(_process_table(results["by_process"]))
    _add_baseline(page, analysis, sample, models)
    held_out = plots.Scored(events.truth, events.mix, events.scores).where(events.trained)
    figures = {"roc": plots.roc_curves, "rejection": plots.rejection, "confusion": plots.confusion}
    page.draw({name: partial(draw, held_out, classes) for name, draw in figures.items()})


def inverted_folds(results: Json) -> list[str]:
    """A line for each AUC that lies three of its fold's errors below chance."""
    by_fold = results["auc_by_fold"]
    lines = []
    for fold, aucs in enumerate(by_fold):
        for name, auc in aucs.items():
            if auc is None:
                continue
            margin = 3 * results["auc_error"][name] * len(by_fold) ** 0.5
            if 0.5 - auc > margin:
                lines.append(
                    f"In fold {fold}, the AUC of {name} is {auc:.3f}, which is worse than chance. "
                    "Its training has failed. Train for longer, or with another training.seed."
                )
    return lines


def _auc_table(analysis: Analysis, results: Json) -> Summary:
    """The AUC of each class: in the training mix, by fold, and in physics weights."""
    rows = []
    for name, label, *_ in distinct_classes(analysis.classes):
        by_fold = [fold[name] for fold in results["auc_by_fold"] if fold[name] is not None]
        mix, physics = (
            with_error(figures["auc"][name], figures["auc_error"][name])
            for figures in (results, results["physics"])
        )
        rows.append(
            {
                "class": name,
                "label": label,
                "AUC": mix,
                "lowest fold": min(by_fold, default=None),
                "highest fold": max(by_fold, default=None),
                "AUC with physics weights": physics,
            }
        )
    return Summary("Each class against the rest", rows)


def _state_ranges(page: Page, by_process: Json) -> None:
    """Point out each class whose processes differ much in their AUC."""
    ranges: dict[str, list[float]] = {}
    for figures in by_process.values():
        if figures["auc"] is not None:
            ranges.setdefault(figures["class"], []).append(figures["auc"])
    for name, aucs in ranges.items():
        if max(aucs) - min(aucs) > 0.05:
            page.finding(
                f"Within {name}, the AUC runs from {min(aucs):.2f} to {max(aucs):.2f} by process."
            )


def _process_table(by_process: Json) -> Summary:
    rows = [
        {
            "process": name,
            **{key: figures[key] for key in ("class", "role", "events")},
            "AUC": with_error(figures["auc"], figures["auc_error"]),
        }
        for name, figures in by_process.items()
    ]
    return Summary("Each process against the other classes", rows)


def _add_baseline(page: Page, analysis: Analysis, sample: Sample, models: FoldModels) -> None:
    """Compare the model's AUCs with those of boosted trees, on the same events."""
    classes = len(analysis.classes)
    trees_per_fold = classes if classes > 2 else 1
    folds = compared_folds(analysis, sample, trees_per_fold)
    sample = tree_sample(analysis, sample, trees_per_fold * folds)
    compared = (sample.fold >= 0) & (sample.fold < folds)
    scores = checks.boosted_trees(analysis, sample, compared)
    if scores is None:
        page.warning("There are too few events of a class for a baseline of boosted trees.")
        return
    held_out = sample.where(compared)
    trees = plots.Scored(held_out.truth, held_out.mix(analysis), scores)
    network = trees._replace(scores=models.scores(held_out.features, held_out.fold))
    pairs = list(zip(checks.class_aucs(network), checks.class_aucs(trees), strict=True))
    pairs = list(distinct_classes(pairs))
    rows = [
        {
            "class": class_.name,
            "this model": with_error(*ours),
            "boosted trees": with_error(*theirs),
        }
        for class_, (ours, theirs) in zip(distinct_classes(analysis.classes), pairs, strict=True)
    ]
    used = events_used(analysis, sample)
    which = "the same folds" if folds == analysis.fold_rule.folds else f"{folds} of the same folds"
    title = f"Against scikit-learn's boosted trees, with {which} of {used} events"
    page.table(Summary(title, rows))
    leads = [
        ours[0] - theirs[0]
        for ours, theirs in pairs
        if ours[0] is not None and theirs[0] is not None
    ]
    lead = math.fsum(leads) / max(1, len(leads))
    side = "above" if lead >= 0 else "below"
    text = f"The mean AUC is {abs(lead):.4f} {side} that of boosted trees on {used} events."
    if analysis.settings.training.decorrelate:
        page.finding(f"{text} The trees are not kept flat.")
    elif lead >= -0.001:
        page.finding(text)
    else:
        page.warning(text)


def add_overtraining(
    page: Page, analysis: Analysis, events: HeldOut, sample: Sample, models: FoldModels
) -> None:
    """Add the section that compares the scores of training events with held-out ones."""
    page.section(
        "Overtraining",
        f"On a sample of {len(sample.fold):,} events, the test compares the AUC of events that a "
        "model trained on with that of other events that it never saw. Unlike a Kolmogorov-Smirnov "
        "test, it holds for signed weights. Overtraining costs performance, but biases no figure "
        "on this page: all others use held-out scores.",
    )
    training, trained = checks.training_scores(analysis, sample, models)
    unseen = sample.where(sample.fold >= 0)
    held_out = plots.Scored(
        unseen.truth, unseen.mix(analysis), models.scores(unseen.features, unseen.fold)
    )
    _add_verdicts(page, analysis, checks.overtraining(training, trained, held_out, sample))
    everything = plots.Scored(events.truth, events.mix, events.scores).where(events.trained)
    classes = looks(analysis.classes)
    draw = plots.score_distribution
    page.draw(
        {
            f"score_{index}_{class_.name}": partial(draw, index, everything, training, classes)
            for index, class_ in enumerate(analysis.classes)
        }
    )


def _verdict(test: checks.Overtraining, threshold: float) -> str:
    if test.p_value is None:
        return "too few events"
    return "overtrained" if test.p_value < threshold else "none seen"


def _add_verdicts(page: Page, analysis: Analysis, tests: list[checks.Overtraining]) -> None:
    """Add the table of the tests, one for each class, and say whether any has failed."""
    # Any of several classes may fluctuate.
    threshold = _OVERTRAINED_BELOW / (len(analysis.classes) - 1)
    rows = [
        {
            "class": class_.name,
            "AUC in training": with_error(*test.training),
            "AUC held out": with_error(*test.held_out),
            "p-value": test.p_value,
            "verdict": _verdict(test, threshold),
        }
        for class_, test in zip(
            distinct_classes(analysis.classes), distinct_classes(tests), strict=True
        )
    ]
    page.table(Summary("Training against held-out events", rows))
    failed = [row for row in rows if row["verdict"] == "overtrained"]
    if failed:
        page.warning(
            f"Overtrained: {failed[0]['class']} has the AUC {failed[0]['AUC in training']} on "
            f"training events, and {failed[0]['AUC held out']} on others. "
            "The held-out figures stay valid."
        )
    else:
        page.finding("No significant overtraining is seen.")
