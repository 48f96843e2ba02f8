"""Reading (lat, lon) planes into a batch: cropped, rolled and normalised while in cache."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfpipe.base.arrays import Array
from tfpipe.fields.archive import Archive, Piece
from tfpipe.fields.standardising import standardise
from tfpipe.order.hashing import random_bits

_TILE_BYTES = 2**21


class Requests(NamedTuple):
    """The planes to read: each one's place in the output, frame, channel and crop corner."""

    place: Array
    frame: Array
    channel: Array
    top: Array
    left: Array


def crop_planes(planes: Array, top: Array, left: Array, size: tuple[int, ...]) -> Array:
    """Cut `size` out of each plane. Longitude wraps around."""
    if not top.any() and not left.any():
        return planes[:, : size[0], : size[1]]
    beyond = int(left.max()) + size[1] - planes.shape[2]
    if beyond > 0:
        planes = np.concatenate([planes, planes[:, :, :beyond]], axis=2)
    return sliding_window_view(planes, size, axis=(1, 2))[np.arange(len(planes)), top, left]


def read_planes(
    archive: Archive, requests: Requests, mean: Array, std: Array, out: Array, valid: Array | None
) -> None:
    """Fill `out` with z-scores, 0 where missing, and `valid` with where they are not."""
    for piece in archive.pieces:
        frame = requests.frame - piece.first_frame
        variable = piece.variable
        channel = requests.channel - piece.first_channel
        inside = (
            (frame >= 0)
            & (frame < variable.frames)
            & (channel >= 0)
            & (channel < len(variable.channels))
        )
        if inside.any():
            of_piece = Requests(*(column[inside] for column in requests))
            _read_piece(piece, of_piece, mean, std, out, valid)


def _read_piece(
    piece: Piece, requests: Requests, mean: Array, std: Array, out: Array, valid: Array | None
) -> None:
    """Do the work of `read_planes` for requests that all lie in one piece.

    Plain float32 goes through a compiled loop, and all else through numpy, a tile at a time.
    """
    variable = piece.variable
    packing = variable.packing
    stored, index = variable.planes(
        requests.frame - piece.first_frame, requests.channel - piece.first_channel
    )
    # Unpacking and normalising are one subtraction and one product.
    dtype = np.promote_types(stored.dtype, np.float32)
    centres = (mean - packing.offset) / packing.scale
    factors = packing.scale / std
    centre = centres[requests.channel, None, None].astype(dtype)
    factor = factors[requests.channel, None, None].astype(np.float32)
    is_plain = stored.dtype == np.float32 and stored.flags.c_contiguous and stored.flags.aligned
    if is_plain and valid is None and len(packing.fills) <= 1:
        missing = np.array([*packing.valid, *packing.fills, np.nan], np.float32)
        where = (index, requests.place, requests.top, requests.left)
        numbers = (np.ascontiguousarray(column, np.int64) for column in where)
        standardise(stored, *numbers, centre.ravel(), factor.ravel(), missing, out)
        return
    step = max(1, _TILE_BYTES // out[0].nbytes)
    for start in range(0, len(index), step):
        tile = slice(start, start + step)
        source = _as_slice(index[tile])
        place = _as_slice(requests.place[tile])
        planes = crop_planes(stored[source], requests.top[tile], requests.left[tile], out.shape[1:])
        values = out[place]
        with np.errstate(all="ignore"):
            np.subtract(planes, centre[tile], out=values, casting="same_kind")
            values *= factor[tile]
            if packing.masks:
                np.copyto(values, np.nan, where=packing.is_missing(planes))
        present = np.isfinite(values)
        if not present.all():
            np.copyto(values, 0, where=~present)
        if not isinstance(place, slice):
            out[place] = values
        if valid is not None:
            valid[place] = present


def _as_slice(indices: Array) -> slice | Array:
    """A slice where the indices are consecutive, because that needs no copy."""
    consecutive = (indices[1:] - indices[:-1] == 1).all()
    return slice(indices[0], indices[-1] + 1) if consecutive else indices


def add_noise(planes: Array, places: Array, keys: Array, std: float) -> None:
    """Add Gaussian noise to some planes, each from its own key, by the Box-Muller transform."""
    size = planes[0].size
    counters = np.arange((size + 1) // 2)
    step = max(1, _TILE_BYTES // 8 // planes[0].nbytes)
    for start in range(0, len(places), step):
        tile = slice(start, start + step)
        bits = random_bits(keys[tile, None], counters)
        # The high 24 bits give the radius, and the low 32 the angle.
        uniform = (bits >> np.uint64(40)).astype(np.int32).astype(np.float32)
        radius = std * np.sqrt(-2 * np.log((uniform + 1) * np.float32(2**-24)))
        angle = bits.astype(np.int32).astype(np.float32) * np.float32(np.pi * 2**-31)
        noise = np.concatenate([radius * np.cos(angle), radius * np.sin(angle)], axis=1)[:, :size]
        planes[_as_slice(places[tile])] += noise.reshape(-1, *planes.shape[1:])
