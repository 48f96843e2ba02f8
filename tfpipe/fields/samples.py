"""From anchors to batches of input and target windows."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Columns, allocate
from tfpipe.base.recycling import Recycler
from tfpipe.fields.archive import Archive
from tfpipe.fields.planes import Requests, add_noise, crop_planes, read_planes
from tfpipe.order.hashing import derive_key, random_below, random_bits
from tfpipe.pipeline.streams import Picked


@dataclass(frozen=True, eq=False)
class Selection:
    """The frames, relative to the anchor, and the channels of the inputs or of the targets."""

    offsets: Array
    channels: Array


@dataclass(frozen=True)
class Augmentation:
    """The random changes to a training sample. By default there are none."""

    noise_std: float = 0.0
    roll: bool = False
    random_crop: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Weights:
    """Factors on the mask: for each row of the whole grid, and for each target channel."""

    rows: Array | None = None
    channels: Array | None = None


class _Corners(NamedTuple):
    """The row and the column at which each sample's crop starts."""

    top: Array
    left: Array


class _Windows(NamedTuple):
    """What was read for a batch.

    Attributes:
        values: (batch, time, channel, lat, lon).
        places: the numbers of the planes in it that were filled.
        valid: 1 where a value is present and else 0, if that was asked for.
    """

    values: Array
    places: Array
    valid: Array | None


@dataclass(frozen=True)
class SampleReader:
    """Makes `inputs` and `targets`; also the `forcings` and the `mask`, if they are asked for."""

    archive: Archive
    inputs: Selection
    targets: Selection
    forcings: Selection | None
    mean: Array
    std: Array
    size: tuple[int, int]
    static: Array
    augmentation: Augmentation
    fold_time: bool
    channels_last: bool
    mask: Weights | None
    _recyclers: dict[Selection, Recycler] = field(default_factory=lambda: defaultdict(Recycler))

    def __call__(self, picked: Picked) -> Columns:
        """Read, augment and arrange the windows of the picked anchors."""
        anchors = np.asarray(picked.columns["anchor"])
        corner = self._corners(picked.positions)
        inputs, places, _ = self._read(self.inputs, anchors, corner, spare=len(self.static))
        targets, _, valid = self._read(self.targets, anchors, corner, mask=self.mask is not None)
        if len(anchors) and self.augmentation.noise_std:
            by_sample = random_bits(derive_key(self.augmentation.seed, "noise"), picked.positions)
            planes_per_sample = len(places) // len(anchors)
            keys = random_bits(by_sample[:, None], np.arange(planes_per_sample)).ravel()
            add_noise(inputs.reshape(-1, *self.size), places, keys, self.augmentation.noise_std)
        # The static fields fill the spare channels at the end.
        for index, static in enumerate(self.static, -len(self.static)):
            planes = np.broadcast_to(static, (len(anchors), *static.shape))
            inputs[:, :, index] = crop_planes(planes, *corner, self.size)[:, None]
        batch = {"inputs": inputs, "targets": targets}
        if self.forcings:
            batch["forcings"] = self._read(self.forcings, anchors, corner).values
        if self.mask and valid is not None:
            batch["mask"] = self._weighted(valid, self.mask, corner.top)
        return {name: self._arranged(values) for name, values in batch.items()}

    def _weighted(self, valid: Array, weights: Weights, tops: Array) -> Array:
        if weights.rows is not None:
            of_crops = weights.rows[tops[:, None] + np.arange(self.size[0])]
            valid *= of_crops[:, None, None, :, None]
        if weights.channels is not None:
            valid *= np.resize(weights.channels, valid.shape[2])[:, None, None]
        return valid

    def _corners(self, positions: Array) -> _Corners:
        """Where each sample's crop starts. A roll is a crop that may wrap around."""
        chosen = self.augmentation
        height, width = self.archive.grid
        tops = height - self.size[0] + 1 if chosen.random_crop else 1
        lefts = width - self.size[1] + 1 if chosen.random_crop else 1
        if chosen.roll:
            lefts = width
        top = random_below(derive_key(chosen.seed, "top"), positions, tops)
        left = random_below(derive_key(chosen.seed, "left"), positions, lefts)
        return _Corners(top, left)

    def _read(
        self,
        selection: Selection,
        anchors: Array,
        corner: _Corners,
        spare: int = 0,
        mask: bool = False,
    ) -> _Windows:
        """Read (batch, time, channel + spare, lat, lon), and leave the spare channels unfilled.

        With `fold_time`, the time axis has length 1 and all frames lie along the channels.
        """
        frames, channels = np.broadcast_arrays(selection.offsets[:, None], selection.channels)
        if self.fold_time:
            frames = frames.reshape(1, -1)
            channels = channels.reshape(1, -1)
        shape: tuple[int, ...] = (len(anchors), len(frames), frames.shape[1] + spare)
        places = np.arange(np.prod(shape)).reshape(shape)[:, :, : frames.shape[1]]
        anchor, top, left = (values[:, None, None] for values in (anchors, *corner))
        by_plane = np.broadcast_arrays(places, anchor + frames, channels, top, left)
        requests = Requests(*map(np.ravel, by_plane))
        planes = (int(np.prod(shape)), *self.size)
        buffer = self._recyclers[selection].allocate_bytes(4 * int(np.prod(planes)))
        out = buffer.view(np.float32).reshape(planes)
        valid = allocate(out.shape, np.float32) if mask else None
        read_planes(self.archive, requests, self.mean, self.std, out, valid)
        shape += self.size
        if valid is not None:
            valid = valid.reshape(shape)
        return _Windows(out.reshape(shape), requests.place, valid)

    def _arranged(self, values: Array) -> Array:
        """Drop a folded time axis and move the channels last, where these are asked for."""
        if self.fold_time:
            values = values[:, 0]
        if not self.channels_last:
            return values
        moved = np.moveaxis(values, -3, -1)
        out = allocate(moved.shape, np.float32)
        for row in range(moved.shape[-3]):  # a row at a time stays in the cache
            out[..., row, :, :] = moved[..., row, :, :]
        return out
