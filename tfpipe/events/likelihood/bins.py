"""The best statistical factors of each bin, in closed form (Barlow and Beeston 1993; Conway 2011).

With Gaussian constraints, the factors of a bin act as one Gaussian on its mean, and the best mean
is the root of a quadratic equation.
"""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array

# With these two, a bin whose prediction turns negative costs much, and no logarithm fails.
_LEAST_COUNT = 1e-12
_LEAST_VARIANCE = 1e-10


class FittedBins(NamedTuple):
    """The bins with their best statistical factors.

    `factors` and `variances` have the shape (groups, bins), and the others one value for each bin.

    Attributes:
        factors: the statistical ones.
        variances: those of their constraints, or zero for a factor that has stopped at zero.
        means: the expected counts.
        excess: `1 - counts / means`, which is the slope of -ln L in the prediction.
        stiffness: its curvature.
        information: what the curvature would be if the counts were the expected ones.
        deviances: -2 ln L, counted from a bin that meets its count and its constraints.
    """

    factors: Array
    variances: Array
    means: Array
    excess: Array
    stiffness: Array
    information: Array
    deviances: Array


def fit_bins(groups: Array, counts: Array, centres: Array, widths: Array) -> FittedBins:
    """Find the best statistical factors of each bin. None of them turns negative.

    Args:
        groups: the yields that the factors multiply.
        counts: the data.
        centres, widths: those of the factors' constraints.
    """
    counts = np.maximum(counts, _LEAST_COUNT)
    squares = widths**2
    is_stopped = np.zeros(groups.shape, bool)
    # A factor that would be negative is stopped at zero, and the others are solved for again.
    for _ in range(2 * len(groups) + 1):
        variances = np.where(is_stopped, 0, squares)
        start = np.where(is_stopped, 0, centres)
        prediction = (groups * start).sum(axis=0)
        variance = (groups**2 * variances).sum(axis=0) + _LEAST_VARIANCE * (1 + counts)
        means = _best_means(prediction, variance, counts)
        # The two forms are equal. Each is taken where it loses no digits.
        excess = np.where(variance > means, (prediction - means) / variance, 1 - counts / means)
        stopped_before = is_stopped
        is_stopped = centres < squares * groups * excess
        if (is_stopped == stopped_before).all():
            break
    relative = (means - counts) / counts
    logarithms = np.where(relative > -0.5, np.log1p(relative.clip(-0.5)), np.log(means / counts))
    of_stopped = np.divide(centres**2, squares, out=np.zeros(groups.shape), where=stopped_before)
    constraints = excess**2 * variance + of_stopped.sum(axis=0)
    return FittedBins(
        factors=start - variances * groups * excess,
        variances=variances,
        means=means,
        excess=excess,
        stiffness=counts / (means**2 + counts * variance),
        information=1 / (means + variance),
        deviances=2 * counts * (relative - logarithms) + constraints,
    )


def _best_means(prediction: Array, variance: Array, counts: Array) -> Array:
    """The positive root of `mean**2 - (prediction - variance) * mean - counts * variance`."""
    half = (prediction - variance) / 2
    larger_root = np.abs(half) + np.sqrt(half**2 + counts * variance)
    return np.where(half > 0, larger_root, counts * variance / larger_root)
