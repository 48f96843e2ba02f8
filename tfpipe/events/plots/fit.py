"""The figures of a fit's diagnostics. Each is drawn from the fit's entry in `fit.json`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from tfpipe.base.json_types import Json
from tfpipe.events.plots.stack import poisson_errors
from tfpipe.events.statistics.summaries import strength_texts
from tfpipe.events.statistics.workspace import MC_STAT, STRENGTH
from tfpipe.reporting.plots import PALETTE

_MOST_PULLS = 40
_MOST_RANKED = 20
_MOST_CORRELATED = 20
_MOST_REGIONS = 50
_LONGEST_NAME = 36
_BLUE, _ORANGE, _RED = PALETTE[:3]
_POINTS: Json = {"fmt": "o", "color": "black", "markersize": 5, "elinewidth": 1.4, "zorder": 5}


def _title(axes: Axes, fit: Json, shown: int = 0, of: int = 0) -> None:
    """Say which fit it is, and how many items are shown if those are not all."""
    data = "Asimov data" if fit["data"] == "asimov" else "data"
    text = f"Fit to {data}" if "interval" in fit else "Background-only fit to data"
    if shown < of:
        text += f": {shown} of {of}"
    axes.set_title(text, loc="left", size=12)


def _short(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


def _rows(names: Sequence[str], height: float = 0.3) -> tuple[Figure, Axes]:
    """A figure with a line for each name, from the top."""
    figure = Figure(figsize=(7.5, 2.2 + height * max(len(names), 3)))
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), map(_short, names), size=11)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return figure, axes


def scan_plot(fit: Json) -> Figure:
    """Draw the profile likelihood of the strength, with and without the systematics."""
    figure = Figure(figsize=(7, 5.2))
    axes = figure.subplots()
    scan = fit["scan"]
    axes.plot(scan["strength"], scan["total"], color="black", label="Total")
    axes.plot(scan["strength"], scan["statistical"], "--", color=_BLUE, label="Statistical only")
    for level in (1, 4):
        axes.axhline(level, color="0.7", linewidth=1, zorder=0)
    for end in fit["interval"]:
        if end is not None:
            axes.plot([end, end], [0, 1], color="0.7", linewidth=1, zorder=0)
    value, errors = strength_texts(fit)
    sides = []
    for part, name in (("statistical", "stat."), ("systematic", "syst.")):
        below, above = errors[part]
        sides.append(f"$^{{+{above}}}_{{-{below}}}$ ({name})")
    axes.legend(title=rf"$\mu$ = {value} {' '.join(sides)}", loc="upper center", ncols=2)
    axes.set(xlabel=r"Signal strength $\mu$", ylabel=r"$-2\,\Delta \ln L$", ylim=(0, 9))
    axes.set_xlim(scan["strength"][0], scan["strength"][-1])
    for line in axes.lines[:2]:  # the legend has the room above
        heights = line.get_ydata()
        line.set_ydata(np.where(np.less(heights, 7), heights, np.nan))
    _title(axes, fit)
    return figure


def pull_plot(fit: Json) -> Figure:
    """Draw the pulls of the systematics, and of each statistical factor that is pulled far.

    Without any of those, all statistical factors are drawn.
    """
    pulls = fit["pulls"]

    def change(name: str) -> float:
        return abs(pulls[name]["pull"]) + 1 - (pulls[name]["constraint"] or 0)

    wanted = [
        name for name in pulls if not name.startswith(MC_STAT) or abs(pulls[name]["pull"]) > 2
    ]
    wanted = wanted or list(pulls)
    leading = set(sorted(wanted, key=change, reverse=True)[:_MOST_PULLS])
    names = [name for name in wanted if name in leading]
    figure, axes = _rows(names)
    axes.axvspan(-2, 2, color="#85d1fb", alpha=0.5, linewidth=0)
    axes.axvspan(-1, 1, color="#ffdf7f", linewidth=0)
    axes.axvline(0, color="0.4", linewidth=1, linestyle="--")
    values = np.array([pulls[name]["pull"] for name in names])
    errors = np.array([pulls[name]["constraint"] or 0 for name in names])
    axes.errorbar(values, range(len(names)), xerr=errors, **_POINTS)
    reach = max(2.6, 1.05 * (np.abs(values) + errors).max())
    axes.set(xlim=(-reach, reach), xlabel=r"Pull, $(\hat\theta - \theta_0)\,/\,\Delta\theta$")
    _title(axes, fit, len(names), len(wanted))
    return figure


def ranking_plot(fit: Json) -> Figure:
    """Draw how far the leading parameters move the strength, before and after the fit."""
    ranked = fit["ranking"][:_MOST_RANKED]
    figure, axes = _rows([each["name"] for each in ranked], height=0.34)
    places = np.arange(len(ranked))
    before = np.array([each["before"] or [0, 0] for each in ranked])
    after = np.array([each["after"] for each in ranked])
    for side, color, sign in ((1, _BLUE, "+"), (0, _ORANGE, "-")):
        label = rf"$\hat\theta {sign} \Delta\theta$, pre-fit"
        axes.barh(places, before[:, side], 0.8, fill=False, edgecolor=color, label=label, zorder=3)
        label = rf"$\hat\theta {sign} \Delta\hat\theta$, post-fit"
        axes.barh(places, after[:, side], 0.8, color=color, alpha=0.7, label=label)
    axes.axvline(0, color="0.4", linewidth=1)
    reach = 1.1 * np.abs([before, after]).max() or 1
    axes.set(xlim=(-reach, reach), xlabel=r"Impact on the signal strength, $\Delta\mu$")
    beside = axes.secondary_yaxis("right")
    fitted = [fit["parameters"][each["name"]] for each in ranked]
    # Adding zero takes the sign off a negative zero.
    texts = [f"{round(each['value'], 2) + 0.0:.2f} ± {each['error']:.2f}" for each in fitted]
    beside.set_yticks(places, texts, size=10)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, fontsize=11)
    _title(axes, fit, len(ranked), len(fit["ranking"]))
    return figure


def correlation_plot(fit: Json) -> Figure:
    """Draw the correlations of the strength and of the most correlated parameters."""
    every_name = fit["correlations"]["names"]
    matrix = np.array(fit["correlations"]["matrix"])
    largest = np.abs(matrix - np.eye(len(matrix))).max(axis=1)
    priority = largest + np.equal(every_name, STRENGTH)
    kept = np.sort(np.argsort(-priority, kind="stable")[:_MOST_CORRELATED])
    names = [_short(every_name[place]) for place in kept]
    matrix = matrix[np.ix_(kept, kept)]
    side = 4 + 0.36 * len(kept)
    figure = Figure(figsize=(side + 1, side))
    axes = figure.subplots()
    image = axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    for (row, column), value in np.ndenumerate(matrix):
        if abs(value) >= 0.1:
            color = "white" if abs(value) > 0.6 else "black"
            style: Json = {"ha": "center", "va": "center", "size": 9, "in_layout": False}
            axes.text(column, row, f"{value:.2f}".replace("-", "\N{MINUS SIGN}"), c=color, **style)
    axes.set_xticks(
        range(len(kept)), names, rotation=45, ha="right", rotation_mode="anchor", size=11
    )
    axes.set_yticks(range(len(kept)), names, size=11)
    figure.colorbar(image, label="Correlation", shrink=0.7)
    _title(axes, fit, len(kept), len(every_name))
    return figure


def goodness_plot(fit: Json) -> Figure:
    """Draw the deviance of the data against the chi-square distribution, and any toys."""
    found = fit["goodness_of_fit"]
    deviance = found["deviance"]
    expected = stats.chi2(found["degrees_of_freedom"])
    figure = Figure(figsize=(7, 4.8))
    axes = figure.subplots()
    end = max(expected.isf(0.001), 1.1 * deviance)
    along = np.linspace(0, expected.isf(1e-5), 400)[4:]
    label = rf"$\chi^2$, {found['degrees_of_freedom']} d.o.f."
    axes.plot(along, expected.pdf(along), color=_BLUE, label=label)
    toys = found["toys"]
    if toys:
        axes.hist(toys, 25, density=True, color=_ORANGE, alpha=0.6, label=f"{len(toys)} toys")
    label = f"Data: {deviance:.1f}, p = {found['p_value']:.2g}"
    axes.axvline(deviance, ymax=0.72, color=_RED, label=label)
    axes.set(xlim=(0, end), ylim=(0, 1.35 * axes.get_ylim()[1]), ylabel="Probability density")
    axes.set_xlabel(r"$-2 \ln (L\,/\,L_\mathrm{saturated})$")
    axes.legend(loc="upper right", fontsize=11)
    _title(axes, fit)
    return figure


def yield_plot(fit: Json) -> Figure:
    """Draw each region's data and predictions, relative to its prediction before the fit."""
    part = "total" if "interval" in fit else "background"
    filled = [name for name, each in fit["yields"].items() if each["before"][part]["value"] > 0]
    names = filled[:_MOST_REGIONS]
    regions = [fit["yields"][name] for name in names]
    labels = [name if name in fit["regions"] else f"({name})" for name in names]
    figure, axes = _rows(labels, height=0.45)
    axes.use_sticky_edges = False
    places = np.arange(len(names))
    scales = np.array([region["before"][part]["value"] for region in regions])
    for when, color, height in (("before", "0.85", 0.8), ("after", _BLUE, 0.45)):
        values = np.array([region[when][part]["value"] for region in regions]) / scales
        errors = np.array([region[when][part]["error"] for region in regions]) / scales
        label = f"{when.capitalize()} the fit"
        axes.barh(places, 2 * errors, height, left=values - errors, color=color, label=label)
    is_seen = np.array([bool(each["data"]) and "visible_after" not in each for each in regions])
    if is_seen.any():
        counts = np.array([max(0, sum(regions[place]["data"])) for place in places[is_seen]])
        bars = poisson_errors(counts) / scales[is_seen]
        label = "Asimov data" if fit["data"] == "asimov" else "Data"
        axes.errorbar(counts / scales[is_seen], places[is_seen], xerr=bars, label=label, **_POINTS)
    axes.axvline(1, color="0.4", linewidth=1, linestyle="--")
    axes.set_xlabel("Yield / prediction before the fit")
    figure.legend(loc="outside lower center", ncols=3, fontsize=11)
    _title(axes, fit, len(names), len(filled))
    return figure
