"""The report on proteins: Fmax and the precision-recall curve of each test split."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import PALETTE, literal

_LABELS = {"model": "model", "frequencies": "naive (term frequencies)"}


def describe(page: Page, metrics: Json, folder: Path) -> None:
    for name, split in metrics["held_out"].items():
        page.section(
            f"Split {name}",
            f"CAFA's protein-centric Fmax over {split['with_labels']:,} proteins with labels, "
            "which neither trained nor chose the epoch. The model's terms cover "
            f"{split['annotations_covered']:.0%} of their annotations; the rest count as missed.",
        )
        if not split["with_labels"]:
            continue
        model, naive = (split[method]["protein_f_max"] for method in _LABELS)
        page.compare(f"Fmax on {name}", model, {"the naive baseline": naive})
        if identical := split["identical_to_training"]:
            rest = split["model"]["without_identical"]
            page.warning(
                f"{identical:,} sequences of {name} are identical to a training one."
                + ("" if rest is None else f" Without them, Fmax is {rest:.3f}.")
            )
        rows = [
            {"method": label, "Fmax": split[m]["protein_f_max"], "threshold": split[m]["threshold"]}
            for m, label in _LABELS.items()
        ]
        page.table(Summary("Scores", rows))
        page.plots([(f"precision_recall_{name}", _curves(name, split))], large=True)


def _curves(name: str, split: Json) -> Figure:
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    for color, (method, label) in zip(PALETTE, _LABELS.items(), strict=False):
        recall, precision = (np.array(split[method][key]) for key in ("recall", "precision"))
        best = round(100 * split[method]["threshold"]) - 1
        label = f"{label}, Fmax {split[method]['protein_f_max']:.3f}"
        axes.plot(recall[recall > 0], precision[recall > 0], color=color, label=label)
        axes.plot(recall[best], precision[best], "o", color=color)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02), title=literal(name))
    axes.legend()
    return figure
