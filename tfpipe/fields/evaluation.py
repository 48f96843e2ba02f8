"""Area-weighted scores by lead time, for the model and three baselines."""

from pathlib import Path

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.fields.archive import Archive
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.forecast import Forecaster, FramesToRead
from tfpipe.fields.settings import DataSettings
from tfpipe.fields.weights import area_weights

METHODS = ("model", "persistence", "climatology", "climatology_and_anomaly")


def evaluate(
    forecaster: Forecaster,
    archive: Archive,
    frames: range,
    climatology: Climatology,
    data: DataSettings,
    folder: Path,
) -> Json:
    """Forecast from every held-out frame that has a history. Also writes the maps of lead 1."""
    names = forecaster.roles.outputs
    seconds = climatology.seconds_of(archive)
    anchors = archive.anchors(data.n_history * data.dt, data.dt, data.continuous, frames)
    wanted = (
        data.n_future if forecaster.roles.not_forecast else max(data.scored_steps, data.n_future)
    )
    # A lead counts where every step up to it stays within held-out frames, without a gap.
    reaches = np.logical_and.accumulate(
        np.isin(anchors[:, None] + np.arange(wanted) * data.dt, anchors), axis=1
    )
    leads = int(reaches.any(axis=0).sum())
    by_area = area_weights(archive)
    weights = forecaster.cropped(np.ones(archive.grid) if by_area is None else by_area)
    # Weight, squared error, and the products of forecast and true anomalies.
    sums = np.zeros((leads, len(METHODS), 5, len(names)))
    squares = np.zeros((len(METHODS) + 1, len(names), *weights.shape))

    def anomalies(at: Array) -> tuple[Array, Array]:
        usual = forecaster.cropped(climatology.at(seconds[at], names))
        return forecaster.cropped(archive.read(at, names)) - usual, usual

    for rows in archive.in_chunks(np.arange(len(anchors)), 8 + data.n_history + data.n_future):
        start = anchors[rows]
        targets = np.minimum(start[:, None] + np.arange(1, leads + 1) * data.dt, archive.frames - 1)
        last, usual_then = anomalies(start)
        past = FramesToRead(archive, start[:, None] + np.arange(-data.n_history, 1) * data.dt)
        forced = None
        if forecaster.roles.forcings:
            forced = FramesToRead(archive, np.column_stack([past.frames, targets]))
        for lead, values in enumerate(forecaster.roll_out(past, forced, seconds[targets])):
            truth, usual = anomalies(targets[:, lead])
            forecasts = (values - usual, last + usual_then - usual, np.zeros_like(last), last)
            counted = ~np.isnan(truth + last) & reaches[rows, lead, None, None, None]
            true = np.where(counted, truth, 0)
            for index, forecast in enumerate(np.where(counted, each, 0) for each in forecasts):
                terms = (counted, (forecast - true) ** 2, forecast * true, forecast**2, true**2)
                sums[lead, index] += [np.einsum("acyx,yx->c", term, weights) for term in terms]
                squares[index] += terms[1].sum(axis=0) if lead == 0 else 0
            if lead == 0:
                squares[-1] += counted.sum(axis=0)
                example = np.where(counted[-1], [truth[-1], forecasts[0][-1]], np.nan)
    with np.errstate(all="ignore"):
        weight, error, product, own, true = np.moveaxis(sums, 2, 0)
        scores = {
            "rmse": np.sqrt(error / weight),
            "anomaly_correlation": product / np.sqrt(own * true),
        }
        maps = np.sqrt(squares[:-1] / squares[-1]).astype(np.float32)
    axes = [np.arange(a.size) if a.values is None else a.values for a in archive.horizontal]
    rows, columns = (values[:size] for values, size in zip(axes, weights.shape, strict=True))
    np.savez(folder / "maps.npz", rmse=maps, example=example, rows=rows, columns=columns)
    by_channel: Json = {
        name: {
            score: {method: _listed(values[:, m, c]) for m, method in enumerate(METHODS)}
            for score, values in scores.items()
        }
        for c, name in enumerate(names)
    }
    units = {
        name: track[0].attributes.get("units", "")
        for track in archive.tracks
        for name in track[0].channels
    }
    return {
        "headline": {f"rmse.{name}": by_channel[name]["rmse"]["model"][0] for name in names},
        "weighted_by_area": by_area is not None,
        "forecasts": reaches.sum(axis=0)[:leads].tolist(),
        "axes": [axis.name for axis in archive.horizontal],
        "maps": names,
        "channels": {name: {"units": units[name], **by_channel[name]} for name in names},
    }


def _listed(values: Array) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]
