"""Making a region's samples into ones that the fit, pyhf and Combine all take as they are.

Combine sets the negative bins of each process to zero. So such a bin is moved into another process
first, with all its variations. That changes neither the sum nor what any systematic does to it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import listing
from tfpipe.events.histograms.templates import Shape, Sums, Template
from tfpipe.events.statistics.samples import Sample, why_not_log_normal

# Combine drops a process without a yield, and with it any variation that has one.
_LEAST_YIELD = 1e-9
# Relative to its bin, less than this is rounding.
_NEGLIGIBLE = 1e-9


class CommonModel(NamedTuple):
    """The samples of one region, as every program takes them.

    Attributes:
        samples: one for each process, without a negative bin.
        is_linear: whether shapes are interpolated bin by bin, and not log-normally in their yield.
        warnings: what was changed, and by how much.
    """

    samples: list[Sample]
    is_linear: bool
    warnings: list[str]


def common_model(samples: Sequence[Sample], region: str) -> CommonModel:
    """Move or clear the negative bins of a region's samples, and choose their interpolation."""
    cells = _Cells(samples)
    cells.join_parts()
    for bin_ in np.flatnonzero((cells.values < 0).any(axis=(0, 1))).tolist():
        cells.clear_negatives(bin_)
    merged = cells.samples()
    warnings = cells.warnings(region)
    reason = why_not_log_normal([*samples, *merged])
    if reason:
        warnings.append(
            f"In {region}, {reason}, which no log-normal factor describes. All shapes there are "
            "therefore interpolated bin by bin."
        )
    return CommonModel(merged, reason is not None, warnings)


