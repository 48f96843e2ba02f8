"""The plots that judge a classifier."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.binning import Weighted, plot_edges
from tfpipe.events.objectives.classification.sculpting import equal_cells
from tfpipe.events.report.plots import Look, legend, shape, small_figure
from tfpipe.reporting import metrics
from tfpipe.reporting.plots import PALETTE, literal

_MOST_CURVE_POINTS = 2000


class Scored(NamedTuple):
    """Events with the index of their true class, their weight, and a score for each class."""

    truth: Array
    weights: Array
    scores: Array

    def where(self, rows: Array) -> "Scored":
        return Scored(*(column[rows] for column in self))


def sculpting(name: str, values: Array, scores: Array, weights: Array) -> Figure:
    """Draw the shape of a variable for all events, and for those with the best scores."""
    figure, axes = small_figure()
    order = np.argsort(-scores, kind="stable")
    kept = np.maximum.accumulate(np.cumsum(weights[order])) / (weights.sum() or 1.0)
    edges = plot_edges([Weighted(values, weights)], are_equal=True)
    for fraction, color in zip((1, 0.5, 0.1), ("0.35", PALETTE[0], PALETTE[2]), strict=True):
        if fraction == 1:
            rows = order
            label = "all"
        else:
            rows = order[: np.searchsorted(kept, fraction) + 1]
            label = f"best {fraction:.0%}"
        content, error = shape(values[rows], weights[rows], edges)
        axes.stairs(content, edges, color=color, linewidth=2, label=label)
        axes.stairs(
            content + error, edges, baseline=content - error, fill=True, color=color, alpha=0.2
        )
    axes.set(xlabel=literal(name), ylabel="Fraction of events")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.2)
    axes.legend(fontsize=11, ncols=3, loc="upper center")
    return figure


def _curves(events: Scored, classes: Sequence[Look]) -> Iterator[tuple[Look, Array, Array]]:
    """The false and true positive rates, at points that crowd where the false ones are rare."""
    for index, look in enumerate(classes):
        curve = metrics.roc_curve(events.truth == index, events.scores[:, index], events.weights)
        if curve is not None:
            false_rates = curve[0]
            true_rates = curve[1]
            fractions = np.linspace(0, 1, _MOST_CURVE_POINTS) ** 2
            points = np.unique(fractions * (len(false_rates) - 1) // 1).astype(int)
            yield look, false_rates[points], true_rates[points]


def rejection(events: Scored, classes: Sequence[Look]) -> Figure:
    """Draw each class's rejection of the others against its own efficiency."""
    figure = Figure(figsize=(6.4, 5.4))
    axes = figure.subplots()
    handles = []
    labels = []
    for look, false, true in _curves(events, classes):
        # Beyond about ten of the other events, the rejection is noise.
        known = false > 10 / len(events.truth)
        handles += axes.plot(true[known], 1 / false[known], color=look.color)
        labels.append(look.label)
    axes.set(
        xlabel="Efficiency for the class",
        ylabel="Rejection of the others",
        yscale="log",
        xlim=(0, 1),
    )
    axes.grid(color="0.9")
    legend(axes, handles, labels, loc="best")
    return figure


def roc_curves(events: Scored, classes: Sequence[Look]) -> Figure:
    figure = Figure(figsize=(6.4, 5.4))
    axes = figure.subplots()
    handles = []
    labels = []
    for look, false, true in _curves(events, classes):
        handles += axes.plot(false, true, color=look.color)
        labels.append(look.label)
    axes.plot([0, 1], [0, 1], ":", color="0.6", linewidth=1)
    axes.set(xlabel="Efficiency for the other classes", ylabel="Efficiency for the class")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    legend(axes, handles, labels, loc="lower right")
    return figure


def confusion(events: Scored, classes: Sequence[Look]) -> Figure:
    """Draw the confusion matrix, in fractions of each true class."""
    matrix = metrics.confusion_matrix(events.truth, events.scores, events.weights)
    totals = matrix.sum(axis=1, keepdims=True)
    matrix = np.divide(matrix, totals, out=np.full_like(matrix, np.nan), where=totals > 0)
    side = max(5.4, 0.75 * len(classes))
    figure = Figure(figsize=(side + 1.2, side))
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="Fraction of true class", shrink=0.85)
    for (row, column), value in np.ndenumerate(matrix):
        text = "-" if np.isnan(value) else f"{value:.2f}"
        color = "white" if value > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", color=color)
    labels = [look.label for look in classes]
    axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.spines[:].set_visible(False)
    return figure


def score_distribution(
    index: int, held_out: Scored, training: Scored, classes: Sequence[Look]
) -> Figure:
    """Draw one class's score, for it and for the others, on held-out and on training events."""
    figure, axes = small_figure()
    edges = np.linspace(0, 1, 21)
    look = classes[index]
    handles: list[Any] = []
    centres = (edges[1:] + edges[:-1]) / 2

    def shape_of(events: Scored, is_class: bool) -> tuple[Array, Array]:
        rows = (events.truth == index) == is_class
        return shape(events.scores[rows, index], events.weights[rows], edges)

    for is_class, color in ((True, look.color), (False, "0.35")):
        unseen, _ = shape_of(held_out, is_class)
        seen, error = shape_of(training, is_class)
        handles.append(axes.stairs(unseen, edges, color=color, fill=True, alpha=0.35))
        handles.append(
            axes.errorbar(centres, seen, error, fmt="o", color=color, markersize=4, linewidth=1)
        )
    axes.set(xlabel=f"Score for {look.label}", ylabel="Fraction of events", xlim=(0, 1))
    axes.set(yscale="log", ylim=(3e-4, 30), yticks=[1e-3, 1e-2, 0.1, 1])
    labels = [
        f"{who}, {split}" for who in (look.label, "others") for split in ("held out", "training")
    ]
    legend(axes, handles, labels, fontsize=10, loc="upper center", ncols=2)
    return figure


def efficiency(name: str, values: Array, weights: Array, cuts: Mapping[str, Array]) -> Figure:
    """The share that passes each cut, in bins of a variable that hold equally many events."""
    figure, axes = small_figure()
    cells = equal_cells([values])
    centres = np.array([np.median(values[cells == cell]) for cell in range(cells.max() + 1)])
    filled = [cell for cell in range(len(centres)) if weights[cells == cell].sum() > 0]
    for (label, passed), color in zip(cuts.items(), PALETTE, strict=False):
        points = [metrics.weighted_mean(passed[cells == c], weights[cells == c]) for c in filled]
        shares, errors = np.transpose(points)
        axes.errorbar(centres[filled], shares, errors, fmt="o", color=color, label=label)
        axes.axhline(metrics.weighted_mean(passed, weights)[0], color=color, linestyle=":")
    axes.set(xlabel=literal(name), ylabel="Share that passes")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
    axes.legend(fontsize=11, ncols=2, loc="upper center")
    return figure
