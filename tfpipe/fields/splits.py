"""Which frames train, which choose the epoch, and which are held out: by date, file or fraction."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfpipe.base.errors import ConfigError, DataError, blaming
from tfpipe.fields.agreement import check_calendars, check_grids, check_meaning
from tfpipe.fields.archive import Archive
from tfpipe.fields.settings import FieldSettings, Periods


class Frames(NamedTuple):
    """A run of an archive's frames, as `(start, stop)`."""

    archive: Archive
    span: tuple[int, int]


class Splits(NamedTuple):
    """The frames of each role.

    The `known` frames give the statistics. They include a stopping fraction, if there is one.
    """

    known: Frames
    training: Frames
    stopping: Frames
    held_out: Frames


def split_frames(settings: FieldSettings, train: Archive, valid: Archive | None) -> Splits:
    """Give each role its frames, and refuse a split in which a role has no window.

    Neighbouring frames are alike, so each role gets one run of them and none is drawn.
    """
    data = settings.data
    by_role = _known_and_held_out(settings, train, valid)
    before = data.n_history * data.dt
    after = data.n_future * data.dt
    trained_ahead = after * (settings.training.rollout or 1)
    for role, frames in by_role.items():
        ahead = after if role == "held-out" else trained_ahead
        with blaming(f"The {role} frames"):
            frames.archive.anchors(before, ahead, data.continuous, range(*frames.span))
    known = by_role["training"]
    held_out = by_role["held-out"]
    if "stopping" in by_role or not settings.split.stopping:
        return Splits(known, known, by_role.get("stopping", held_out), held_out)
    anchors = train.anchors(before, trained_ahead, data.continuous, range(*known.span))
    stopping_windows = max(1, round(len(anchors) * settings.split.stopping))
    # The first window that stops may look back on frames that train, but not ahead at any.
    first = int(anchors[-stopping_windows])
    if first < anchors[0] + trained_ahead:
        raise DataError(f"{train.name} has too few frames for training.stopping_fraction.")
    start, stop = known.span
    training = Frames(train, (start, first + 1))
    stopping = Frames(train, (first - before, stop))
    return Splits(known, training, stopping, held_out)


def _known_and_held_out(
    settings: FieldSettings, train: Archive, valid: Archive | None
) -> dict[str, Frames]:
    """Return the "training" and "held-out" frames, and the "stopping" ones if dates give them."""
    if settings.data.splits:
        return _by_date(settings.data.splits, train)
    if valid:
        _check_apart(train, valid)
        return {
            "training": Frames(train, (0, train.frames)),
            "held-out": Frames(valid, (0, valid.frames)),
        }
    end = round(train.frames * (1 - settings.split.test))
    return {"training": Frames(train, (0, end)), "held-out": Frames(train, (end, train.frames))}


def _by_date(periods: Periods, archive: Archive) -> dict[str, Frames]:
    spans = {
        name: archive.frames_of_period(f"data.splits.{name}", period)
        for name, period in periods.as_dict().items()
    }
    for one, other in combinations(spans, 2):
        start, stop = spans[one]
        other_start, other_stop = spans[other]
        if max(start, other_start) < min(stop, other_stop):
            raise ConfigError(
                f"data.splits: {one} and {other} share frames. A period includes its last date."
            )
    roles = {"train": "training", "stopping": "stopping", "test": "held-out"}
    return {roles[name]: Frames(archive, span) for name, span in spans.items()}


def _check_apart(train: Archive, valid: Archive) -> None:
    """Refuse held-out files that are unlike the training files, or share frames with them."""
    if train.channels != valid.channels:
        raise DataError(f"{valid.name} and {train.name} differ in their channels or grids.")
    for one, other in zip(train.tracks, valid.tracks, strict=False):
        for check in (check_grids, check_calendars, check_meaning):
            check(one[0], other[0])
    is_dated = train.dates is not None and valid.dates is not None
    if is_dated and np.isin(np.asarray(valid.dates), np.asarray(train.dates)).any():
        raise DataError(f"{valid.name} and {train.name} share frames. Choose files of other times.")