class _Cells:
    """The bins of all samples under all variations, while negative ones are moved.

    Attributes:
        values: of shape (samples, variations, bins). The nominal variation comes first, and then
            each systematic up and down.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        changes = [sample.template.changes() for sample in samples]
        self._systematics = list(dict.fromkeys(name for each in changes for name in each))
        nominal = np.array([sample.template.nominal.values for sample in samples])
        self.values = np.repeat(nominal[:, None], 1 + 2 * len(self._systematics), axis=1)
        for values, of_sample in zip(self.values, changes, strict=True):
            for place, name in enumerate(self._systematics):
                values[_sides(place)] += of_sample.get(name, 0)
        self._before = self.values.copy()
        self._variances = np.array([sample.template.nominal.variances for sample in samples])
        self._is_signal = np.array([sample.is_signal for sample in samples])
        # The nominal yield of each moved bin, by the names of its source and its target.
        self._moved = defaultdict[tuple[str, str], list[float]](list)
        # What setting bins to zero has added.
        self._added = np.zeros_like(self.values)

    def _move(self, source: int, target: int, bins: int | slice) -> None:
        for array in (self.values, self._variances):
            array[target, ..., bins] += array[source, ..., bins]
            array[source, ..., bins] = 0

    def join_parts(self) -> None:
        """Move each floating part of a data-driven process into the process that it joins."""
        places = {each.process: place for place, each in enumerate(self._samples) if not each.joins}
        for place, sample in enumerate(self._samples):
            if sample.joins:
                self._move(place, places[sample.joins], slice(None))

    def clear_negatives(self, bin_: int) -> None:
        """Move each negative entry of a bin into another sample, or else set it to zero.

        A process that turns negative by taking another's bin passes both on.
        """
        values = self.values[:, :, bin_]
        while values.min() < 0:
            source = int(values.min(axis=1).argmin())
            is_rounding = values.min() > -_NEGLIGIBLE * np.abs(values[source]).max()
            target = None if is_rounding else self._target(source, values[:, 0])
            if target is None:
                if not is_rounding:
                    self._added[source, :, bin_] -= np.minimum(values[source], 0)
                values[source] = np.maximum(values[source], 0)
            else:
                names = self._samples[source].process, self._samples[target].process
                self._moved[names].append(values[source, 0])
                self._move(source, target, bin_)

    def _target(self, source: int, nominal: Array) -> int | None:
        """The sample that takes a negative bin of `source`, if any can.

        It is the largest of the same kind, signal or background, and has the same free factors if
        one such is there.
        """
        is_possible = (nominal > 0) & (self._is_signal == self._is_signal[source])
        is_possible[source] = False
        free = set(self._samples[source].template.free)
        is_alike = is_possible & [set(each.template.free) == free for each in self._samples]
        if is_alike.any():
            return int((nominal * is_alike).argmax())
        # Under other factors it is right only where they are 1, which still beats leaving it out.
        if is_possible.any() and nominal[source] < 0:
            return int((nominal * is_possible).argmax())
        return None

    def samples(self) -> list[Sample]:
        # pyhf has no error for an empty bin, where Combine would have one.
        is_empty = ~self.values[self._is_signal, 0].any(axis=0)
        self._variances[np.ix_(self._is_signal, is_empty)] = 0
        return [
            sample._replace(template=self._template(place))
            for place, sample in enumerate(self._samples)
            if not sample.joins
        ]

    def _template(self, place: int) -> Template:
        """A sample's template after the moves. A norm that is no longer one becomes a shape."""
        old = self._samples[place].template
        values = self.values[place]
        variances = self._variances[place]
        if values[1:].any() and not values[0].any():
            values = np.maximum(values, _LEAST_YIELD)
        nominal = Sums(values[0], variances)
        if np.array_equal(values, self._before[place]):
            return Template(nominal, old.norms, old.shapes, old.free)
        new = Template(nominal, free=old.free)
        for number, name in enumerate(self._systematics):
            sides = values[_sides(number)]
            down, up = old.norms.get(name, (1, 1))
            if not np.allclose(sides, np.outer([up, down], values[0]), rtol=1e-12, atol=0):
                new.shapes[name] = Shape(Sums(sides[0], variances), Sums(sides[1], variances))
            elif name in old.norms:
                new.norms[name] = old.norms[name]
        return new

    def warnings(self, region: str) -> list[str]:
        return [*self._warnings_of_moves(region), *self._warnings_of_zeros(region)]

    def _warnings_of_moves(self, region: str) -> list[str]:
        """Say which bins were merged, and which of those now have other free factors."""
        lines = []
        if self._moved:
            moves = (
                f"{_bins(len(amounts))} of {source} ({sum(amounts):.3g} events) into {target}"
                for (source, target), amounts in self._moved.items()
            )
            lines.append(
                f"In {region}, bins that are negative or have a negative variation are merged, "
                f"since Combine takes none: {listing(moves, 5)}. The sum stays the same."
            )
        factors = {each.process: set(each.template.free) for each in self._samples}
        for (source, target), amounts in self._moved.items():
            differing = sorted(factors[source] ^ factors[target])
            if differing:
                lines.append(
                    f"In {region}, the {sum(amounts):.3g} events of {source} now float as {target} "
                    f"does, which is right only where {listing(differing)} is 1. Widen those bins."
                )
        return lines

    def _warnings_of_zeros(self, region: str) -> list[str]:
        """Say how much each sample has gained by being set to zero."""
        lines = []
        for place in np.flatnonzero(self._added.any(axis=(1, 2))).tolist():
            nominal, *varied = self._added[place].sum(axis=1)
            is_signal = self._is_signal[place]
            kind = "signal" if is_signal else "background"
            total = self.values[self._is_signal == is_signal, 0].sum()
            size = f"{nominal:.3g} events" if nominal else f"up to {max(varied):.3g} to a variation"
            lines.append(
                f"In {region}, {self._samples[place].process} is set to zero where it is negative, "
                f"since Combine takes no such bin. That adds {size}, in a {kind} of "
                f"{total:.3g} events."
            )
        return lines


def _sides(systematic: int) -> slice:
    """The places of a systematic's up and down among the variations."""
    return slice(1 + 2 * systematic, 3 + 2 * systematic)


def _bins(count: int) -> str:
    return "1 bin" if count == 1 else f"{count} bins"
