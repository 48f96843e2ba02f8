"""All files as one series of frames with named channels, and the windows that fit into it."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.base.moments import Moments
from tfpipe.fields.agreement import check_track, joined_times
from tfpipe.fields.channels import Channels
from tfpipe.fields.files import contents_of, nothing_to_forecast, read_contents
from tfpipe.fields.times import date_parts, gaps
from tfpipe.fields.variables import Variable
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import find_files
from tfpipe.sources.threads import parallel_map

if TYPE_CHECKING:
    import xarray as xr

Gridded: TypeAlias = Union[Sequence[Location], "xr.Dataset"]

_SCAN_BYTES = 2**22
_CHUNK_BYTES = 2**25


class Piece(NamedTuple):
    """A variable, and where its frames and channels start in the archive."""

    variable: Variable
    first_frame: int
    first_channel: int


class Archive:
    """The variables of some files, as one series of frames with named channels.

    Variables of one name follow each other in time; different ones lie side by side. With `only`,
    variables that have none of these channels are left out, and the others come in that order.

    Attributes:
        tracks: for each variable, its files in the order of time.
        catalogue: finds channels by their names or those of their variables.
        timeless: the variables on the grid that have no time, and so are no channels.
    """

    def __init__(self, data: Gridded, memory_budget: int, only: Sequence[str] = ()) -> None:
        if isinstance(data, Sequence):
            self.name = str(data[0])
            if len(data) > 1:
                self.name += f" and {len(data) - 1} more"
            contents = list(map(read_contents, data))
        else:
            self.name = "the xarray.Dataset"
            contents = [contents_of(data, self.name)]
        variables = [variable for each in contents for variable in each.variables]
        self.timeless = {key: one for each in contents for key, one in each.timeless.items()}
        if not variables:
            raise nothing_to_forecast(
                self.name, (f"{key}, without a time" for key in self.timeless)
            )
        self.tracks = _chosen_tracks(variables, only)
        _refuse_repeated_channels(self.tracks)
        self.channels: list[str] = []
        self.pieces: list[Piece] = []
        first = self.tracks[0]
        for track in self.tracks:
            check_track(track, first)
            first_frame = 0
            for variable in track:
                self.pieces.append(Piece(variable, first_frame, len(self.channels)))
                first_frame += variable.frames
            self.channels += track[0].channels
        owners = {name: track[0].key for track in self.tracks for name in track[0].channels}
        self.catalogue = Channels(owners, self.channels, self.name)
        self.grid = first[0].grid
        self.horizontal = first[0].horizontal
        self.frames = sum(variable.frames for variable in first)
        self.times = joined_times(first)
        # Times without an origin, such as 0, 6, 12 in every file, say nothing about other files.
        self.dates = self.times.values if self.times and self.times.calendar else None
        self.plan_decoding(memory_budget)

    def plan_decoding(self, memory_budget: int) -> None:
        """Keep all chunked variables decoded if together they fit the budget, and else none."""
        chunked = [piece.variable for piece in self.pieces if not piece.variable.storage.is_mapped]
        fits = sum(variable.storage.bytes for variable in chunked) <= memory_budget
        for variable in chunked:
            variable.keep_decoded = fits
        if fits:
            return
        slow = [variable for variable in chunked if variable.storage.frames_per_chunk > 16]
        if slow:
            warnings.warn(
                f"{slow[0].path} exceeds memory_budget and has "
                f"{slow[0].storage.frames_per_chunk} frames per "
                "chunk, all of which every sample must decode. Rechunk it by frame.",
                stacklevel=4,
            )

    def frames_of_period(self, setting: str, period: Sequence[object]) -> tuple[int, int]:
        """The range of frames from the first date of a period through its last."""
        if self.times is None or self.dates is None:
            raise DataError(f"{setting}: {self.name} has no dates.")
        # Without any part, a date is an open end.
        ends = [() if date is None else date_parts(date) for date in (period[0], period[-1])]
        start, stop = self.times.frames_between(*ends)
        if start >= stop:
            first, last = self.times._replace(values=self.dates[[0, -1]]).dates()
            raise DataError(
                f"{setting}: no frame lies between {period[0]} and {period[-1]}. {self.name} runs "
                f"from {first} to {last}."
            )
        return start, stop

    def anchors(self, before: int, after: int, continuous: bool, frames: range) -> Array:
        """The frames that have `before` frames behind and `after` ahead, without a break."""
        breaks = [frames.start, frames.stop]
        if self.times:
            breaks.extend(gaps(self.times.values))
        if not continuous:
            for piece in self.pieces:
                breaks.append(piece.first_frame)
                if piece.variable.frames <= before + after:
                    raise DataError(
                        f"{piece.variable.path} has {piece.variable.frames} frames, but a window "
                        f"spans {before + after + 1}. Shorten the window, or pass continuous=True."
                    )
        edges = np.unique(np.clip(breaks, frames.start, frames.stop)).tolist()
        runs = [np.arange(start + before, stop - after) for start, stop in pairwise(edges)]
        if not sum(map(len, runs)):
            raise DataError(
                f"{self.name}: no window of {before + after + 1} frames fits into frames "
                f"{frames.start} to {frames.stop - 1} without crossing a gap."
            )
        return np.concatenate(runs)

    def read(self, frames: Array, channels: Sequence[str]) -> Array:
        """Read (frame, channel, lat, lon) in the files' units, with NaN where missing."""
        out = np.empty((len(frames), len(channels), *self.grid), np.float32)
        numbers = self.catalogue.numbers("channels", channels)
        for variable, first_frame, first_channel in self.pieces:
            frame, channel = np.meshgrid(
                frames - first_frame, numbers - first_channel, indexing="ij"
            )
            inside = (frame >= 0) & (frame < variable.frames)
            inside &= (channel >= 0) & (channel < len(variable.channels))
            if inside.any():
                out[inside] = variable.unpacked(frame[inside], channel[inside])
        return out

    def in_chunks(self, frames: Array, copies: int = 1) -> list[Array]:
        """Cut `frames` so that this many copies of each piece are small enough to hold."""
        frame_bytes = 4 * len(self.channels) * self.grid[0] * self.grid[1]
        step = max(1, _CHUNK_BYTES // (frame_bytes * copies))
        return [frames[start : start + step] for start in range(0, len(frames), step)]

    def statistics(self, frames: range) -> tuple[Array, Array]:
        """The mean and standard deviation of each channel's present values, in one pass."""
        total = Moments(len(self.channels))
        for piece in self.pieces:
            variable = piece.variable
            channels = slice(piece.first_channel, piece.first_channel + len(variable.channels))
            for moments in parallel_map(partial(_moments, variable), list(_ranges(piece, frames))):
                count = np.zeros_like(total.count)
                mean = np.zeros_like(total.mean)
                squares = np.zeros_like(total.squares)
                count[channels] = moments.count
                mean[channels] = moments.mean * variable.packing.scale + variable.packing.offset
                squares[channels] = moments.squares * variable.packing.scale**2
                total.merge(count, mean, squares)
        return total.mean, total.std


def open_archive(data: Any, memory_budget: int, only: Sequence[str] = ()) -> Archive:
    """Open paths, an `xarray.Dataset` or a `DataArray`. An archive is returned as it is."""
    if isinstance(data, Archive):
        return data
    if hasattr(data, "dims"):
        content = data if hasattr(data, "data_vars") else data.to_dataset(name=data.name or "0")
        return Archive(content, memory_budget, only)
    return Archive([file.path for file in find_files(data)], memory_budget, only)


def _refuse_repeated_channels(tracks: Sequence[Sequence[Variable]]) -> None:
    counts = Counter(name for track in tracks for name in track[0].channels)
    for name, count in counts.items():
        if count > 1:
            holders = " and ".join(str(track[0]) for track in tracks if name in track[0].channels)
            raise DataError(
                f"{holders} both give the channel {name!r}. The files of one variable need the "
                "same levels, in the same order."
            )


def _ranges(piece: Piece, frames: range) -> Iterator[range]:
    """Cut the piece's share of the archive's `frames` into ranges of its own to scan at once."""
    variable = piece.variable
    frames_per_chunk = variable.storage.frames_per_chunk
    frames_per_scan = _SCAN_BYTES * variable.frames // max(1, variable.storage.bytes)
    step = max(1, frames_per_scan // frames_per_chunk) * frames_per_chunk
    start = max(0, frames.start - piece.first_frame)
    stop = min(variable.frames, frames.stop - piece.first_frame)
    return (range(first, min(first + step, stop)) for first in range(start, stop, step))


def _moments(variable: Variable, frames: range) -> Moments:
    """Return the moments of the present values in some frames, in stored units."""
    stored = variable.read(slice(frames.start, frames.stop))
    moments = Moments(len(variable.channels))
    present = np.isfinite(stored)
    if variable.packing.masks:
        present &= ~variable.packing.is_missing(stored)
    moments.add(stored, present)
    return moments


def _chosen_tracks(variables: Sequence[Variable], only: Sequence[str]) -> list[list[Variable]]:
    """Return the tracks that have `only` these channels, in their order; all if none has any."""
    wanted = [variable for variable in variables if set(variable.channels) & set(only)]
    tracks = _tracks(wanted or variables)
    places = {name: place for place, name in enumerate(only)}
    tracks.sort(key=lambda track: places.get(track[0].channels[0], len(places)))
    return tracks


def _tracks(variables: Sequence[Variable]) -> list[list[Variable]]:
    """The files of each variable in the order of time. Its levels may come in separate files."""
    tracks: dict[tuple[str, ...], list[Variable]] = {}
    for variable in variables:
        key = tuple(variable.channels) if variable.levels else (variable.key,)
        tracks.setdefault(key, []).append(variable)
    for track in tracks.values():
        if all(variable.is_dated for variable in track):
            track.sort(key=_first_time)
    return list(tracks.values())


def _first_time(variable: Variable) -> list[float]:
    """Return the first time in a list, which is empty for a file without frames."""
    return variable.times.values[:1].tolist() if variable.times else []
