"""All files as one series of frames with named channels, and the windows that fit into it."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, listing, suggest
from tfpipe.base.moments import Moments
from tfpipe.fields.times import gaps
from tfpipe.fields.variables import Variable, find_variables
from tfpipe.sources.paths import detect_format
from tfpipe.sources.threads import parallel_map

_SCAN_BYTES = 2**22


class Piece(NamedTuple):
    """A variable, and where its frames and channels start in the archive."""

    variable: Variable
    first_frame: int
    first_channel: int


class Archive:
    """Variables of one name follow each other in time; different ones lie side by side."""

    def __init__(self, paths: Sequence[Path], memory_budget: int) -> None:
        tracks: dict[str, list[Variable]] = {}
        for path in paths:
            if detect_format(path) != "HDF5":
                raise DataError(f"{path} is no HDF5 or NetCDF4 file.")
            for variable in find_variables(path):
                tracks.setdefault(variable.key, []).append(variable)
        self.name = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self.channels: list[str] = []
        self.pieces: list[Piece] = []
        first = next(iter(tracks.values()))
        for track in tracks.values():
            if all(variable.is_dated for variable in track):
                track.sort(
                    key=lambda variable: (
                        variable.times[:1].tolist() if variable.times is not None else []
                    )
                )
            _check_track(track, first)
            starts = np.cumsum([0, *(variable.frames for variable in track)]).tolist()
            self.pieces += [
                Piece(*pair, len(self.channels)) for pair in zip(track, starts, strict=False)
            ]
            self.channels += track[0].channels
        self.grid: tuple[int, int] = first[0].grid
        self.frames = sum(variable.frames for variable in first)
        self._times = _times(first)
        # Times without an origin, such as 0, 6, 12 in every file, say nothing about other files.
        self.dates = self._times if all(variable.is_dated for variable in first) else None
        self._plan_decoding(memory_budget)

    def _plan_decoding(self, memory_budget: int) -> None:
        chunked = [piece.variable for piece in self.pieces if not piece.variable.is_mapped]
        fits = sum(variable.bytes for variable in chunked) <= memory_budget
        for variable in chunked:
            variable.keep_decoded = fits
        if not fits and (
            slow := [variable for variable in chunked if variable.frames_per_chunk > 16]
        ):
            warnings.warn(
                f"{slow[0].path} exceeds memory_budget and has "
                f"{slow[0].frames_per_chunk} frames per "
                "chunk, all of which every sample must decode. Rechunk it by frame.",
                stacklevel=4,
            )

    def channel_numbers(self, setting: str, chosen: Any) -> Array:
        """Resolve channels given by number or name; all for `None`."""
        if chosen is None:
            return np.arange(len(self.channels))
        numbers = []
        for channel in [chosen] if isinstance(chosen, str | Integral) else chosen:
            if isinstance(channel, Integral) and 0 <= int(channel) < len(self.channels):
                numbers.append(int(channel))
            elif channel in self.channels:
                numbers.append(self.channels.index(str(channel)))
            else:
                hint = f" {suggest(channel, self.channels)}" if isinstance(channel, str) else ""
                raise DataError(
                    f"{setting}: {self.name} has {len(self.channels)} channels, and no "
                    f"{channel!r}.{hint}"
                )
        if not numbers:
            raise ConfigError(f"{setting} is empty. Name at least one channel.")
        return np.array(numbers)

    def anchors(self, before: int, after: int, continuous: bool, frames: range) -> Array:
        """The frames that have `before` frames behind and `after` ahead, without a break."""
        breaks = [frames.start, frames.stop, *([] if self._times is None else gaps(self._times))]
        for piece in () if continuous else self.pieces:
            breaks.append(piece.first_frame)
            if piece.variable.frames <= before + after:
                raise DataError(
                    f"{piece.variable.path} has {piece.variable.frames} frames, but a window spans "
                    f"{before + after + 1}. Shorten the window, or pass continuous=True."
                )
        edges = np.unique(np.clip(breaks, frames.start, frames.stop)).tolist()
        runs = [np.arange(start + before, stop - after) for start, stop in pairwise(edges)]
        if not sum(map(len, runs)):
            raise DataError(
                f"{self.name}: no window of {before + after + 1} frames fits into frames "
                f"{frames.start} to {frames.stop - 1} without crossing a gap."
            )
        return np.concatenate(runs)

    def statistics(self, frames: range) -> tuple[Array, Array]:
        """The mean and standard deviation of each channel's present values, in one pass."""
        total = Moments(len(self.channels))
        for piece in self.pieces:
            variable = piece.variable
            channels = slice(piece.first_channel, piece.first_channel + len(variable.channels))
            for moments in parallel_map(partial(_moments, variable), list(_ranges(piece, frames))):
                count, mean, squares = (np.zeros_like(values) for values in vars(total).values())
                count[channels], mean[channels] = (
                    moments.count,
                    moments.mean * variable.scale + variable.offset,
                )
                squares[channels] = moments.squares * variable.scale**2
                total.merge(count, mean, squares)
        return total.mean, total.std


def _ranges(piece: Piece, frames: range) -> Iterator[range]:
    variable = piece.variable
    chunks = _SCAN_BYTES * variable.frames // max(1, variable.bytes) // variable.frames_per_chunk
    step = max(1, chunks) * variable.frames_per_chunk
    start, stop = (
        max(0, frames.start - piece.first_frame),
        min(variable.frames, frames.stop - piece.first_frame),
    )
    return (range(first, min(first + step, stop)) for first in range(start, stop, step))


def _moments(variable: Variable, frames: range) -> Moments:
    stored, moments = variable.read(frames.start, frames.stop), Moments(len(variable.channels))
    present = np.isfinite(stored)
    moments.add(stored, present & ~variable.is_fill(stored) if len(variable.fills) else present)
    return moments


def _times(track: Sequence[Variable]) -> Array | None:
    known = [variable.times for variable in track if variable.times is not None]
    return np.concatenate(known) if len(known) == len(track) else None


def _check_track(track: Sequence[Variable], first: Sequence[Variable]) -> None:
    reference = first[0]
    for variable in track:
        pair = f"{variable.path} ({variable.key}) and {reference.path} ({reference.key})"
        if variable.grid != reference.grid:
            raise DataError(f"{pair} differ in their grids: {variable.grid} and {reference.grid}.")
        axes = zip(variable.coordinates, reference.coordinates, strict=False)
        if not all(np.allclose(one, other, atol=1e-4) for one, other in axes):
            raise DataError(f"{pair} differ in their grids: the coordinates are not the same.")
        if variable.channels != track[0].channels:
            raise DataError(
                f"{variable.path} has {len(variable.channels)} channels "
                f"({listing(variable.channels, 5)}), but {track[0].path} has "
                f"{len(track[0].channels)} ({listing(track[0].channels, 5)})."
            )
    lengths = [sum(variable.frames for variable in variables) for variables in (track, first)]
    times, expected = _times(track), _times(first)
    if lengths[0] != lengths[1] or not (
        times is None or expected is None or np.array_equal(times, expected)
    ):
        raise DataError(
            f"{track[0].path} ({track[0].key}, {lengths[0]} frames) and {reference.path} "
            f"({reference.key}, {lengths[1]} frames) do not cover the same times."
        )
