"""The report on proteins: Fmax and the precision-recall curve of each test split."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import PALETTE, literal

_LABELS = {"model": "model", "frequencies": "naive (term frequencies)"}
_HOMOLOGUES = {
    "chance": "The proteins were split at random, which flatters the model: many test proteins "
    "have a homologue in training, and copying its terms scores well. Set data.clusters to keep "
    "each family on one side, and compare with a method that aligns sequences.",
    "files": "Homologues of the test proteins in training were not looked for, and would flatter "
    "the model. Set data.clusters to count them.",
}
_SCORES = {
    "protein_f_max": "Fmax",
    "threshold": "threshold",
    "s_min": "Smin",
    "weighted_f_max": "weighted Fmax",
    "weighted_s_min": "weighted Smin",
}


def describe(page: Page, metrics: Json, folder: Path) -> None:
    """Add a section for each test split, which compares the model with the naive baseline."""
    for name, split in metrics["held_out"].items():
        page.section(
            f"Split {name}",
            f"CAFA's protein-centric Fmax over {split['with_labels']:,} proteins with labels, "
            "which neither trained nor chose the epoch. The model's terms cover "
            f"{split['annotations_covered']:.0%} of their annotations; the rest count as missed.",
        )
        if not split["with_labels"]:
            continue
        # An evaluation by an earlier release has no aspects, and knew no clusters.
        by_aspect = split.get("aspects") or {"all terms": split}
        for aspect, figures in by_aspect.items():
            model = figures["model"]["protein_f_max"]
            naive = figures["frequencies"]["protein_f_max"]
            page.compare(f"Fmax on {name}, {aspect}", model, {"the naive baseline": naive})
        _warn_of_relatives(page, name, split, metrics.get("split_by", "chance"))
        page.table(Summary("Scores", _rows(by_aspect)))
        plots = [_named_curves(name, aspect, figures) for aspect, figures in by_aspect.items()]
        page.plots(plots, large=len(plots) == 1)


def _warn_of_relatives(page: Page, name: str, split: Json, split_by: str) -> None:
    clustered = split.get("in_training_clusters")
    if clustered is None:
        page.warning(_HOMOLOGUES[split_by])
    elif clustered:
        page.warning(f"{clustered:,} proteins of {name} share a cluster with a training one.")
    else:
        page.finding(f"No protein of {name} shares a cluster with a training one.")
    if identical := split["identical_to_training"]:
        message = f"{identical:,} sequences of {name} are identical to a training one."
        f_max = split["model"]["without_identical"]
        if f_max is not None:
            message += f" Without them, Fmax over all terms is {f_max:.3f}."
        page.warning(message)


def _rows(by_aspect: Json) -> list[Json]:
    """Make a row of the table for each aspect and method, with the scores that it has."""
    rows = []
    for aspect, figures in by_aspect.items():
        for method, label in _LABELS.items():
            row = {"terms": aspect, "proteins": figures["with_labels"], "method": label}
            scores = figures[method]
            row |= {title: scores[key] for key, title in _SCORES.items() if key in scores}
            rows.append(row)
    return rows


def _named_curves(name: str, aspect: str, figures: Json) -> tuple[str, Figure]:
    """Plot the precision-recall curves with a dot at Fmax. Return a file name and the plot."""
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    for color, (method, label) in zip(PALETTE, _LABELS.items(), strict=False):
        recall = np.array(figures[method]["recall"])
        precision = np.array(figures[method]["precision"])
        best = round(100 * figures[method]["threshold"]) - 1  # they are 0.01, 0.02, ...
        label = f"{label}, Fmax {figures[method]['protein_f_max']:.3f}"
        axes.plot(recall[recall > 0], precision[recall > 0], color=color, label=label)
        axes.plot(recall[best], precision[best], "o", color=color)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.set_title(literal(f"{name}, {aspect}"))
    axes.legend()
    suffix = f"_{aspect}" if "s_min" in figures["model"] else ""
    return f"precision_recall_{name}{suffix}", figure
