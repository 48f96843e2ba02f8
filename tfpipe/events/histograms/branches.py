"""The tasks `Binning` and `Histograms`: what each branch does with its file, and the last step."""

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import h5py

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.base.runtime import full_precision, start_tensorflow
from tfpipe.events.histograms.binning_file import BinningFile
from tfpipe.events.histograms.lost_events import lost_event_warnings
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.prepared_sweep import PreparedSweep
from tfpipe.events.histograms.scores import EvaluatedScores, Evaluation, Scorer
from tfpipe.events.histograms.sweep import Sweep, describe_sweep, lookup_files
from tfpipe.events.histograms.viewed import Viewed, store, stored_blocks
from tfpipe.events.histograms.views import NOMINAL, SourceFile
from tfpipe.events.reading.events import Tally
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.parameters import Point
from tfpipe.events.reading.samples import check_same_inputs
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.pieces import Pieces
from tfpipe.recipes.record import Record
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    from tfpipe.events.results.scoring import FoldModels

logger = logging.getLogger(__name__)


class _FilePieces(Pieces):
    """What the two tasks share: one piece for each file, and reading and scoring that file."""

    def __init__(
        self,
        record: Record,
        task: str,
        plan: Plan,
        sources: Sequence[SourceFile],
        prepared: Callable[[], PreparedFiles],
    ) -> None:
        super().__init__(record, task, list(map(_piece_name, sources)))
        self.prepared = prepared
        self.plan = plan
        self.sources = sources
        self._described: dict[tuple[str, str], str] = {}
        self._lookups: dict[tuple[str, str], list[Location]] = {}

    def inputs(self, index: int) -> Sequence[Location]:
        source = self.sources[index]
        if source.sample not in self._lookups:
            self._lookups[source.sample] = lookup_files(self.plan, source)
        return [*(file.path for file in source.file.files), *self._lookups[source.sample]]

    def settings(self, index: int) -> Json:
        source = self.sources[index]
        sample = source.sample
        if sample not in self._described:
            without_id = source._replace(file=source.file._replace(first_id=0))
            self._described[sample] = json.dumps(describe_sweep(self.plan, without_id))
        partitions = [file.partition for file in source.file.files]
        return {"sweep": self._described[sample], "file": [source.file.first_id, repr(partitions)]}

    def runs_models(self, index: int) -> bool:
        source = self.sources[index]
        return self.plan.has_scores and (len(source.views) > 1 or not _is_evaluated(source))

    def _read(self, index: int) -> tuple[Sweep | PreparedSweep, Iterator[Viewed]]:
        """The sweep and the blocks of a file. Its tally is complete only after the blocks."""
        plan = self.plan
        source = self.sources[index]
        scorer = None
        if plan.has_scores:
            evaluated = EvaluatedScores(self._evaluation, source.file, plan)
            scorer = Scorer(plan, self._scores, evaluated if _is_evaluated(source) else None)
        sweep: Sweep | PreparedSweep
        if plan.has_scores and plan.is_plain and source.is_plain:
            sweep = PreparedSweep(plan, source, self._prepared_paths[index])
        else:
            sweep = Sweep(plan, source)
        return sweep, sweep.blocks(scorer)

    @cached_property
    def _prepared_paths(self) -> list[Path]:
        """The preprocessed files, in the order of the nominal ones."""
        return self.prepared().paths

    @cached_property
    def _evaluation(self) -> Evaluation:
        return Evaluation(self.record.folder / "EvaluateModel" / "scores.parquet")

    def _scores(self, features: Array, fold: Array, point: Point | None) -> Array:
        models = self._models
        with full_precision():
            return models.scores(features, fold, point)

    @cached_property
    def _models(self) -> "FoldModels":
        start_tensorflow()
        from tfpipe.events.results.scoring import FoldModels

        return FoldModels(self.record.fold_folders, self.plan.settings)


class BinningPieces(_FilePieces):
    """The pieces of `Binning`: a file's nominal events, with scores, regions and variables."""

    def __init__(
        self,
        record: Record,
        plan: Plan,
        sources: Sequence[SourceFile],
        prepared: Callable[[], PreparedFiles],
    ) -> None:
        nominal = [source.for_binning() for source in sources if source.variation == NOMINAL]
        super().__init__(record, "Binning", plan, nominal, prepared)

    def fill(self, index: int, file: h5py.File) -> Json:
        source = self.sources[index]
        sweep, blocks = self._read(index)
        for number, block in enumerate(blocks):
            store(file, number, source.views, block)
        logger.info("Placed the events of %s, as %s", source.file.label, source.file.process.name)
        return vars(sweep.tally)


class HistogramPieces(_FilePieces):
    """The pieces of `Histograms`: the sums of a file under all its variations.

    The files of `binned` come first among the sources.
    """

    def __init__(self, binned: BinningPieces, sources: Sequence[SourceFile]) -> None:
        super().__init__(binned.record, "Histograms", binned.plan, sources, binned.prepared)
        self.binned = binned
        self.binning = BinningFile(binned.record.folder / "Binning")

    def settings(self, index: int) -> Json:
        return super().settings(index) | {"binning": self.binning.digest(self.names[index])}

    def runs_models(self, index: int) -> bool:
        return super().runs_models(index) and not self._is_stored(index)

    def _is_stored(self, index: int) -> bool:
        """Whether `Binning` has kept all that this file has to give."""
        binned = self.binned
        is_same = index < len(binned.sources) and binned.sources[index] == self.sources[index]
        return is_same and binned.is_done(index)

    def fill(self, index: int, file: h5py.File) -> Json:
        """Sum up a file, from the events that `Binning` has stored if those suffice."""
        from tfpipe.events.histograms.filling import counted
        from tfpipe.events.histograms.sums import FileSums

        source = self.sources[index]
        sweep = None
        if self._is_stored(index):
            tally = Tally.from_header(self.binned.header(index))
            blocks = self._stored_blocks(index, tally)
        else:
            sweep, blocks = self._read(index)
            tally = sweep.tally
        check_same_inputs("the nominal files", self.binning.inputs, source.file.label, tally.inputs)
        layout = self.binning.layout
        repeats = self.binning.repeats(self.names[index])
        FileSums.of_blocks(layout, counted(layout, blocks, repeats)).write(file)
        logger.info("Filled the histograms of %s, as %s", source.file.label, source.views[0].owner)
        header = vars(tally) | {"has_scores": self.plan.has_scores}
        if isinstance(sweep, Sweep):
            header["warnings"] = lost_event_warnings(self.plan, source, sweep)
        return header

    def _stored_blocks(self, index: int, tally: Tally) -> Iterator[Viewed]:
        inputs = InputLayout(tally.inputs, self.plan.settings.data)
        with open_hdf5(self.binned.path(index)) as file:
            yield from stored_blocks(file, self.sources[index].views, inputs)


def _is_evaluated(source: SourceFile) -> bool:
    """Whether `scores.parquet` has all events of a file's base view."""
    return source.variation == NOMINAL and not source.file.process.drop_repeats


def _piece_name(source: SourceFile) -> str:
    file = source.file
    readable = re.sub(r"[^\w+-]", "_", f"{file.process.name}-{file.path.stem}", flags=re.ASCII)
    key = json.dumps([file.process.name, source.variation, file.label]).encode()
    return f"{readable[:80]}-{hashlib.sha256(key).hexdigest()[:12]}"
