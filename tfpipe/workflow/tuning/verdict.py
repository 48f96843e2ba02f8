"""Whether the best trial beats the config beyond the noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from tfpipe.base.json_types import Json

# The chance to call a gain real where there is none is meant to stay below this.
FALSE_ALARMS = 0.05


class Verdict(NamedTuple):
    """What the best trial gains over the config, and the noise of that gain.

    All figures are in validation loss, over the repeats.

    Attributes:
        gain: the mean loss of the config minus that of the best trial.
        seed_error: the standard error of the gain from the initial weights.
        row_error: that from the limited number of validation rows.
        margin: what the gain must exceed. It is `None` if there are too few rows to tell.
    """

    config_loss: float
    best_loss: float
    gain: float
    seed_error: float
    row_error: float | None
    margin: float | None

    @property
    def is_beyond_noise(self) -> bool:
        return self.margin is not None and self.gain > self.margin


def verdict(repeats: Sequence[Json], rivals: int) -> Verdict:
    """Judge the best trial by the repeats. `rivals` is the number of trials beside the config.

    New initial weights take the luck out of the winner's, but it has still been chosen on these
    rows. So their part of the margin is what the luckiest of all rivals would reach.
    """
    config = np.array([repeat["config"]["loss"] for repeat in repeats])
    best = np.array([repeat["best"]["loss"] for repeat in repeats])
    gains = config - best
    seed_error = float(stats.sem(gains))
    means = float(config.mean()), float(best.mean()), float(gains.mean())
    differences = [np.subtract(each["config"]["parts"], each["best"]["parts"]) for each in repeats]
    by_part = np.mean(differences, axis=0)
    if len(by_part) < 2:
        return Verdict(*means, seed_error, None, None)
    row_error = float(stats.sem(by_part))
    margin = math.hypot(
        seed_error * stats.t.isf(FALSE_ALARMS, len(gains) - 1),
        row_error * stats.t.isf(FALSE_ALARMS / rivals, len(by_part) - 1),
    )
    return Verdict(*means, seed_error, row_error, margin)
