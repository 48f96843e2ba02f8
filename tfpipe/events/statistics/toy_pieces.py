"""`Toys`: a branch for each hundred toys of each signal, and the limits from all of them."""

import hashlib
import logging
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import h5py
import numpy as np
from threadpoolctl import threadpool_limits

from tfpipe.base.json_types import Json
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.settings.analysis import MIN_TOYS
from tfpipe.events.statistics import stored
from tfpipe.events.statistics.names import card_names
from tfpipe.recipes.pieces import Pieces
from tfpipe.recipes.record import Record
from tfpipe.sources.hdf5.source import open_hdf5
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    from tfpipe.events.statistics.channels import Channel

logger = logging.getLogger(__name__)


def table_file(record: Record) -> Path:
    return record.folder / "Histograms" / "histograms.parquet"


class _Branch(NamedTuple):
    """Some consecutive toys of one signal."""

    signal: str
    first: int
    toys: int


class ToyPieces(Pieces):
    """The pieces of `Toys`. Each has its own seed, and so is kept when more toys are asked for."""

    def __init__(self, record: Record, plan: Plan) -> None:
        self._plan = plan
        signals = [hypothesis.name for hypothesis in plan.hypotheses]
        plain = card_names(plan.settings.data, signals)
        total = plan.analysis.toys or 0
        self._branches = [
            _Branch(signal, first, min(MIN_TOYS, total - first))
            for signal in signals
            for first in range(0, total, MIN_TOYS)
        ]
        names = [f"{plain[branch.signal]}-{branch.first}" for branch in self._branches]
        super().__init__(record, "Toys", names)

    def inputs(self, index: int) -> Sequence[Location]:
        return []

    def settings(self, index: int) -> Json:
        signal, _, count = self._branches[index]
        hypothesis = self._plan.hypothesis(signal)
        assert hypothesis is not None
        return {
            "table": self._table_digest,
            "processes": [hypothesis.signals, hypothesis.backgrounds],
            "blind": bool(self._plan.analysis.blind),
            "seed": self._seed(index),
            "count": count,
        }

    def _seed(self, index: int) -> list[int]:
        signal, first, _ = self._branches[index]
        name = zlib.crc32(signal.encode(errors="surrogatepass"))
        return [self._plan.settings.training.seed, name, first]

    @cached_property
    def _table_digest(self) -> str | None:
        path = table_file(self.record)
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None

    @cached_property
    def _tests(self) -> dict[str, list["Channel"]]:
        from tfpipe.events.histograms.table import Table
        from tfpipe.events.statistics.channels import signals_to_fit

        return signals_to_fit(self._plan, Table(table_file(self.record).parent))

    def fill(self, index: int, file: h5py.File) -> Json:
        from tfpipe.events.likelihood.asymptotics import Observation
        from tfpipe.events.likelihood.deviance import Likelihood
        from tfpipe.events.likelihood.toys import draw_statistics
        from tfpipe.events.statistics.workspace import pyhf_workspace

        signal, first, count = self._branches[index]
        if signal not in self._tests:
            return {}
        workspace = pyhf_workspace(self._tests[signal], bool(self._plan.analysis.blind))
        with threadpool_limits(1):
            observation = Observation(Likelihood.of_workspace(workspace))
            file.update(draw_statistics(observation, count, self._seed(index))._asdict())
        logger.info("Fitted the toys %d to %d of %s", first + 1, first + count, signal)
        return {}

    def gather(self, folder: Path) -> None:
        found = {signal: self._result(signal) for signal in self._tests}
        results = {signal: result for signal, result in found.items() if result}
        stored.write_results(folder / stored.TOYS, results, {})

    def _result(self, signal: str) -> Json | None:
        """The limits of a signal from all its toys.

        There are none for a signal without any asymptotic limit to start from.
        """
        from tfpipe.events.likelihood.toys import Statistics, toy_errors, toy_limits

        pieces = []
        for index, branch in enumerate(self._branches):
            if branch.signal != signal:
                continue
            with open_hdf5(self.path(index)) as file:
                pieces.append(Statistics(*(file[name][:] for name in Statistics._fields)))
        if not pieces[0].strengths.size:
            return None
        statistics = pieces[0]._replace(
            background=np.hstack([piece.background for piece in pieces]),
            signal=np.hstack([piece.signal for piece in pieces]),
        )
        limits = toy_limits(statistics)
        errors = toy_errors(statistics)
        if self._plan.analysis.blind:
            del limits["observed"], errors["observed"]
        count = statistics.signal.shape[1]
        result: Json = {"toys": count, "limit_errors": errors, "warnings": []}
        missing = [name for name, limit in limits.items() if limit is None]
        if missing:
            result["warnings"].append(
                f"{count:,} toys give no limit for {', '.join(missing)}. Raise analysis.toys."
            )
        if "observed" in limits:
            result["observed_limit"] = limits.pop("observed")
        return result | {"limit": limits}
