"""The limits on several signals in one figure."""

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.reporting.plots import literal


def _scanned_values(results: Json) -> list[float] | None:
    """The value of each signal, if there is a single parameter and no two have the same."""
    points = [list(result["parameters"].values()) for result in results.values()]
    if any(len(point) != 1 for point in points):
        return None
    values = [point[0] for point in points]
    return values if len(set(values)) == len(values) else None


def limit_plot(results: Json) -> Figure:
    """Draw the limits of all signals.

    They are drawn against the parameter if each signal has another value of a single one, and else
    side by side.
    """
    figure = Figure(figsize=(7, 5))
    axes = figure.subplots()
    scanned = _scanned_values(results)
    is_scan = scanned is not None
    places = np.array(scanned if is_scan else range(len(results)), float)
    order = np.argsort(places)
    unordered = list(results.values())
    ordered = [unordered[index] for index in order]
    if is_scan:
        along = places[order]
        repeats = 1
    else:
        # Each signal is a bar with two ends, and a NaN parts it from the next.
        along = (places[:, None] + [-0.4, 0.4, np.nan]).ravel()
        repeats = 3

    def line(name: str) -> Array:
        """An observed limit is compared with what is expected after the fit."""
        limits = [result.get("limit_after_fit", result["limit"])[name] for result in ordered]
        return np.repeat(np.array(limits, float), repeats)

    for sigmas, color, label in ((2, "#85d1fb", "95% expected"), (1, "#ffdf7f", "68% expected")):
        bounds = line(f"minus_{sigmas}_sigma"), line(f"plus_{sigmas}_sigma")
        axes.fill_between(along, *bounds, color=color, linewidth=0, label=label)
    axes.plot(along, line("expected"), "k--", label="Expected")
    if "observed_limit" in ordered[0]:
        observed = np.array([result["observed_limit"] for result in ordered], float)
        axes.plot(places[order], observed, "ko-" if is_scan else "ko", label="Observed")
    if is_scan:
        wide = places.min() > 0 and places.max() > 30 * places.min()
        parameter = next(iter(ordered[0]["parameters"]))
        axes.set(xlabel=literal(parameter), xscale="log" if wide else "linear")
    else:
        axes.set_xticks(
            places, map(literal, results), rotation=40, ha="right", rotation_mode="anchor"
        )
    axes.axhline(1, color="#bd1f01", linewidth=1)
    axes.set(yscale="log", ylabel="95% CL limit on the signal strength")
    figure.legend(loc="outside upper center", ncols=4, fontsize=11)
    return figure
