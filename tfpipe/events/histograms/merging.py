"""From the sums of each file to the histograms of each process, in physics weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.histograms.layout import Layout
from tfpipe.events.histograms.nominal import DoneFile, by_sample, totals_of
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.sums import FileSums
from tfpipe.events.histograms.table import ProcessSums
from tfpipe.events.histograms.variations import scaled, sides_of
from tfpipe.events.histograms.views import NOMINAL, estimates_from
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.effects import free_factors_of, norms_of, systematics_of
from tfpipe.events.settings.systematics import Systematic


class _Estimate:
    """A data-driven process, while the collision data are added and the simulation taken away.

    `sizes` has, for each cell, the magnitude of the simulated weights that count and of those
    that are blinded.
    """

    def __init__(self, layout: Layout) -> None:
        self.nominal = np.zeros((2, 2, layout.starts[-1]))
        self.changes: dict[str, Array] = {}
        self.with_free_factor: dict[str, Array] = {}
        self.sizes = np.zeros((2, layout.starts[-1]))
        self.lacks_data = np.zeros(layout.starts[-1], bool)

    def add(self, part: ProcessSums, sign: int, has_free_factor: bool) -> None:
        """Add the collisions with a `sign` of 1, or subtract a simulated process with -1."""
        signs = np.array([[sign], [1]])  # the squares always add up
        self.nominal += signs * part.nominal
        if has_free_factor:
            self.with_free_factor[part.process.name] = signs * part.nominal
        # A factor on one part is none on the difference.
        of_norms = {
            name: (scaled(part.nominal, factors.up), scaled(part.nominal, factors.down))
            for name, factors in part.norms.items()
        }
        for name, sides in (part.shapes | of_norms).items():
            change = signs * (np.array(sides) - part.nominal)
            self.changes[name] = self.changes.get(name, 0) + change


class Merger:
    """Adds up the files of each process, and makes the data-driven processes from those.

    `processes` yields one process at a time, and has completed the `warnings` at its end.
    """

    def __init__(self, plan: Plan, layout: Layout, files: Sequence[DoneFile]) -> None:
        self._settings = plan.settings
        self._layout = layout
        self._samples = by_sample(files)
        data_driven = plan.settings.data.with_role("data_driven")
        self._estimates = {process.name: _Estimate(layout) for process in data_driven}
        self.warnings: list[str] = []

    def processes(self) -> Iterator[ProcessSums]:
        settings = self._settings
        for process in settings.data.process_list():
            by_owner = self._sums_of(process)
            systematics = systematics_of(settings, process)
            yield self._finished(process, systematics, by_owner.get(process.name, {}))
            for estimate in estimates_from(settings, process):
                of_both = systematics | systematics_of(settings, estimate)
                part = self._finished(process, of_both, by_owner.get(estimate.name, {}))
                sign = 1 if process.role == "data" else -1
                has_free_factor = bool(free_factors_of(settings, process))
                self._estimates[estimate.name].add(part, sign, has_free_factor)
        for process in settings.data.with_role("data_driven"):
            yield self._finished_estimate(process)

    def _sums_of(self, process: ProcessSettings) -> dict[str, dict[str, Array]]:
        """The sums of a process by owner and variation, from its files and their stand-ins.

        It also notes in each data-driven process what the blinding withholds from it.
        """
        by_owner: dict[str, dict[str, Array]] = {}
        for (name, variation), files in self._samples.items():
            if name != process.name:
                continue
            labels = [done.source.file.label for done in files]
            sums = FileSums.of_files([done.path for done in files], labels)
            scale = totals_of(self._settings.data, files).scale
            for owner, found in sums.scaled(scale).items():
                by_owner[owner] = by_owner.get(owner, {}) | found
            for (owner, _), sizes in sums.withheld.items():
                if process.role == "data":
                    self._estimates[owner].lacks_data |= sizes[1] > 0
                else:
                    self._estimates[owner].sizes += scale * sizes
            of_files = [line for done in files for line in done.header.get("warnings", ())]
            self.warnings += of_files[:1]
            if variation != NOMINAL:
                self._warn_of_unpaired_rows(process, files)
        return by_owner

    def _finished(
        self,
        process: ProcessSettings,
        systematics: Mapping[str, Systematic],
        sums: Mapping[str, Array],
    ) -> ProcessSums:
        """Make the two sides of each systematic from the sums by variation."""
        layout = self._layout
        nominal = sums[NOMINAL][0] if NOMINAL in sums else np.zeros((2, 2, layout.starts[-1]))
        shapes = {
            name: sides_of(layout, name, systematic, nominal, sums)
            for name, systematic in systematics.items()
            if not systematic.norm
        }
        return ProcessSums(process, nominal, norms_of(self._settings, process), shapes, {})

    def _finished_estimate(self, process: ProcessSettings) -> ProcessSums:
        estimate = self._estimates[process.name]
        norms = norms_of(self._settings, process)
        shapes = {}
        for name, change in estimate.changes.items():
            up, down = estimate.nominal + change
            factors = norms.pop(name, None)
            if factors:  # it scales what is subtracted, and the result
                up = scaled(up, factors.up)
                down = scaled(down, factors.down)
            shapes[name] = up, down
        self._warn_of_blinded_events(process, estimate)
        return ProcessSums(process, estimate.nominal, norms, shapes, estimate.with_free_factor)

    def _warn_of_blinded_events(self, process: ProcessSettings, estimate: _Estimate) -> None:
        """Warn of each region in which blinding takes events from a data-driven process.

        The simulation says how many they are, since the data must not.
        """
        layout = self._layout
        everything = estimate.sizes.sum(axis=0)
        shares = np.divide(estimate.sizes[1], everything, out=0 * everything, where=everything > 0)
        for region in layout.regions:
            cells = defaultdict[str, list[int]](list)
            for index in layout.axes_by_region[region.name]:
                cells[layout.axes[index].use] += range(*layout.starts[index : index + 2])
            (total,) = cells["yield"]
            if shares[total]:
                which = f"{100 * shares[total]:.3g}% of the events that it is estimated from"
            elif estimate.lacks_data[total] and not everything[total]:
                which = "some of the events that it is estimated from"
            else:
                continue
            line = (
                f"{process.name} is too small in {region.name}: {which} are blinded, and left out."
            )
            if region.is_fitted:
                worst = shares[cells["own"]].max(initial=0)
                if worst:
                    line += f" In one bin of the fit, {100 * worst:.3g}% are."
                line += (
                    " The expected significance and limit are therefore too good. Set "
                    "analysis.blind to an expression that spares those events."
                )
            self.warnings.append(line)

    def _warn_of_unpaired_rows(self, process: ProcessSettings, others: Sequence[DoneFile]) -> None:
        """Warn if a file that stands in for a process matches none of its own row for row.

        Without ids, only its row says which nominal event an event of such a file is.
        """
        if self._settings.data.event_id or not self._settings.data.is_trained(process):
            return
        nominal = self._samples[process.name, NOMINAL]
        rows = {done.source.file.first_id: _row_count(done) for done in nominal}
        for other in others:
            file = other.source.file
            if other.header["has_scores"] and rows.get(file.first_id) != _row_count(other):
                self.warnings.append(
                    f"{file.label} of {other.source.variation} matches no file of "
                    f"{process.name!r} row for row, so it counts as other events. If it holds the "
                    "same ones, set data.event_id, or models will score events that they have "
                    "trained on."
                )
                return


def _row_count(done: DoneFile) -> int:
    """The rows of a file before any cut."""
    return done.tally.cut_flow[0][1]
