"""From anchors to batches of input and target windows."""

from collections import defaultdict
from dataclasses import dataclass, field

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
    noise_std: float = 0.0
    roll: bool = False
    random_crop: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Weights:
    """Factors on the mask: for each row of the whole grid, and for each target channel."""

    rows: Array | None = None
    channels: Array | None = None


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
        anchors = np.asarray(picked.columns["anchor"])
        corner = self._corners(picked.positions)
        inputs, places, _ = self._read(self.inputs, anchors, corner, len(self.static), False)
        targets, _, valid = self._read(self.targets, anchors, corner, 0, self.mask is not None)
        if len(anchors) and self.augmentation.noise_std:
            by_sample = random_bits(derive_key(self.augmentation.seed, "noise"), picked.positions)
            keys = random_bits(by_sample[:, None], np.arange(len(places) // len(anchors))).ravel()
            add_noise(inputs.reshape(-1, *self.size), places, keys, self.augmentation.noise_std)
        for index, static in enumerate(self.static, -len(self.static)):
            planes = np.broadcast_to(static, (len(anchors), *static.shape))
            inputs[:, :, index] = crop_planes(planes, *corner, self.size)[:, None]
        batch = {"inputs": inputs, "targets": targets}
        if self.forcings:
            batch["forcings"] = self._read(self.forcings, anchors, corner, 0, False)[0]
        if self.mask and valid is not None:
            batch["mask"] = self._weighted(valid, self.mask, corner[0])
        return {name: self._arranged(values) for name, values in batch.items()}

    def _weighted(self, valid: Array, weights: Weights, tops: Array) -> Array:
        if weights.rows is not None:
            of_crops = weights.rows[tops[:, None] + np.arange(self.size[0])]
            valid *= of_crops[:, None, None, :, None]
        if weights.channels is not None:
            valid *= np.resize(weights.channels, valid.shape[2])[:, None, None]
        return valid

    def _corners(self, positions: Array) -> tuple[Array, Array]:
        """Where each sample's crop starts. A roll is a crop that may wrap around."""
        chosen = self.augmentation
        height, width = self.archive.grid
        tops = height - self.size[0] + 1 if chosen.random_crop else 1
        lefts = width if chosen.roll else width - self.size[1] + 1 if chosen.random_crop else 1
        top = random_below(derive_key(chosen.seed, "top"), positions, tops)
        return top, random_below(derive_key(chosen.seed, "left"), positions, lefts)

    def _read(
        self,
        selection: Selection,
        anchors: Array,
        corner: tuple[Array, Array],
        spare: int,
        mask: bool,
    ) -> tuple[Array, Array, Array | None]:
        """Read (batch, time, channel + spare, lat, lon); folded, time is 1 and in the channels."""
        frames, channels = np.broadcast_arrays(selection.offsets[:, None], selection.channels)
        if self.fold_time:
            frames = frames.reshape(1, -1)
            channels = channels.reshape(1, -1)
        shape: tuple[int, ...] = (len(anchors), len(frames), frames.shape[1] + spare)
        places = np.arange(np.prod(shape)).reshape(shape)[:, :, : frames.shape[1]]
        anchor, top, left = (values[:, None, None] for values in (anchors, *corner))
        requests = Requests(
            *map(np.ravel, np.broadcast_arrays(places, anchor + frames, channels, top, left))
        )
        planes = (int(np.prod(shape)), *self.size)
        buffer = self._recyclers[selection].allocate_bytes(4 * int(np.prod(planes)))
        out = buffer.view(np.float32).reshape(planes)
        valid = allocate(out.shape, np.float32) if mask else None
        read_planes(self.archive, requests, self.mean, self.std, out, valid)
        shape += self.size
        return out.reshape(shape), requests.place, None if valid is None else valid.reshape(shape)

    def _arranged(self, values: Array) -> Array:
        values = values[:, 0] if self.fold_time else values
        if not self.channels_last:
            return values
        moved = np.moveaxis(values, -3, -1)
        out = allocate(moved.shape, np.float32)
        for row in range(moved.shape[-3]):  # a row at a time stays in the cache
            out[..., row, :, :] = moved[..., row, :, :]
        return out
