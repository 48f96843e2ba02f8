"""Which frames train, which choose the epoch, and which are held out."""

from typing import NamedTuple

import numpy as np

from tfpipe.base.errors import DataError, blaming
from tfpipe.fields.agreement import check_calendars, check_grids, check_meaning
from tfpipe.fields.archive import Archive
from tfpipe.fields.settings import FieldSettings


class Frames(NamedTuple):
    archive: Archive
    span: tuple[int, int]


class Splits(NamedTuple):
    """`known` are all but the held-out frames. Without a stopping fraction, those stop."""

    known: Frames
    training: Frames
    stopping: Frames
    held_out: Frames


def split_frames(settings: FieldSettings, train: Archive, valid: Archive | None) -> Splits:
    data, training = settings.data, settings.training
    before, after = data.n_history * data.dt, data.n_future * data.dt
    if valid:
        _check_apart(train, valid)
        known, held_out = Frames(train, (0, train.frames)), Frames(valid, (0, valid.frames))
    else:
        end = round(train.frames * (1 - training.validation_fraction))
        known, held_out = Frames(train, (0, end)), Frames(train, (end, train.frames))
    for name, frames in (("The training frames", known), ("The held-out frames", held_out)):
        with blaming(name):
            frames.archive.anchors(before, after, data.continuous, range(*frames.span))
    if not training.stopping_fraction:
        return Splits(known, known, held_out, held_out)
    anchors = train.anchors(before, after, data.continuous, range(*known.span))
    # The first window that stops may look back on frames that train, but not ahead at any.
    first = int(anchors[-max(1, round(len(anchors) * training.stopping_fraction))])
    if first < anchors[0] + after:
        raise DataError(f"{train.name} has too few frames for training.stopping_fraction.")
    stopping = Frames(train, (first - before, known.span[1]))
    return Splits(known, Frames(train, (0, first + 1)), stopping, held_out)


def _check_apart(train: Archive, valid: Archive) -> None:
    if train.channels != valid.channels:
        raise DataError(f"{valid.name} and {train.name} differ in their channels or grids.")
    for one, other in zip(train.tracks, valid.tracks, strict=False):
        for check in (check_grids, check_calendars, check_meaning):
            check(one[0], other[0])
    is_dated = train.dates is not None and valid.dates is not None
    if is_dated and np.isin(np.asarray(valid.dates), np.asarray(train.dates)).any():
        raise DataError(f"{valid.name} and {train.name} share frames. Choose files of other times.")
