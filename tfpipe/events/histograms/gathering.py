"""The last step of `Binning` and of `Histograms`, once every file has its piece."""

import logging
from pathlib import Path

from tfpipe.events.histograms.binning_file import write_binning
from tfpipe.events.histograms.branches import BinningPieces, HistogramPieces
from tfpipe.events.histograms.choosing import Chooser
from tfpipe.events.histograms.merging import Merger
from tfpipe.events.histograms.nominal import DoneFile, NominalEvents
from tfpipe.events.histograms.table import Table, write_table
from tfpipe.events.histograms.yields import yield_table

logger = logging.getLogger(__name__)


def gather_binning(pieces: BinningPieces, folder: Path) -> None:
    events = NominalEvents(pieces.plan, _done_files(pieces))
    chosen = Chooser(pieces.plan, events)
    repeats = {path.stem: by_view for path, by_view in events.repeats.items()}
    write_binning(folder, chosen.layout, events.inputs.inputs, chosen.warnings, repeats)


def gather_histograms(pieces: HistogramPieces, folder: Path) -> None:
    layout = pieces.binning.layout
    merger = Merger(pieces.plan, layout, _done_files(pieces))
    warnings = [pieces.binning.warnings, merger.warnings]
    write_table(folder, pieces.plan, layout, merger.processes(), warnings)
    table = Table(folder)
    logger.info("%s", yield_table(pieces.plan, table))
    for line in table.warnings:
        logger.warning("warning: %s", line)


def _done_files(pieces: BinningPieces | HistogramPieces) -> list[DoneFile]:
    return [
        DoneFile(source, pieces.path(index), pieces.header(index))
        for index, source in enumerate(pieces.sources)
    ]
