"""The blocks of a file from its preprocessed events, where those hold all that is asked for."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.scores import Scorer, only_scores
from tfpipe.events.histograms.sweep import has_unscored_events
from tfpipe.events.histograms.viewed import Viewed
from tfpipe.events.histograms.views import NOMINAL, SourceFile
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.reader import read_preprocessed


class PreparedSweep:
    """Stands in for a `Sweep`, which would read the far larger input file again."""

    def __init__(self, plan: Plan, source: SourceFile, path: Path) -> None:
        self._plan = plan
        self._source = source
        self._reading = read_preprocessed(plan.settings, source.file, path)
        self.tally = self._reading.tally

    def blocks(self, scorer: Scorer | None) -> Iterator[Viewed]:
        """The blocks of the only view.

        Their `rows` count the selected events, since the rows of the input are not kept.
        """
        assert scorer is not None, "only a trained version is sure to have preprocessed files"
        (view,) = self._source.views
        (region,) = self._plan.regions
        inputs = InputLayout(self.tally.inputs, self._plan.settings.data)
        done = 0
        for events in self._reading:
            everything = np.ones(len(events.weight), bool)
            trainable = everything if events.trainable is None else events.trainable
            events = events._replace(
                rows=done + np.arange(len(everything)),
                trainable=trainable if has_unscored_events(self._plan, self._source) else None,
                spectators=events.spectators if view.process.role == "data" else {},
            )
            done += len(everything)
            outputs = scorer.outputs(events, is_base=True)
            columns = only_scores(outputs) | {region.selection.column: everything}
            yield Viewed(view, events, {NOMINAL: events.weight[:, None]}, columns, inputs)
