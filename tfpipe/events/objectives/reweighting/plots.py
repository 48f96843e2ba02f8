"""The plots that judge a reweighting."""

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.binning import Weighted, plot_edges
from tfpipe.events.objectives.reweighting.closure import Compared
from tfpipe.events.report.plots import fixed_figure, shape, small_figure
from tfpipe.reporting.plots import PALETTE, literal


def before_and_after(name: str, compared: Compared) -> Figure:
    """The shapes of both sides, and the ratio of `to` to `from`."""
    figure = fixed_figure(5.2, bottom=0.12)
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(2.3, 1))
    source = compared.where(~compared.is_to)
    goal = compared.where(compared.is_to)
    samples = [Weighted(side.values, side.before) for side in (source, goal)]
    edges = plot_edges(samples, are_equal=True)
    centres = (edges[1:] + edges[:-1]) / 2
    wanted, wanted_error = shape(goal.values, goal.before, edges)
    upper.errorbar(centres, wanted, wanted_error, fmt="ko", markersize=4, linewidth=1, label="to")
    for label, weights, color in (
        ("before", source.before, PALETTE[1]),
        ("after", source.after, PALETTE[0]),
    ):
        content, error = shape(source.values, weights, edges)
        upper.stairs(content, edges, color=color, linewidth=2, label=f"from, {label}")
        filled = content > 0
        ratio = wanted[filled] / content[filled]
        ratio_error = np.hypot(wanted_error[filled], ratio * error[filled]) / content[filled]
        lower.errorbar(
            centres[filled], ratio, ratio_error, fmt="o", color=color, markersize=4, linewidth=1
        )
    upper.set_ylabel("Fraction of events")
    upper.set_ylim(top=upper.get_ylim()[1] * 1.2)
    upper.legend(fontsize=11, ncols=3, loc="upper center", columnspacing=1)
    lower.axhline(1, color="0.6", linestyle=":", linewidth=1)
    lower.set(xlabel=literal(name), ylabel="to / from", ylim=(0.25, 1.75), xlim=edges[[0, -1]])
    return figure


def learnt_weights(learnt: Array, weights: Array) -> Figure:
    figure, axes = small_figure()
    is_log = learnt.max() > 20 * learnt.min()
    spaced = np.geomspace if is_log else np.linspace
    edges = spaced(learnt.min() / 1.05, learnt.max() * 1.05, 41)
    content, _ = shape(learnt, weights, edges)
    axes.stairs(content, edges, color=PALETTE[0], linewidth=2)
    scale = "log" if is_log else "linear"
    axes.set(xlabel="Learnt weight", ylabel="Fraction of from, before", xscale=scale, yscale="log")
    return figure
