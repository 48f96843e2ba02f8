"""The limits on several signals in one figure."""

import numpy as np
from matplotlib.figure import Figure

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.reporting.plots import literal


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
