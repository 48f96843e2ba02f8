"""Drawing one stack: the prediction with its band, the signals, the data, and their ratio."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.container import Container
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator
from scipy.special import gammaincinv

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.histograms.templates import runs
from tfpipe.events.plots.layers import Stack
from tfpipe.events.plots.style import SMALL_FONT_SIZE, add_label
from tfpipe.events.report.plots import legend
from tfpipe.events.settings.plots import PlotSettings

_BAND: Json = {"facecolor": "none", "edgecolor": "0.3", "hatch": "////", "linewidth": 0}
_POINTS: Json = {"fmt": "o", "color": "black", "markersize": 7, "elinewidth": 1.6, "zorder": 5}
_HIDDEN_COLOR = "0.92"
# The height of a line of the legend, as a share of the upper panel.
_LINE = 0.066
_RATIO_REACHES = (0.1, 0.25, 0.5, 1.0)
_FAR_ABOVE = 1.6
_MOST_TICKS = 13


class _Entry(NamedTuple):
    """One line of the legend."""

    handle: Artist | Container
    label: str


def draw_stack(stack: Stack, settings: PlotSettings) -> Figure:
    """Draw a stack in the upper panel, and the ratio of the data to it in the lower one."""
    figure = Figure(figsize=(10, 10), layout="none")  # type: ignore[arg-type]
    FigureCanvasAgg(figure)
    # The margins are fixed: finding them takes as long as drawing.
    bottom = 0.11 if stack.ticks is None else 0.15
    figure.subplots_adjust(left=0.155, right=0.96, bottom=bottom, top=0.935, hspace=0.06)
    axes, below = figure.subplots(2, sharex=True, height_ratios=(3.2, 1))
    # mplhep draws the figure to place its label, which is quick while nothing else shows.
    for panel in (axes, below):
        panel.axison = False
    has_data = stack.data is not None and not stack.is_asimov
    taken = add_label(axes, settings, stack.lumi, has_data)
    for panel in (axes, below):
        panel.axison = True
    entries = _draw_prediction(axes, stack)
    _draw_ratio_band(below, stack)
    if stack.shows_data:
        points = _draw_data(axes, below, stack)
        entries.insert(0, _Entry(points, "Asimov data" if stack.is_asimov else "Data"))
        entries += _shade_hidden(axes, below, stack)
    for line, note in enumerate(stack.notes, taken):
        place = 0.04, 0.955 - line * _LINE
        axes.text(*place, note, transform=axes.transAxes, va="top", size=SMALL_FONT_SIZE)
    rows = _draw_legend(axes, entries, taken + len(stack.notes))
    _set_count_axis(axes, stack, free_share=max(0.35, 0.93 - rows * _LINE))
    _set_value_axis(below, stack)
    figure.align_ylabels()
    return figure


def _draw_prediction(axes: Axes, stack: Stack) -> list[_Entry]:
    """Draw the layers, their band and the overlaid signals. Returns their legend."""
    edges = stack.edges
    entries: list[_Entry] = []
    # A negative layer cannot be drawn, so it is taken off the top.
    tops = np.cumsum([np.maximum(layer.values, 0) for layer in stack.filled], axis=0)
    tops = np.minimum(tops, stack.total)
    # Each layer is filled from zero, and so the lower ones must be drawn over the higher.
    for layer, top in zip(stack.filled[::-1], tops[::-1], strict=True):
        axes.stairs(top / stack.divisors, edges, fill=True, color=layer.look.color, linewidth=0)
        entries.append(_Entry(Patch(facecolor=layer.look.color), layer.look.label))
    low = (stack.total - stack.band[0]) / stack.divisors
    high = (stack.total + stack.band[1]) / stack.divisors
    axes.stairs(high, edges, baseline=low, fill=True, **_BAND)
    for look, values in stack.lines:
        style: Json = {"color": look.color, "linewidth": 3}
        axes.stairs(values / stack.divisors, edges, baseline=None, zorder=4, **style)
        entries.append(_Entry(Line2D([], [], **style), look.label))
    return [*entries, _Entry(Patch(**_BAND), stack.band_label)]


def _relative(stack: Stack, values: Array) -> Array:
    """Values over the total prediction, which are infinite where nothing is predicted."""
    total = stack.total
    return np.divide(values, total, out=np.full(values.shape, np.inf), where=total > 0)


def _draw_ratio_band(below: Axes, stack: Stack) -> None:
    """Draw the relative band in the lower panel, and set up its axis."""
    down, up = (np.nan_to_num(_relative(stack, side), posinf=0) for side in stack.band)
    below.stairs(1 + up, stack.edges, baseline=1 - down, fill=True, **_BAND)
    below.axhline(1, color="0.3", linewidth=1.2)
    _set_ratio_range(below, stack, band=np.maximum(down, up))
    below.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))
    label = stack.ratio_label if stack.shows_data else "Rel. unc."
    below.set_ylabel(label, loc="center", size=22)


def _set_ratio_range(below: Axes, stack: Stack, band: Array) -> None:
    """Choose a range that holds the relative band and the data in most bins."""
    deviations = band[stack.total > 0]
    typical = 1.0
    if stack.data is not None and stack.shows_data:
        seen = (stack.data > 0) & (stack.total > 0)
        if seen.any():
            typical = stack.data[seen].sum() / stack.total[seen].sum()
        offsets = np.abs(_relative(stack, stack.data) - 1)[seen]
        half_errors = stack.data[seen] ** -0.5 / 2
        deviations = np.maximum(offsets + half_errors, band[seen])
    needed = np.quantile(deviations, 0.85) if len(deviations) else 1
    reach = next((reach for reach in _RATIO_REACHES if reach >= needed), 1.0)
    room_above = 1.2 if reach < 1 else 1.45
    below.set_ylim(max(0, 1 - 1.2 * reach), 1 + room_above * reach)
    if typical > _FAR_ABOVE:  # as where a background is left out; or all points would be arrows
        below.set_ylim(0, 2.2 * typical)


def poisson_errors(counts: Array) -> Array:
    """The errors below and above some counts: the central 68% interval of Garwood (1936)."""
    low = np.nan_to_num(gammaincinv(counts, 0.15866))
    return np.array([counts - low, gammaincinv(counts + 1, 0.84134) - counts])


def _draw_data(axes: Axes, below: Axes, stack: Stack) -> Container:
    """Draw the data in both panels, with an arrow for each ratio that lies beyond its panel."""
    assert stack.data is not None
    counts = np.nan_to_num(stack.data)
    # An empty bin says something only where an event was to be expected.
    shown = ~np.isnan(stack.data) & ((counts > 0) | (stack.total >= 1))
    centres = (stack.edges[1:] + stack.edges[:-1]) / 2
    errors = poisson_errors(counts)

    def points(panel: Axes, bins: Array, divisors: Array) -> Container:
        widths = np.diff(stack.edges)[bins] / 2 if stack.has_unequal_bins else None
        heights = counts[bins] / divisors[bins]
        bars = errors[:, bins] / divisors[bins]
        return panel.errorbar(centres[bins], heights, bars, widths, capsize=0, **_POINTS)

    ratios = _relative(stack, counts)
    points(below, shown & (stack.total > 0), stack.total)
    low, high = below.get_ylim()
    step = 0.22 * (high - low)
    for is_off, end, start in ((ratios > high, high, high - step), (ratios < low, low, low + step)):
        for centre in centres[shown & is_off]:
            arrow = {"arrowstyle": "-|>", "color": "#bd1f01", "linewidth": 2, "shrinkB": 1}
            below.annotate("", (centre, end), (centre, start), arrowprops=arrow, size=18, zorder=6)
    if _is_log(stack):  # which has no place for an empty bin
        shown = shown & (counts > 0)
    return points(axes, shown, stack.divisors)


def _shade_hidden(axes: Axes, below: Axes, stack: Stack) -> list[_Entry]:
    assert stack.data is not None
    spans = stack.edges[runs(np.isnan(stack.data))]
    for start, stop in spans:
        below.axvspan(start, stop, color=_HIDDEN_COLOR, linewidth=0, zorder=0)
        axes.axvspan(start, stop, color=_HIDDEN_COLOR, linewidth=0, zorder=0)
    if not len(spans):
        return []
    return [_Entry(Patch(facecolor=_HIDDEN_COLOR, edgecolor="0.6"), "Blinded")]


def _draw_legend(axes: Axes, entries: Sequence[_Entry], lines: int) -> int:
    """Draw the legend beside the `lines` of notes if there is room, and else below them.

    Returns the lines that both take.
    """
    handles, labels = zip(*entries, strict=True)
    columns = 1 if len(entries) <= 4 else 2
    options = {"handlelength": 1.3, "columnspacing": 1.0, "handletextpad": 0.5, "frameon": False}
    legend(axes, handles, labels, ncols=columns, loc="upper right", labelspacing=0.4, **options)
    drawn = axes.get_legend()
    assert drawn is not None
    rows = math.ceil(len(entries) / columns)
    height = axes.get_window_extent().y1
    inside = [text.get_window_extent() for text in axes.texts]
    right_end = max((box.x1 for box in inside if box.y0 < height), default=0)
    if drawn.get_window_extent().x0 > right_end:
        return max(rows, lines)
    drawn.set_bbox_to_anchor((1, 1 - lines * _LINE))
    return rows + lines


def _is_log(stack: Stack) -> bool:
    heights = (stack.total / stack.divisors)[stack.total > 0]
    if stack.log is not None or not len(heights):
        return bool(stack.log)
    return bool(heights.max() > 300 * np.quantile(heights, 0.2))


def _set_count_axis(axes: Axes, stack: Stack, free_share: float) -> None:
    """Set the upper panel's axis so that all lies within its lowest `free_share`."""
    counts = np.zeros(len(stack.total)) if stack.data is None else np.nan_to_num(stack.data)
    with_errors = np.where(counts > 0, counts + poisson_errors(counts)[1], 0)
    lines = [layer.values for layer in stack.lines]
    tops = np.max([stack.total + stack.band[1], with_errors, *lines], axis=0)
    highest = (tops / stack.divisors).max()
    highest = highest if highest > 0 else 1.0
    if _is_log(stack):
        heights = np.array([stack.total, counts]) / stack.divisors
        line_peaks = ((line / stack.divisors).max() for line in lines)
        peaks = [peak / 30 for peak in line_peaks if peak > 0]
        # Each process that makes up a thousandth of the stack is to show somewhere.
        layers = ((layer.values / stack.divisors).max() for layer in stack.filled)
        peaks += [peak for peak in layers if peak > highest / 1000]
        least_shown = min([*heights[heights > 0], *peaks, highest])
        lowest = max(least_shown, highest * 1e-7) / 3
        axes.set(yscale="log", ylim=(lowest, lowest * (highest / lowest) ** (1 / free_share)))
    else:
        axes.set_ylim(0, highest / free_share)
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.set_ylabel(stack.count_label)


def _set_value_axis(below: Axes, stack: Stack) -> None:
    below.set_xlim(stack.edges[0], stack.edges[-1])
    below.set_xlabel(f"{stack.label} [{stack.unit}]" if stack.unit else stack.label)
    if stack.ticks is not None:
        places = range(0, len(stack.ticks), math.ceil(len(stack.ticks) / _MOST_TICKS))
        labels = [stack.ticks[place] for place in places]
        below.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", size=18)
        below.xaxis.set_minor_locator(NullLocator())
    elif stack.counts_whole_numbers:
        below.xaxis.set_major_locator(MaxNLocator(9, integer=True, min_n_ticks=1))
        below.xaxis.set_minor_locator(NullLocator())
    else:
        below.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 2.5, 5, 10]))
