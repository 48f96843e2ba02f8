"""Area-weighted scores by lead time, for the model and three baselines."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.fields.archive import Archive
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.forecast import Forecaster, FramesToRead
from tfpipe.fields.settings import DataSettings
from tfpipe.fields.weights import area_weights

METHODS = ("model", "persistence", "climatology", "climatology_and_anomaly")


class _Lead(NamedTuple):
    """The anomalies of some forecasts at one lead, each as (forecast, channel, lat, lon).

    Attributes:
        number: the lead, which is 0 for one step ahead.
        forecasts: one for each of `METHODS`.
        counted: the cells that are scored.
    """

    number: int
    truth: Array
    forecasts: tuple[Array, ...]
    counted: Array


class _Totals:
    """The sums over all forecasts from which the scores and the maps follow."""

    def __init__(self, leads: int, channels: int, weights: Array) -> None:
        self._weights = weights
        # The five terms: weight, squared error, and the products of forecast and true anomalies.
        self._sums = np.zeros((leads, len(METHODS), 5, channels))
        # The maps are of the first lead alone.
        self._squares = np.zeros((len(METHODS), channels, *weights.shape))
        self._counts = np.zeros((channels, *weights.shape))

    def add(self, lead: _Lead) -> None:
        true = np.where(lead.counted, lead.truth, 0)
        for method, everywhere in enumerate(lead.forecasts):
            forecast = np.where(lead.counted, everywhere, 0)
            squared_error = (forecast - true) ** 2
            terms = (lead.counted, squared_error, forecast * true, forecast**2, true**2)
            weighted = [np.einsum("acyx,yx->c", term, self._weights) for term in terms]
            self._sums[lead.number, method] += weighted
            if lead.number == 0:
                self._squares[method] += squared_error.sum(axis=0)
        if lead.number == 0:
            self._counts += lead.counted.sum(axis=0)
            # The truth and the model's forecast, from the latest frame so far.
            self.example = np.where(
                lead.counted[-1], [lead.truth[-1], lead.forecasts[0][-1]], np.nan
            )

    def scores(self) -> dict[str, Array]:
        """Return each score as (lead, method, channel)."""
        weight, error, product, forecast_square, true_square = np.moveaxis(self._sums, 2, 0)
        with np.errstate(all="ignore"):
            return {
                "rmse": np.sqrt(error / weight),
                "anomaly_correlation": product / np.sqrt(forecast_square * true_square),
            }

    def rmse_maps(self) -> Array:
        """Return the RMSE one step ahead, as (method, channel, lat, lon)."""
        with np.errstate(all="ignore"):
            return np.sqrt(self._squares / self._counts).astype(np.float32)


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
    wanted = data.n_future
    if not forecaster.roles.not_forecast:
        wanted = max(data.scored_steps, data.n_future)
    # A lead counts where every step up to it stays within held-out frames, without a gap.
    is_anchor = np.isin(anchors[:, None] + np.arange(wanted) * data.dt, anchors)
    reaches = np.logical_and.accumulate(is_anchor, axis=1)
    leads = int(reaches.any(axis=0).sum())
    by_area = area_weights(archive)
    weights = forecaster.cropped(np.ones(archive.grid) if by_area is None else by_area)
    totals = _Totals(leads, len(names), weights)
    for rows in archive.in_chunks(np.arange(len(anchors)), 8 + data.n_history + data.n_future):
        starts = anchors[rows]
        reached = reaches[rows, :leads]
        for lead in _leads(forecaster, archive, climatology, seconds, data, starts, reached):
            totals.add(lead)
    _write_maps(folder / "maps.npz", totals, archive)

    scores = totals.scores()
    by_channel = {name: _of_channel(scores, channel) for channel, name in enumerate(names)}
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


def _leads(
    forecaster: Forecaster,
    archive: Archive,
    climatology: Climatology,
    seconds: Array,
    data: DataSettings,
    starts: Array,
    reached: Array,
) -> Iterator[_Lead]:
    """Forecast from the frames `starts` by all methods, and yield one lead after the other.

    `seconds` is the time of every frame, and `reached` says which (start, lead) count.
    """
    names = forecaster.roles.outputs

    def anomalous_and_usual(frames: Array) -> tuple[Array, Array]:
        usual = forecaster.cropped(climatology.at(seconds[frames], names))
        return forecaster.cropped(archive.read(frames, names)) - usual, usual

    ahead = np.arange(1, reached.shape[1] + 1) * data.dt
    targets = np.minimum(starts[:, None] + ahead, archive.frames - 1)
    last, usual_then = anomalous_and_usual(starts)
    past = FramesToRead(archive, starts[:, None] + np.arange(-data.n_history, 1) * data.dt)
    forced = None
    if forecaster.roles.forcings:
        forced = FramesToRead(archive, np.column_stack([past.frames, targets]))
    for lead, values in enumerate(forecaster.roll_out(past, forced, seconds[targets])):
        truth, usual = anomalous_and_usual(targets[:, lead])
        forecasts = (values - usual, last + usual_then - usual, np.zeros_like(last), last)
        counted = ~np.isnan(truth + last) & reached[:, lead, None, None, None]
        yield _Lead(lead, truth, forecasts, counted)


def _write_maps(path: Path, totals: _Totals, archive: Archive) -> None:
    rmse = totals.rmse_maps()
    height, width = rmse.shape[-2:]
    latitude, longitude = archive.horizontal
    rows = latitude.labels[:height]
    columns = longitude.labels[:width]
    np.savez(path, rmse=rmse, example=totals.example, rows=rows, columns=columns)


def _of_channel(scores: dict[str, Array], channel: int) -> Json:
    """Return `{score: {method: a value for each lead}}` for one channel."""
    found = {}
    for score, values in scores.items():
        found[score] = {
            method: _listed(values[:, place, channel]) for place, method in enumerate(METHODS)
        }
    return found


def _listed(values: Array) -> list[float | None]:
    return [float(value) if np.isfinite(value) else None for value in values]
