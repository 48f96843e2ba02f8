"""The usual value of each cell by time of year and of day, and the departures from it."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.fields.archive import Archive, Piece
from tfpipe.fields.packing import Packing
from tfpipe.fields.times import DAY, Times, usual_step
from tfpipe.fields.variables import Storage
from tfpipe.recipes.stored import read_header, write_header
from tfpipe.sources.hdf5.source import open_hdf5

FORMAT = ("field_climatology", 1)

# Beyond this, the frames cover too little of a period to tell its wave from the others.
_WORST_CONDITION = 100


class Climatology(NamedTuple):
    """A mean and a sine and cosine of each period (in seconds), fitted by least squares.

    `weights` is (wave, channel, lat, lon), and NaN for a cell that no training frame has. `std` is
    that of each channel's anomalies.
    """

    channels: list[str]
    periods: list[float]
    weights: Array
    std: Array

    def at(self, seconds: Array, channels: Sequence[str]) -> Array:
        """Return the usual values at these times, as (*times, channel, lat, lon)."""
        weights = self.weights[:, [self.channels.index(name) for name in channels]]
        return np.tensordot(_waves(seconds, self.periods).astype(np.float32), weights, 1)

    def seconds_of(self, archive: Archive) -> Array:
        """Return the time of each frame for `at`. Frame numbers stand in where there is none."""
        if self.periods and archive.dates is None:
            raise DataError(f"{archive.name} has no dates, but the model uses the time of year.")
        return archive.times.values if archive.times else np.arange(archive.frames)

    def write(self, path: Path) -> None:
        with h5py.File(path, "w") as file:
            file["weights"] = self.weights
            file["std"] = self.std
            write_header(file, *FORMAT, {"channels": self.channels, "periods": self.periods})

    @classmethod
    def read(cls, path: Path) -> "Climatology":
        header = read_header(path, *FORMAT)
        with open_hdf5(path) as file:
            return cls(header["channels"], header["periods"], file["weights"][()], file["std"][()])


def _waves(seconds: Array, periods: Sequence[float]) -> Array:
    """Return (*times, wave): a constant, the sine of each period, and the cosine of each."""
    angles = 2 * np.pi * seconds[..., None] / np.array(periods)
    return np.concatenate([np.ones((*seconds.shape, 1)), np.sin(angles), np.cos(angles)], axis=-1)


def _periods(times: Times | None, seconds: Array) -> list[float]:
    """Choose those of a year, half a year and a day that the frames can resolve."""
    if times is None or times.calendar is None:
        return []
    periods: list[float] = []
    for period in (times.year_seconds, times.year_seconds / 2, DAY):
        waves = _waves(seconds, [*periods, period])
        is_sampled = usual_step(seconds) < period / 2.5 and len(seconds) >= 4 * waves.shape[1]
        if is_sampled and np.linalg.cond(waves.T @ waves) < _WORST_CONDITION:
            periods.append(period)
    return periods


class _CellSums(NamedTuple):
    """Sums over the frames in which a cell is present. Each channel has its own cells.

    Attributes:
        products: (wave, cell), of each wave times the value.
        counts: of the frames themselves.
        squares: of the squared values.
    """

    products: Array
    counts: Array
    squares: Array


def fit_climatology(archive: Archive, span: range) -> Climatology:
    """Fit the climatology of every cell to the frames in `span`."""
    seconds = archive.times.values if archive.times else np.arange(archive.frames)
    periods = _periods(archive.times, seconds[span.start : span.stop])
    channels = archive.channels
    waves = _waves(seconds, periods)
    chunks = archive.in_chunks(np.array(span))
    sums = _cell_sums(archive, chunks, waves)
    products, counts, squares = sums

    used = waves[span.start : span.stop]
    weights = np.linalg.solve(used.T @ used, products)
    residuals = squares - np.einsum("wc,wc->c", weights, products)

    # A cell that only some frames have needs its own equations.
    partly = np.flatnonzero((counts > 0) & (counts < len(span)))
    if len(partly):
        grams = _gram_matrices(archive, chunks, waves, partly)
        weights[:, partly] = np.linalg.solve(grams, products.T[partly, :, None])[..., 0].T
        residuals[partly] = squares[partly] - (weights * products)[:, partly].sum(axis=0)
    weights[:, counts == 0] = np.nan

    shaped = weights.reshape(len(weights), len(channels), *archive.grid).astype(np.float32)
    return Climatology(channels, periods, shaped, _anomaly_std(residuals, sums, len(channels)))


def _cell_sums(archive: Archive, chunks: Sequence[Array], waves: Array) -> _CellSums:
    cells = len(archive.channels) * archive.grid[0] * archive.grid[1]
    products = np.zeros((waves.shape[1], cells))
    counts = np.zeros(cells, int)
    squares = np.zeros(cells)
    for chunk in chunks:
        values = archive.read(chunk, archive.channels).reshape(len(chunk), cells)
        counts += (~np.isnan(values)).sum(axis=0)
        values = np.nan_to_num(values).astype(np.float64)
        products += waves[chunk].T @ values
        squares += np.einsum("tc,tc->c", values, values)
    return _CellSums(products, counts, squares)


def _gram_matrices(archive: Archive, chunks: Sequence[Array], waves: Array, cells: Array) -> Array:
    """Return (cell, wave, wave): the products of the waves, summed where a cell is present."""
    # One pseudo-frame holds a wave that the cell's own frames cannot fix.
    damping = np.diag([0.0] + [1.0] * (waves.shape[1] - 1))
    grams = np.tile(damping, (len(cells), 1, 1))
    for chunk in chunks:
        present = ~np.isnan(archive.read(chunk, archive.channels).reshape(len(chunk), -1)[:, cells])
        grams += np.tensordot(present.T, waves[chunk, :, None] * waves[chunk, None], 1)
    return grams


def _anomaly_std(residuals: Array, sums: _CellSums, channels: int) -> Array:
    """Return the standard deviation of each channel's anomalies, or 1 if it has none."""

    def by_channel(of_cells: Array) -> Array:
        return of_cells.reshape(channels, -1).sum(axis=1)

    count = np.maximum(by_channel(sums.counts), 1)
    std = np.sqrt(np.maximum(by_channel(residuals), 0) / count)
    # What is left of a constant channel is rounding.
    scale = np.sqrt(by_channel(sums.squares) / count)
    return np.where(std > 1e-6 * scale, std, 1.0)


def as_anomalies(archive: Archive, climatology: Climatology, memory_budget: int) -> Archive:
    """The same frames, less their climatology."""
    seconds = climatology.seconds_of(archive)

    def departing(piece: Piece) -> Piece:
        variable = piece.variable
        channels = np.arange(len(variable.channels))

        def read(chosen: slice | Array) -> Array:
            frames = np.arange(variable.frames)[chosen]
            frame, channel = np.meshgrid(frames, channels, indexing="ij")
            values = variable.unpacked(frame.ravel(), channel.ravel())
            usual = climatology.at(seconds[piece.first_frame + frames], variable.channels)
            return values.reshape(usual.shape) - usual

        size = 4 * variable.frames * len(channels) * variable.grid[0] * variable.grid[1]
        storage = Storage(read, size, frames_per_chunk=1, is_mapped=False)
        anomaly = dataclasses.replace(variable, packing=Packing(), storage=storage)
        return piece._replace(variable=anomaly)

    anomalies = copy.copy(archive)
    anomalies.pieces = list(map(departing, archive.pieces))
    anomalies.plan_decoding(memory_budget)
    return anomalies
