"""The scores of one file under each view. A model runs only on inputs that it has not yet seen."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.parameters import Point, at_point

# From inputs, the fold of each and a point to all outputs.
Model: TypeAlias = Callable[[Array, Array, Point | None], Array]


class _Scored(NamedTuple):
    """The events of one view, with scores of shape (events, points, outputs)."""

    events: Events
    scores: Array


class Evaluation:
    """Reads `scores.parquet`, in which no row group has the events of two files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = pq.ParquetFile(pa.OSFile(str(path)), read_dictionary=["process", "file"])
        self._groups = defaultdict[tuple[str, str], list[int]](list)
        for group in range(self._file.num_row_groups):
            names = self._file.read_row_group(group, ["process", "file"], use_threads=False)
            for first in names[:1].to_pylist():
                self._groups[first["process"], first["file"]].append(group)

    def blocks(self, file: ProcessFile, columns: Sequence[str]) -> Iterator[tuple[Array, Array]]:
        """The ids of a file's events, and some of their columns side by side."""
        names = ["event_id", *columns]
        for group in self._groups[file.process.name, file.label]:
            table = self._file.read_row_group(group, names, use_threads=False)
            ids, *values = (table[name].to_numpy() for name in names)
            yield ids.astype(np.int64), np.column_stack(values)


class EvaluatedScores:
    """The scores of one file in the evaluation, handed out in order.

    Scoring again could change their last bit, and so move the event that lies on an edge.
    """

    def __init__(self, evaluation: Evaluation, file: ProcessFile, plan: Plan) -> None:
        self._path = evaluation.path
        outputs = plan.outputs.of_model
        self._shape = len(plan.points), len(outputs)
        names = [at_point(output.name, point) for point in plan.points for output in outputs]
        self._batches = evaluation.blocks(file, names)
        self._ids = np.empty(0, np.int64)
        self._scores = np.empty((0, len(names)), np.float32)

    def take(self, ids: Array) -> Array:
        """The scores of the next events, which must have these ids."""
        count = len(ids)
        while len(self._ids) < count:
            batch = next(self._batches, None)
            if batch is None:
                break
            further_ids, further_scores = batch
            self._ids = np.concatenate([self._ids, further_ids])
            self._scores = np.concatenate([self._scores, further_scores])
        if not np.array_equal(self._ids[:count], ids.astype(np.int64)):
            raise DataError(f"{self._path} holds other events. Delete its folder, and run again.")
        scores = self._scores[:count]
        self._ids = self._ids[count:]
        self._scores = self._scores[count:]
        return scores.reshape(count, *self._shape)


class Scorer:
    """Scores the views of one block after another. The base view of a block comes first."""

    def __init__(self, plan: Plan, model: Model, evaluated: EvaluatedScores | None = None) -> None:
        self._plan = plan
        self._model = model
        self._evaluated = evaluated
        # The base view of the current block, and the latest other one.
        self._known: Sequence[_Scored] = []

    def outputs(self, events: Events, is_base: bool) -> dict[str, Array]:
        """The model's outputs by their columns. They are NaN for events that it has trained on."""
        plan = self._plan
        shape = len(events.rows), len(plan.points), len(plan.outputs.of_model)
        scores = np.full(shape, np.nan, np.float32)
        pending = np.flatnonzero(events.fold >= 0)
        if is_base and self._evaluated:
            scores[pending] = self._evaluated.take(events.event_id[pending])
            pending = pending[:0]
        if not is_base:
            for known in self._known:
                places, is_same = _matches(known.events, events, pending)
                scores[pending[is_same]] = known.scores[places[is_same]]
                pending = pending[~is_same]
        found: dict[str, Array] = {}
        for index, point in enumerate(plan.points):
            if len(pending):
                features = events.features[pending]
                scores[pending, index] = self._model(features, events.fold[pending], point)
            found |= plan.outputs.values(scores[:, index], point)
        scored = _Scored(events, scores)
        self._known = [scored] if is_base else [self._known[0], scored]
        return found


def only_scores(outputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs without the node, which is text and no variable."""
    return {name: values for name, values in outputs.items() if not values.dtype.hasobject}


def _matches(known: Events, events: Events, pending: Array) -> tuple[Array, Array]:
    """Look up the `pending` events among the `known` ones.

    Returns the place of each one's row there, and whether its fold and inputs are the same.
    """
    if not len(known.rows):
        return pending, np.zeros(len(pending), bool)
    rows = events.rows[pending]
    places = np.minimum(np.searchsorted(known.rows, rows), len(known.rows) - 1)
    is_same = (known.rows[places] == rows) & (known.fold[places] == events.fold[pending])
    # By their bits, since the parameters of a background are NaN.
    known_bits = known.features.view(np.uint32)[places]
    bits = events.features.view(np.uint32)[pending]
    return places, is_same & (known_bits == bits).all(axis=1)
