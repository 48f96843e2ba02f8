"""The plots in physics weights: stacked processes with their uncertainty and the data; limits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mplhep
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.special import gammaincinv

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.report.plots import Look, fixed_figure, legend, looks
from tfpipe.events.settings.processes import EventClass, event_classes
from tfpipe.reporting.plots import drawable, literal

# With more processes than this, each class is drawn as one.
_MOST_PROCESSES = 8
_BAND: Json = {"facecolor": "none", "edgecolor": "0.35", "hatch": "////", "linewidth": 0}


class Stack(NamedTuple):
    """`yields` by process, of which the `signals` are drawn as lines. Hidden data are NaN."""

    edges: Array
    yields: Mapping[str, Array]
    signals: Sequence[str]
    error: Array
    data: Array | None


def _layers(analysis: Analysis, yields: Mapping[str, Array]) -> dict[str, tuple[Look, list[str]]]:
    """The look of each process or class that is drawn, and the processes in it."""
    simulated = [p.settings for p in analysis.processes if p.settings.role != "data"]
    by_class = len(simulated) > _MOST_PROCESSES
    entries = [EventClass(p.name, p.label or p.name, p.color, "") for p in simulated]
    entries = event_classes(analysis.settings.data, every_role=True) if by_class else entries
    found = {}
    for entry, look in zip(entries, looks(entries), strict=True):
        members = [p for p in simulated if (p.class_name if by_class else p.name) == entry.name]
        if drawn := [process for process in members if process.name in yields]:
            alone = len(drawn) == 1 < len(members)
            label = drawable(drawn[0].label or drawn[0].name) if alone else look.label
            found[entry.name] = look._replace(label=label), [process.name for process in drawn]
    return found


def stack_plot(analysis: Analysis, stack: Stack, label: str, bottom: float = 0.13) -> Figure:
    figure = fixed_figure(5.2, bottom)
    axes, below = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    filled, lines = (
        [
            (look, np.sum([part[name] for name in names], axis=0))
            for look, names in _layers(analysis, part).values()
        ]
        for is_signal in (False, True)
        for part in [{n: y for n, y in stack.yields.items() if (n in stack.signals) == is_signal}]
    )
    filled.sort(
        key=lambda layer: layer[1].sum()
    )  # on a log axis, small ones show only at the bottom
    total, colors = np.sum([y for _, y in filled], axis=0), [look.color for look, _ in filled]
    mplhep.histplot(
        [y for _, y in filled], stack.edges, stack=True, histtype="fill", color=colors, ax=axes
    )
    axes.stairs(total + stack.error, stack.edges, baseline=total - stack.error, fill=True, **_BAND)
    entries: list[tuple[Artist, str]] = [(Patch(color=k.color), k.label) for k, _ in filled[::-1]]
    for look, values in lines:
        axes.stairs(values, stack.edges, color=look.color, linewidth=2.5, baseline=None, zorder=3)
        entries.append((Line2D([], [], color=look.color), look.label))
    entries.append((Patch(**_BAND), "Uncertainty"))
    if stack.data is not None:
        entries.append((Line2D([], [], color="black", marker="o", linewidth=0), "Data"))
    signal = np.sum([values for _, values in lines], axis=0) if lines else None
    _data_and_ratio(axes, below, stack, total, signal)
    shown = np.concatenate(
        [total, *(values for _, values in lines), [] if stack.data is None else stack.data]
    )
    shown = shown[shown > 0] if (shown > 0).any() else np.ones(1)
    low, high = max(shown.min(), shown.max() * 1e-7) / 4, shown.max()
    headroom = (high / low) ** (0.12 + 0.13 * -(-len(entries) // 2))
    axes.set(yscale="log", ylabel="Events", ylim=(low, high * headroom), xlim=stack.edges[[0, -1]])
    below.set_xlabel(label)
    legend(axes, *zip(*entries, strict=True), fontsize=10.5, ncols=2, loc="upper right")
    return figure


def _data_and_ratio(
    axes: Axes, below: Axes, stack: Stack, total: Array, signal: Array | None
) -> None:
    centres, expected = (stack.edges[1:] + stack.edges[:-1]) / 2, np.where(total > 0, total, np.nan)
    relative = np.nan_to_num(stack.error / expected)
    below.stairs(1 + relative, stack.edges, baseline=1 - relative, fill=True, **_BAND)
    below.axhline(1, color="0.35", linewidth=1)
    if stack.data is None or np.isnan(stack.data).all():
        reach = min(1.0, max(0.05, 1.5 * np.quantile(relative, 0.9)))
        below.set(ylabel="Rel. error", ylim=(1 - reach, 1 + reach))
    else:
        below.set(ylabel="Data / bkg." if signal is not None else "Data / sim.", ylim=(0, 2.4))
    if stack.data is None:
        return
    seen = ~np.isnan(stack.data)
    counts = stack.data[seen]
    # The central 68% interval of Garwood (1936).
    low, high = np.nan_to_num(gammaincinv(counts, 0.1587)), gammaincinv(counts + 1, 0.8413)
    for panel, scale in ((axes, 1), (below, 1 / expected[seen])):
        errors = np.array([counts - low, high - counts]) * scale
        if panel is axes:  # a log axis has no place for an empty bin
            errors[:, counts == 0] = np.nan
        panel.errorbar(
            centres[seen], counts * scale, errors, fmt="ko", markersize=4, linewidth=1, zorder=4
        )
    if seen.all():
        ratios = counts / expected
        below.set_ylim(top=max(2.4, min(10, 1.25 * np.nanmax(ratios, initial=0))))
    else:
        start = stack.edges[np.argmin(seen)]
        below.axvspan(start, stack.edges[-1], color="0.9", zorder=0)
        below.text(
            (start + stack.edges[-1]) / 2,
            0.8,
            "data hidden",
            transform=below.get_xaxis_transform(),
            ha="center",
            va="center",
            fontsize=10,
        )


def result_plot(analysis: Analysis, result: Json) -> Figure:
    """The bins of the likelihood, drawn equally wide, since they crowd at high scores."""
    edges, data = result["bin_edges"], result["data"]
    stack = Stack(
        np.arange(len(edges), dtype=float),
        {name: np.array(values) for name, values in result["yields"].items()},
        result["signals"],
        np.array(result["background_error"]),
        None if data is None else np.array(data, float),
    )
    class_ = next(class_ for class_ in analysis.classes if class_.name == result["class"])
    at = "".join(f", {literal(name)} = {value:g}" for name, value in result["parameters"].items())
    figure = stack_plot(analysis, stack, f"Score for {drawable(class_.label)}{at}", bottom=0.17)
    digits = next((n for n in range(2, 8) if len({round(e, n) for e in edges}) == len(edges)), 8)
    ticks = range(0, len(edges), -(-len(edges) // 13))
    figure.axes[1].set_xticks(
        ticks, [f"{round(edges[i], digits):.8g}" for i in ticks], rotation=40, fontsize=10
    )
    return figure


def limit_plot(results: Json) -> Figure:
    """Against the parameter if each signal has another value of a single one; else side by side."""
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    values = [list(result["parameters"].values()) for result in results.values()]
    is_scan = all(len(point) == 1 for point in values) and len({p[0] for p in values}) == len(
        values
    )
    places = np.array([point[0] for point in values] if is_scan else range(len(results)), float)
    order = np.argsort(places)
    ordered = [list(results.values())[index] for index in order]
    along, repeats = (
        (places[order], 1) if is_scan else ((places[:, None] + [-0.4, 0.4, np.nan]).ravel(), 3)
    )

    def line(name: str) -> Array:
        return np.repeat([result["limit"][name] for result in ordered], repeats)

    for sigmas, color, label in ((2, "#85d1fb", "95% expected"), (1, "#ffdf7f", "68% expected")):
        bounds = line(f"minus_{sigmas}_sigma"), line(f"plus_{sigmas}_sigma")
        axes.fill_between(along, *bounds, color=color, linewidth=0, label=label)
    axes.plot(along, line("expected"), "k--", label="Expected")
    if "observed_limit" in ordered[0]:
        observed = [result["observed_limit"] for result in ordered]
        axes.plot(places[order], observed, "ko-" if is_scan else "ko", label="Observed")
    if is_scan:
        wide = places.min() > 0 and places.max() > 30 * places.min()
        axes.set(
            xlabel=literal(next(iter(ordered[0]["parameters"]))), xscale="log" if wide else "linear"
        )
    else:
        axes.set_xticks(
            places, map(literal, results), rotation=40, ha="right", rotation_mode="anchor"
        )
    axes.axhline(1, color="#bd1f01", linewidth=1)
    axes.set(yscale="log", ylabel="95% CL limit on the signal strength")
    figure.legend(loc="outside upper center", ncols=4, fontsize=11)
    return figure
