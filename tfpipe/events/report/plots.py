"""The plots of the report that compare shapes."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.binning import Weighted, plot_edges
from tfpipe.events.settings.processes import EventClass
from tfpipe.reporting.plots import PALETTE, drawable, literal

_MOST_FEATURES_RANKED = 25


class Look(NamedTuple):
    """A class's label, ready for Matplotlib, and its colour."""

    label: str
    color: str


def looks(classes: Sequence[EventClass]) -> list[Look]:
    """The look of each class. One without a colour gets one that no other has asked for."""
    taken = {class_.color for class_ in classes}
    free = [color for color in PALETTE if color not in taken]
    spare = itertools.cycle(free or PALETTE)
    return [Look(drawable(class_.label), class_.color or next(spare)) for class_ in classes]


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    # Matplotlib leaves out a label that starts with an underscore, so they are set afterwards.
    drawn = axes.legend(handles, ["-"] * len(labels), **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def shape(values: Array, weights: Array, edges: Array) -> tuple[Array, Array]:
    """The fraction of the weight in each bin, with overflows in the outer ones, and its error."""
    values = np.clip(values, edges[0], edges[-1])
    total = abs(weights.sum()) or 1.0
    content, _ = np.histogram(values, edges, weights=weights)
    squares, _ = np.histogram(values, edges, weights=weights**2)
    return content / total, np.sqrt(np.maximum(squares, 0)) / total


def fixed_figure(height: float, bottom: float) -> Figure:
    """A figure with fixed margins.

    Finding them takes as long as drawing, and there are many of these figures.
    """
    figure = Figure(figsize=(6, height), layout="none")  # type: ignore[arg-type]
    figure.subplots_adjust(left=0.155, bottom=bottom, right=0.97, top=0.97, hspace=0.07)
    return figure


def small_figure() -> tuple[Figure, Axes]:
    figure = fixed_figure(4.2, bottom=0.15)
    return figure, figure.subplots()


def input_distribution(
    name: str, values: Array, weights: Array, truth: Array, classes: Sequence[Look]
) -> Figure:
    """Draw the shape of one input in each class."""
    figure, axes = small_figure()
    everything = Weighted(values.astype(np.float64), weights)
    by_class = [everything.where(truth == index) for index in range(len(classes))]
    edges = plot_edges([*by_class, everything], are_equal=True)
    handles = []
    for index, look in enumerate(classes):
        content, _ = shape(values[truth == index], weights[truth == index], edges)
        handles.append(axes.stairs(content, edges, color=look.color, linewidth=2))
    axes.set(xlabel=literal(name), ylabel="Fraction of class")
    axes.set_ylim(top=axes.get_ylim()[1] * 1.2)
    columns = 2 if len(classes) > 3 else 1
    legend(axes, handles, [look.label for look in classes], fontsize=11, ncols=columns)
    return figure


def correlation_matrix(matrix: Array, names: Sequence[str], title: str) -> Figure:
    figure = Figure(figsize=(7, 6))
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, label="Correlation", shrink=0.8)
    labels = [literal(name[:28]) for name in names]
    size = 11 if len(names) <= 15 else 8
    axes.set_xticks(
        range(len(names)), labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=size
    )
    axes.set_yticks(range(len(names)), labels, fontsize=size)
    axes.set_title(title)
    axes.spines[:].set_visible(False)
    return figure


def importance(drops: dict[str, list[float]], label: str) -> Figure:
    """Draw the mean and the spread of each leading input's loss of quality."""
    ranked = sorted(drops, key=lambda name: np.mean(drops[name]))[-_MOST_FEATURES_RANKED:]
    figure = Figure(figsize=(7, 1.4 + 0.32 * len(ranked)))
    axes = figure.subplots()
    means = [np.mean(drops[name]) for name in ranked]
    spreads = [np.std(drops[name]) for name in ranked]
    axes.barh(range(len(ranked)), means, xerr=spreads, color=PALETTE[0], error_kw={"linewidth": 1})
    axes.set_yticks(range(len(ranked)), map(literal, ranked))
    axes.set(xlabel=label, ylim=(-0.6, len(ranked) - 0.4))
    return figure
