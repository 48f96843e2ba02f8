"""`FieldDataset`: windows of gridded fields as a `tf.data.Dataset`."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, check_choice, check_integer, check_number
from tfpipe.fields.archive import Archive, open_archive
from tfpipe.fields.samples import Augmentation, SampleReader, Selection, Weights
from tfpipe.fields.static import static_fields, warn_of_unused
from tfpipe.fields.statistics import ArrayOrFile, ByChannel, Statistic, channel_statistics
from tfpipe.fields.weights import row_weights, target_weights
from tfpipe.pipeline.dataset import Batch, SourceDataset
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.paths import Paths

if TYPE_CHECKING:
    import xarray as xr

logger = logging.getLogger(__name__)


_MOST_FRAMES = 2**20


@describe_shared_words
class FieldDataset(SourceDataset):
    """A `tf.data.Dataset` of `(inputs, targets)` windows of gridded fields, in float32.

    For an anchor `t` the inputs are the frames `t - n_history * dt, ..., t`, and the targets
    `t + dt, ..., t + n_future * dt`, each of shape (batch, time, channel, lat, lon). The anchors
    are exactly those whose window fits.

    Args:
        paths: NetCDF files, Zarr stores or an `xarray.Dataset`, with a channel for each variable
            and level; or HDF5 files with `fields` of shape (time, channel, lat, lon).
        batch_size: the samples in a global batch.
        in_channels, out_channels: numbers or names, in any order; by default all. The name of a
            variable stands for all its levels.
        forcings: input channels that are given, and not forecast. The first item of a batch is then
            a pair: the inputs, and the forcings at the times of the targets, for a roll-out.
        dt, n_history, n_future: the window, in frames.
        crop: `(lat, lon)` points to keep, from the first corner.
        normalize: whether to z-score each channel. Missing values are 0 either way.
        mean, std: arrays or `.npy` files of shape (C,) or (1, C, 1, 1) over all stored channels,
            or dicts by name. Any others are computed. They are exposed as `.mean` and `.std`.
        noise_std: Gaussian noise on the training inputs, in normalised units.
        roll: whether to roll each training sample by a random longitude.
        random_crop: whether to place each training crop at random.
        static: fields to append to the inputs. Arrays, `DataArray`s and `.npy` files stay as they
            are. Stored variables without a time, by name or in a NetCDF file, are z-scored.
        grid: whether to append two channels that run from -1 to 1 along latitude and longitude.
        mask: whether to yield a third item, which is 1 where a target is present and else 0.
        area_weighted: whether to yield that item times each cell's area, whose mean is 1.
        channel_weights: `{name: weight}`, to yield it times these.
        continuous: whether windows may cross from one file into the next.
        frames: `(start, stop)`, the frames of all files together to use.
        dates: the same as `(first, last)`, such as `("1979", "2015-06")`. Both are included.
        fold_time: whether to fold time into the channels, oldest first.
        channels_last: whether to put the channels last.
        memory_budget: compressed files are kept decoded if together they fit these bytes.
        {shared words}

    Attributes:
        channels, in_channels, out_channels, forcings: their names.
        anchors: the frame of each sample's latest input.
        times: the time of every frame, or `None` if the files have none.
        coordinates: the values along the two axes of the whole grid, by their names.

    Example:
        train = FieldDataset("era5/train", 8, crop=(120, 240), mean="means.npy", std="stds.npy")
    """

    def __init__(
        self,
        paths: "Paths | xr.Dataset | Archive",
        batch_size: int,
        *,
        in_channels: Sequence[int | str] | None = None,
        out_channels: Sequence[int | str] | None = None,
        forcings: Sequence[int | str] | None = None,
        dt: int = 1,
        n_history: int = 0,
        n_future: int = 1,
        crop: tuple[int, int] | None = None,
        normalize: bool = True,
        mean: Statistic | None = None,
        std: Statistic | None = None,
        noise_std: float = 0.0,
        roll: bool = False,
        random_crop: bool = False,
        static: ArrayOrFile | Sequence[ArrayOrFile] | None = None,
        grid: bool = False,
        mask: bool = False,
        area_weighted: bool = False,
        channel_weights: Mapping[str, float] | None = None,
        continuous: bool = False,
        frames: tuple[int, int] | None = None,
        dates: tuple[object, object] | None = None,
        fold_time: bool = False,
        channels_last: bool = False,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        memory_budget: int = 2**28,
        on_error: str = "raise",
    ) -> None:
        options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
        archive = open_archive(paths, options.memory_budget)
        dt = check_integer("dt", dt, 1, _MOST_FRAMES)
        n_history = check_integer("n_history", n_history, 0, _MOST_FRAMES)
        past = np.arange(-n_history, 1) * dt
        n_future = check_integer("n_future", n_future, 1, _MOST_FRAMES)
        future = np.arange(1, n_future + 1) * dt
        catalogue = archive.catalogue
        roles = catalogue.roles(in_channels, out_channels, forcings)
        self.channels = archive.channels
        self.in_channels, self.out_channels, self.forcings = roles
        used = _used_frames(archive, frames, dates)
        self.times = archive.times.dates() if archive.times else None
        self.coordinates = {axis.name: axis.labels for axis in archive.horizontal}
        self.anchors = archive.anchors(-past[0], future[-1], continuous, used)

        noise_std = check_number("noise_std", noise_std, zero=True)
        augmentation = Augmentation(noise_std, roll, random_crop, options.seed)
        size = _pair("crop", crop, 1, archive.grid, archive) or archive.grid
        fields = static_fields(static, grid, archive, normalize)
        if archive is not paths:  # or whoever opened it has done so
            warn_of_unused(static, archive)
        self.mean, self.std = _statistics(archive, used, normalize, mean, std, options.training)
        weights = Weights(
            row_weights(archive) if area_weighted else None,
            target_weights(archive, roles.outputs, channel_weights) if channel_weights else None,
        )
        forced = None
        if roles.forcings:
            forced = Selection(future, catalogue.numbers("forcings", roles.forcings))
        self._reader = SampleReader(
            archive=archive,
            inputs=Selection(past, catalogue.numbers("in_channels", roles.inputs)),
            targets=Selection(future, catalogue.numbers("out_channels", roles.outputs)),
            forcings=forced,
            mean=np.asarray(self.mean),
            std=np.asarray(self.std),
            size=size,
            static=fields,
            augmentation=augmentation if options.training else Augmentation(),
            fold_time=fold_time,
            channels_last=channels_last,
            mask=weights if mask or area_weighted or channel_weights else None,
        )
        source = ArraySource({"anchor": self.anchors}, archive.name)
        super().__init__(source, options, batch_size, self._reader, _as_tuple)

    def denormalize(self, values: ArrayLike, of: str = "targets") -> Array:
        """Return `"targets"`, predictions like them, or `"inputs"` in the units of the files."""
        reader = self._reader
        values = np.asarray(values)
        selection = getattr(reader, check_choice("of", of, ("inputs", "targets")))
        folded_frames = len(selection.offsets) if reader.fold_time else 1
        channels = np.tile(selection.channels, folded_frames)
        static = len(reader.static) if of == "inputs" else 0
        shape = (-1,) if reader.channels_last else (-1, 1, 1)
        if values.ndim < len(shape) or values.shape[-len(shape)] != len(channels) + static:
            raise DataError(
                f"Values of shape {values.shape} lack the {len(channels) + static} channels "
                f"of the {of}."
            )
        std = np.append(self.std[channels], [1] * static)
        mean = np.append(self.mean[channels], [0] * static)
        return np.asarray(values * std.reshape(shape) + mean.reshape(shape))


def _as_tuple(batch: dict[str, tf.Tensor]) -> Batch:
    inputs = (batch["inputs"], batch["forcings"]) if "forcings" in batch else batch["inputs"]
    if "mask" in batch:
        return inputs, batch["targets"], batch["mask"]
    return inputs, batch["targets"]


def _used_frames(archive: Archive, frames: object, dates: object) -> range:
    """Return the frames that `frames` or `dates` choose, by default all."""
    if dates is None:
        span = _pair("frames", frames, 0, (archive.frames, archive.frames), archive)
        return range(archive.frames) if span is None else range(*span)
    if frames is not None or not isinstance(dates, tuple | list) or len(dates) != 2:
        raise ConfigError(f"dates must be a first and a last date, without frames; got {dates!r}.")
    return range(*archive.frames_of_period("dates", dates))


def _pair(
    setting: str, value: object, least: int, most: tuple[int, ...], archive: Archive
) -> tuple[int, int] | None:
    """Check an optional pair of integers, each from `least` up to its entry of `most`."""
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ConfigError(f"{setting} must be a pair of numbers, got {value!r}.")
    first, second = (check_integer(setting, number, least) for number in value)
    if first > most[0] or second > most[1]:
        raise DataError(f"{setting} is {tuple(value)}, but {archive.name} allows at most {most}.")
    return first, second


def _statistics(
    archive: Archive,
    frames: range,
    normalize: bool,
    mean: Statistic | None,
    std: Statistic | None,
    training: bool,
) -> tuple[Array, Array]:
    """Return the mean and standard deviation by which each stored channel is normalised."""
    if not normalize:
        return np.zeros(len(archive.channels)), np.ones(len(archive.channels))

    def compute() -> tuple[Array, Array]:
        if not training:
            logger.warning(
                "Normalising validation data by its own statistics. Pass train.mean and train.std."
            )
        return archive.statistics(frames)

    means, spreads = channel_statistics(archive, mean, std, compute)
    spreads = np.where(spreads > 0, spreads, 1.0)  # a constant channel becomes 0
    return ByChannel.of(means, archive.channels), ByChannel.of(spreads, archive.channels)
