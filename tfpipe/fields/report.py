"""The report on a forecast: scores by lead time, and maps."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.reporting.page import Page
from tfpipe.reporting.plots import PALETTE, literal

_MOST_PLOTTED = 6
_LABELS = {
    "model": "model",
    "persistence": "persistence",
    "climatology": "climatology",
    "climatology_and_anomaly": "climatology + last anomaly",
}
_BASELINES = [method for method in _LABELS if method != "model"]


class _MapRow(NamedTuple):
    """Two maps by their titles, which share a colour scale from `low` to `high`."""

    panels: dict[str, Array]
    colors: str
    low: float
    high: float


def describe(page: Page, metrics: Json, folder: Path) -> None:
    """Add the scores and the maps to the page. Only the first few channels are plotted."""
    weighting = "weighted by area" if metrics["weighted_by_area"] else "with equal cells"
    page.section(
        "Scores",
        f"From {metrics['forecasts'][0]:,} held-out frames, {weighting}. The climatology is that "
        "of the training frames, and anomalies are departures from it.",
    )
    scored = {
        name: channel
        for name, channel in metrics["channels"].items()
        if channel["rmse"]["model"][0] is not None
    }
    shown = list(scored)[:_MOST_PLOTTED]
    for name, channel in scored.items():
        first = {method: values[0] for method, values in channel["rmse"].items()}
        best = min(_BASELINES, key=first.__getitem__)
        line = f"{name}: RMSE {first['model']:.3g} {channel['units']} one step ahead, against "
        line += f"{first[best]:.3g} for the best baseline, {_LABELS[best]}."
        if first["model"] > first[best]:
            page.warning(line)
        elif name in shown:
            page.finding(line)
    page.plots(((f"scores_{name}", _by_lead(name, scored[name])) for name in shown), large=True)
    for score, title in (("rmse", "RMSE"), ("anomaly_correlation", "Anomaly correlation")):
        rows = _table_rows(metrics, score)
        page.table(Summary(title, rows), folded=len(rows) > 12)
    page.section("Maps", "One step ahead: the last held-out forecast, and the errors of all.")
    with np.load(folder / "maps.npz") as stored:
        maps = dict(stored)
    page.plots(((f"maps_{name}", _maps(name, metrics, maps)) for name in shown), large=True)


def _table_rows(metrics: Json, score: str) -> list[Json]:
    """Return a row for each channel and lead, with the score of every method."""
    rows = []
    for name, channel in metrics["channels"].items():
        for lead, count in enumerate(metrics["forecasts"]):
            by_method = {label: channel[score][method][lead] for method, label in _LABELS.items()}
            rows.append({"channel": name, "lead": lead + 1, "forecasts": count} | by_method)
    return rows


def _by_lead(name: str, channel: Json) -> Figure:
    """Plot both scores of one channel against the lead, with a line for each method."""
    figure = Figure(figsize=(9, 4.6))
    titles = {"rmse": f"RMSE {channel['units']}", "anomaly_correlation": "Anomaly correlation"}
    for axes, (score, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for color, (method, label) in zip(PALETTE, _LABELS.items(), strict=False):
            values = np.array(channel[score][method], float)
            leads = np.arange(len(values)) + 1
            axes.plot(leads, values, "o-", color=color, label=label if score == "rmse" else None)
        axes.set(xlabel="Lead in steps", ylabel=literal(title))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.suptitle(literal(name))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _largest(values: Array) -> float:
    """Return the largest magnitude as the end of a colour scale, or 1 if there is none."""
    return np.nan_to_num(np.abs(values)).max() or 1


def _maps(name: str, metrics: Json, maps: dict[str, Array]) -> Figure:
    """Map a true and a forecast anomaly, above the errors of the model and the best baseline."""
    index = metrics["maps"].index(name)
    units = literal(metrics["channels"][name]["units"])
    truth, forecast = maps["example"][:, index]
    errors = maps["rmse"][:, index]
    best = 1 + int(np.nanmean(errors[1:], axis=(1, 2)).argmin())
    reach = _largest(truth)
    anomalies = {"True anomaly": truth, "Forecast anomaly": forecast}
    best_label = list(_LABELS.values())[best]
    compared = {"RMSE, model": errors[0], f"RMSE, {best_label}": errors[best]}
    rows = (
        _MapRow(anomalies, "RdBu_r", -reach, reach),
        _MapRow(compared, "viridis", 0, _largest(errors[[0, best]])),
    )
    figure = Figure(figsize=(9, 6.4))
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    for pair, (panels, colors, low, high) in zip(grid, rows, strict=True):
        for axes, (title, values) in zip(pair, panels.items(), strict=True):
            mesh = axes.pcolormesh(
                maps["columns"],
                maps["rows"],
                values,
                cmap=colors,
                vmin=low,
                vmax=high,
                rasterized=True,
            )
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.set_facecolor("0.8")
            axes.set_title(title, fontsize=12)
        figure.colorbar(mesh, ax=pair, label=units)
    figure.suptitle(literal(name))
    figure.supylabel(literal(metrics["axes"][0]))
    figure.supxlabel(literal(metrics["axes"][1]))
    return figure
