"""The plots that judge a regression."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.events.objectives.regression.figures import Predicted, bias_and_resolution
from tfpipe.events.objectives.regression.objective import COVERAGE
from tfpipe.events.report.plots import fixed_figure
from tfpipe.reporting import metrics
from tfpipe.reporting.plots import PALETTE, literal, log_x_axis

_MOST_BINS = 12
_LEAST_PER_BIN = 60
# The standard error of a median, in standard deviations, times the root of the number of events.
# That of half a central 68% is about 1.
_OF_A_MEDIAN = 1.25


def spans_decades(values: Array) -> bool:
    """Whether the values are positive, and better shown by their logarithms."""
    low, high = np.quantile(values, [0.01, 0.99])
    return bool(values.min() > 0 and high > 20 * low)


def against_truth(name: str, events: Predicted) -> Figure:
    """Draw the predicted against the true values, as a histogram in two dimensions."""
    figure = Figure(figsize=(6.4, 5.4))
    axes = figure.subplots()
    is_log = spans_decades(events.truth)
    low, high = np.quantile(events.truth, [0.0005, 0.9995])
    if low == high:
        low = events.truth.min()
        high = events.truth.max() + 1
    count = int(np.clip(len(events.truth) ** 0.5, 15, 80))
    spaced = np.geomspace if is_log else np.linspace
    edges = spaced(low, high, count + 1)
    truth, median = np.clip([events.truth, events.median], low, high)
    shares = events.weights / events.weights.sum()
    content = np.histogram2d(truth, median, edges, weights=shares)[0]
    mesh = axes.pcolormesh(
        edges, edges, np.ma.masked_less_equal(content.T, 0), norm=LogNorm(), rasterized=True
    )
    figure.colorbar(mesh, label="Fraction of events")
    axes.plot([low, high], [low, high], ":", color=PALETTE[2], linewidth=1.5)
    scale = "log" if is_log else "linear"
    axes.set(xlabel=f"True {literal(name)}", ylabel=f"Predicted {literal(name)}")
    axes.set(xscale=scale, yscale=scale)
    return figure


def profiles(target: str, label: str, models: Mapping[str, tuple[Array, Predicted]]) -> Figure:
    """Bias, resolution and coverage against a variable, of which each model has its own values."""
    figure = fixed_figure(6.6, bottom=0.09)
    panels = figure.subplots(3, sharex=True)
    bias, resolution, coverage = panels
    values, events = next(iter(models.values()))
    is_relative = spans_decades(events.truth)
    is_log = spans_decades(values)
    for (name, (values, events)), color, marker in zip(models.items(), PALETTE, "os", strict=False):
        points = _points(values, events, is_relative)
        centres = points[0]
        by_panel = points[1:].reshape(3, 2, -1)
        for panel, (value, error) in zip(panels, by_panel, strict=True):
            panel.errorbar(
                centres,
                value,
                error,
                fmt=f"{marker}-",
                color=color,
                label=name,
                linewidth=1,
                markersize=4,
            )
    figure.subplots_adjust(left=0.18, top=0.95, hspace=0.14)
    bias.set_title(literal(target), fontsize=12)
    bias.axhline(0, color="0.6", linestyle=":", linewidth=1)
    coverage.axhline(COVERAGE, color="0.6", linestyle=":", linewidth=1)
    bias.set_ylabel("Relative bias" if is_relative else "Bias")
    resolution.set_ylabel("Rel. resolution" if is_relative else "Resolution")
    resolution.set_ylim(0, resolution.get_ylim()[1] * 1.3)
    resolution.legend(fontsize=11, ncols=2, loc="upper center")
    coverage.set(ylabel="Coverage", xlabel=literal(label), ylim=(0, 1))
    if is_log:
        log_x_axis(coverage)
    return figure


def _points(values: Array, events: Predicted, is_relative: bool) -> Array:
    """A column for each bin: its centre, then bias, resolution and coverage with their errors."""
    count = int(np.clip(len(values) // _LEAST_PER_BIN, 1, _MOST_BINS))
    inner_edges = np.quantile(values, np.arange(1, count) / count)
    bins = np.searchsorted(inner_edges, values)
    points = []
    for index in np.unique(bins):
        rows = bins == index
        inside = events.where(rows)
        if inside.weights.sum() <= 0:
            continue
        residuals = (inside.median - inside.truth) / (inside.truth if is_relative else 1)
        bias, resolution = bias_and_resolution(residuals, inside.weights)
        error = abs(resolution) / metrics.effective_events(inside.weights) ** 0.5
        coverage = metrics.weighted_mean(inside.is_covered, inside.weights)
        points.append(
            [np.median(values[rows]), bias, _OF_A_MEDIAN * error, resolution, error, *coverage]
        )
    return np.reshape(points, (-1, 7)).T
