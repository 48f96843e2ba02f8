"""What a search knows of each trial, and what follows from that for the others."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfpipe.base.json_types import Json

# No trial is stopped before this part of its epochs, or before so many others have finished.
_GRACE = 0.3
_LEAST_FINISHED = 4


class Trial(NamedTuple):
    """One training of fold 0. Trial 0 has no `values`: it is the config as it stands.

    Attributes:
        values: by the key of the space.
        loss: the validation loss of the epoch that was kept.
        curve: the validation loss after each epoch that ran.
        epochs: the number that was planned.
        error: why it has failed.
    """

    number: int
    values: Json
    state: Literal["begun", "finished", "stopped", "failed"] = "begun"
    loss: float | None = None
    curve: Sequence[float] = ()
    epochs: int = 0
    seconds: float = 0.0
    error: str = ""

    def lowest_by(self, progress: float) -> float:
        """Its lowest loss until this part of its epochs; between two epochs, interpolated."""
        ends = np.arange(1, len(self.curve) + 1) / self.epochs
        return float(np.interp(progress, ends, np.minimum.accumulate(self.curve)))


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials that have finished, the best first."""
    finished = [trial for trial in trials if trial.state == "finished"]
    return sorted(finished, key=lambda each: math.inf if each.loss is None else each.loss)


def is_hopeless(lowest_loss: float, progress: float, others: Sequence[Trial]) -> bool:
    """Whether it lags behind where each of the better half stood at this part of its training.

    Comparing with the median would also stop the kind of slow starter that is known to end well.
    """
    finished = ranked(others)
    if not _GRACE <= progress < 1 or len(finished) < _LEAST_FINISHED:
        return False
    better_half = finished[: math.ceil(len(finished) / 2)]
    return all(lowest_loss > trial.lowest_by(progress) for trial in better_half)
