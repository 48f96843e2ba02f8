"""One pass over the preprocessed events that serves all folds.

Events fall into groups by the fold that holds them out and by whether the others validate on them.
Any split of any fold is a union of groups, and so are its counts, weights and input statistics.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.models.mapped import MappedEvents
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.reading.normalisation import InputStatistics
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.prepared import PreparedFile
from tfpipe.events.reading.samples import PreparedProcess

_SCAN_BYTES = 2**22
_SAMPLE_VALUES = 2**23
_LEAST_SAMPLED = 500
_MOST_SAMPLED = 100_000


class ProcessSurvey:
    """The events of one process, with their counts and weights by group.

    A method's argument `groups` is a mask of the chosen ones, as `FoldRule.split` gives it.

    Attributes:
        groups: the group of each event, in a byte.
        counts_by_block: the number of events of each group in each block.
    """

    def __init__(self, process: PreparedProcess, analysis: Analysis) -> None:
        self.prepared = process
        self.name = process.name
        self.class_index = analysis.class_index(process)
        rule = analysis.fold_rule
        paths = [
            each.origin.path for each in process.readings if isinstance(each.origin, PreparedFile)
        ]
        truths = len(analysis.objective.truths(process.settings))
        has_cuts = bool(analysis.settings.data.training_selection)
        events = MappedEvents(paths, len(analysis.layout.inputs), truths, has_cuts)
        self.events = events
        self._negative_factor = analysis.objective.negative_factor
        self.groups = np.empty(len(events), np.uint8)
        self.counts_by_block = np.zeros((len(events.block_edges) - 1, rule.group_count), np.int64)
        self._weight_sums = np.zeros(rule.group_count)

    def add(self, rows: Array, groups: Array) -> None:
        """Count consecutive rows, given the number of each one's group."""
        self.groups[rows[0] : rows[-1] + 1] = groups
        weights = self.training_weights(self.events.take("weight", rows))
        self._weight_sums += np.bincount(groups, weights, len(self._weight_sums))
        blocks = np.searchsorted(self.events.block_edges, rows, "right") - 1
        touched = self.counts_by_block[blocks[0] : blocks[-1] + 1]
        cells = (blocks - blocks[0]) * touched.shape[1] + groups
        touched += np.bincount(cells, minlength=touched.size).reshape(touched.shape)

    def training_weights(self, weights: Array) -> Array:
        """Apply the `negative_weights` rule."""
        return np.where(weights < 0, weights * self._negative_factor, weights)

    def count(self, groups: Array) -> int:
        return int(self.counts_by_block[:, groups].sum())

    def held_out(self, rule: FoldRule) -> Array:
        """The number of events that each fold holds out."""
        return np.array([self.count(rule.split(fold, "test")) for fold in range(rule.folds)])

    def is_trainable(self, rows: Array) -> Array | None:
        """Which of these pass the training selection and are no dropped repeats, unless all do."""
        passes = self.events.take("trainable", rows) if "trainable" in self.events.schema else None
        dropped = self.prepared.dropped
        if dropped is None:
            return passes
        return ~dropped[rows] if passes is None else passes & ~dropped[rows]

    def spaced_rows(self, groups: Array, most: int) -> Array:
        """Up to so many events, evenly spaced among those of the chosen groups."""
        candidates = np.flatnonzero(groups[self.groups])
        count = min(most, len(candidates))
        return candidates[np.arange(count) * len(candidates) // max(1, count)]

    def in_pieces(self, groups: Array) -> Iterator[Array]:
        """All events of the chosen groups, as few at a time as are cheap to hold."""
        step = max(1, _SCAN_BYTES // self.events.row_bytes)
        for start in range(0, len(self.events), step):
            rows = start + np.flatnonzero(groups[self.groups[start : start + step]])
            if len(rows):
                yield rows

    def weight_sum(self, groups: Array) -> float:
        """The summed training weights of the chosen groups."""
        return float(self._weight_sums[groups].sum())


class Survey:
    """What all folds need to know of the trained processes, gathered in one pass."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        rule = analysis.fold_rule
        self.processes = [ProcessSurvey(process, analysis) for process in analysis.trained]
        self._statistics = defaultdict[int, InputStatistics](self._no_statistics)
        trained_on = np.any([rule.split(fold, "train") for fold in range(rule.folds)], axis=0)
        for process in self.processes:
            self._scan(process, trained_on)

    def _scan(self, process: ProcessSurvey, trained_on: Array) -> None:
        """Count the events of a process, and take statistics of the groups that are trained on."""
        rule = self.analysis.fold_rule
        events = process.events
        step = max(1, _SCAN_BYTES // events.row_bytes)
        for start in range(0, len(events), step):
            rows = np.arange(start, min(start + step, len(events)))
            groups = rule.groups(events.take("event_id", rows), process.is_trainable(rows))
            process.add(rows, groups)
            for group in np.unique(groups[trained_on[groups]]).tolist():
                self._statistics[group].add(events.take("features", rows[groups == group]))

    def statistics(self, fold: int) -> InputStatistics:
        """The statistics of the inputs over a fold's training events alone."""
        total = self._no_statistics()
        for group in np.flatnonzero(self.analysis.fold_rule.split(fold, "train")).tolist():
            total.merge(self._statistics[group])
        return total

    def sample(self, fold: int) -> Array:
        """The inputs of evenly spaced training events, up to an equal number from each process."""
        affordable = _SAMPLE_VALUES // len(self.analysis.layout.inputs)
        wanted = max(_LEAST_SAMPLED, min(_MOST_SAMPLED, affordable))
        training = self.analysis.fold_rule.split(fold, "train")
        pieces = []
        for process in self.processes:
            quota = -(-wanted // len(self.processes))
            rows = self._sampled_rows(process, training, quota)
            pieces.append(process.events.take("features", rows))
        return np.concatenate(pieces)

    def _sampled_rows(self, process: ProcessSurvey, training: Array, quota: int) -> Array:
        if "trainable" in process.events.schema:  # which may be few of all
            return process.spaced_rows(training, quota)
        count = min(len(process.events), quota)
        rows = np.arange(count) * len(process.events) // count
        rows = rows[training[process.groups[rows]]]
        expected = count * process.count(training) // len(process.events)
        if self.analysis.fold_rule.modulo and len(rows) < expected / 2:
            # The spacing is in step with the ids, and so has mostly met held-out events.
            return process.spaced_rows(training, expected)
        return rows

    def inputs(self, process: ProcessSurvey, rows: Array) -> Array:
        """The inputs of some events as they are scored, with the parameters that their ids draw."""
        features = process.events.take("features", rows)
        draw = self.analysis.parameter_draw()
        if draw is None:
            return features
        return draw.filled_by_id(features, process.events.take("event_id", rows))

    def _no_statistics(self) -> InputStatistics:
        return InputStatistics(self.analysis.layout)
