"""The plots of the report that compare shapes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.binning import Weighted, plot_edges
from tfpipe.events.settings.processes import EventClass
from tfpipe.reporting import metrics
from tfpipe.reporting.plots import PALETTE, drawable, literal

_MOST_FEATURES_RANKED = 25
_MOST_CURVE_POINTS = 2000


class Look(NamedTuple):
    """A class's label, ready for Matplotlib, and its colour."""

    label: str
    color: str


class Scored(NamedTuple):
    truth: Array
    weights: Array
    scores: Array

    def where(self, rows: Array) -> "Scored":
        return Scored(*(column[rows] for column in self))


def looks(classes: Sequence[EventClass]) -> list[Look]:
    free = [
        color for color in PALETTE if color not in {class_.color for class_ in classes}
    ] or PALETTE
    spare = itertools.cycle(free)
    return [Look(drawable(class_.label), class_.color or next(spare)) for class_ in classes]


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    # Matplotlib leaves out a label that starts with an underscore, so they are set afterwards.
    drawn = axes.legend(handles, ["-"] * len(labels), **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def _shape(values: Array, weights: Array, edges: Array) -> tuple[Array, Array]:
    """The fraction of the weight in each bin, with overflows in the outer ones, and its error."""
    values, total = np.clip(values, edges[0], edges[-1]), abs(weights.sum()) or 1.0
    content, squares = (np.histogram(values, edges, weights=w)[0] for w in (weights, weights**2))
    return content / total, np.sqrt(np.maximum(squares, 0)) / total


def fixed_figure(height: float, bottom: float) -> Figure:
    """With fixed margins: finding them takes as long as drawing, and there are many of these."""
    figure = Figure(figsize=(6, height), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(left=0.155, bottom=bottom, right=0.97, top=0.97, hspace=0.07)
    return figure


def _small_figure() -> tuple[Figure, Axes]:
    figure = fixed_figure(4.2, bottom=0.15)
    return figure, figure.subplots()


def input_distribution(
    name: str, values: Array, weights: Array, truth: Array, classes: Sequence[Look]
) -> Figure:
    figure, axes = _small_figure()
    everything = Weighted(values.astype(np.float64), weights)
    by_class = [everything.where(truth == index) for index in range(len(classes))]
    edges = plot_edges([*by_class, everything], are_equal=True)
    handles = []
    for index, look in enumerate(classes):
        content, _ = _shape(values[truth == index], weights[truth == index], edges)
        handles.append(axes.stairs(content, edges, color=look.color, linewidth=2))
    axes.set(xlabel=literal(name), ylabel="Fraction of class")
    axes.set_ylim(top=axes.get_ylim()[1] * 1.2)
    legend(
        axes, handles, [look.label for look in classes], fontsize=11, ncols=1 + (len(classes) > 3)
    )
    return figure


def sculpting(name: str, values: Array, scores: Array, weights: Array) -> Figure:
    figure, axes = _small_figure()
    order = np.argsort(-scores, kind="stable")
    kept = np.maximum.accumulate(np.cumsum(weights[order])) / (weights.sum() or 1.0)
    edges = plot_edges([Weighted(values, weights)], are_equal=True)
    for fraction, color in zip((1, 0.5, 0.1), ("0.35", PALETTE[0], PALETTE[2]), strict=True):
        rows = order if fraction == 1 else order[: np.searchsorted(kept, fraction) + 1]
        content, error = _shape(values[rows], weights[rows], edges)
        label = "all" if fraction == 1 else f"best {fraction:.0%}"
        axes.stairs(content, edges, color=color, linewidth=2, label=label)
        axes.stairs(
            content + error, edges, baseline=content - error, fill=True, color=color, alpha=0.2
        )
    axes.set(xlabel=literal(name), ylabel="Fraction of events")
    axes.set_ylim(0, axes.get_ylim()[1] * 1.2)
    axes.legend(fontsize=11, ncols=3, loc="upper center")
    return figure


def correlation_matrix(matrix: Array, names: Sequence[str], title: str) -> Figure:
    figure = Figure(figsize=(7, 6))
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, label="Correlation", shrink=0.8)
    labels, size = [literal(name[:28]) for name in names], 11 if len(names) <= 15 else 8
    axes.set_xticks(
        range(len(names)), labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=size
    )
    axes.set_yticks(range(len(names)), labels, fontsize=size)
    axes.set_title(title)
    axes.spines[:].set_visible(False)
    return figure


def _curves(events: Scored, classes: Sequence[Look]) -> Iterator[tuple[Look, Array, Array]]:
    """The false and true positive rates, at points that crowd where the false ones are rare."""
    for index, look in enumerate(classes):
        curve = metrics.roc_curve(events.truth == index, events.scores[:, index], events.weights)
        if curve is not None:
            points = np.unique(
                np.linspace(0, 1, _MOST_CURVE_POINTS) ** 2 * (len(curve[0]) - 1) // 1
            )
            yield look, curve[0][points.astype(int)], curve[1][points.astype(int)]


def rejection(events: Scored, classes: Sequence[Look]) -> Figure:
    figure = Figure(figsize=(6.4, 5.4))
    axes = figure.subplots()
    handles, labels = [], []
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
    handles, labels = [], []
    for look, false, true in _curves(events, classes):
        handles += axes.plot(false, true, color=look.color)
        labels.append(look.label)
    axes.plot([0, 1], [0, 1], ":", color="0.6", linewidth=1)
    axes.set(xlabel="Efficiency for the other classes", ylabel="Efficiency for the class")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    legend(axes, handles, labels, loc="lower right")
    return figure


def confusion(events: Scored, classes: Sequence[Look]) -> Figure:
    matrix = metrics.confusion_matrix(events.truth, events.scores, events.weights)
    totals = matrix.sum(axis=1, keepdims=True)
    matrix = np.divide(matrix, totals, out=np.full_like(matrix, np.nan), where=totals > 0)
    side = max(5.4, 0.75 * len(classes))
    figure = Figure(figsize=(side + 1.2, side))
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1),
        label="Fraction of true class",
        shrink=0.85,
    )
    for (row, column), value in np.ndenumerate(matrix):
        text, color = (
            "-" if np.isnan(value) else f"{value:.2f}",
            "white" if value > 0.6 else "black",
        )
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
    figure, axes = _small_figure()
    edges, look = np.linspace(0, 1, 21), classes[index]
    handles: list[Any] = []
    for is_class, color in ((True, look.color), (False, "0.35")):
        shapes = []
        for events in (held_out, training):
            rows = (events.truth == index) == is_class
            shapes.append(_shape(events.scores[rows, index], events.weights[rows], edges))
        handles.append(axes.stairs(shapes[0][0], edges, color=color, fill=True, alpha=0.35))
        centres = (edges[1:] + edges[:-1]) / 2
        handles.append(
            axes.errorbar(centres, *shapes[1], fmt="o", color=color, markersize=4, linewidth=1)
        )
    axes.set(xlabel=f"Score for {look.label}", ylabel="Fraction of events", xlim=(0, 1))
    axes.set(yscale="log", ylim=(3e-4, 30), yticks=[1e-3, 1e-2, 0.1, 1])
    labels = [
        f"{who}, {split}" for who in (look.label, "others") for split in ("held out", "training")
    ]
    legend(axes, handles, labels, fontsize=10, loc="upper center", ncols=2)
    return figure


def importance(drops: dict[str, list[float]]) -> Figure:
    ranked = sorted(drops, key=lambda name: np.mean(drops[name]))[-_MOST_FEATURES_RANKED:]
    figure = Figure(figsize=(7, 1.4 + 0.32 * len(ranked)))
    axes = figure.subplots()
    means, spreads = (
        [figure_of(drops[name]) for name in ranked] for figure_of in (np.mean, np.std)
    )
    axes.barh(range(len(ranked)), means, xerr=spreads, color=PALETTE[0], error_kw={"linewidth": 1})
    axes.set_yticks(range(len(ranked)), map(literal, ranked))
    axes.set(xlabel="Loss of mean AUC when shuffled", ylim=(-0.6, len(ranked) - 0.4))
    return figure
