"""The histograms of each process: as they are, and under each systematic."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.histograms.binning import (
    Histogram,
    Weighted,
    choose_edges,
    fill,
    histogram,
    variances,
)
from tfpipe.events.reading.catalogue import WEIGHTS, EventPart, weight_name
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.reader import Reading, read_preprocessed
from tfpipe.events.reading.samples import PreparedProcess, common_inputs
from tfpipe.events.results.held_out import HeldOut, YieldFactor, score_column
from tfpipe.events.results.scoring import FoldModels, stored_events
from tfpipe.events.settings.analysis import OtherFiles
from tfpipe.events.settings.hypotheses import (
    Hypothesis,
    analysis_of,
    systematics_of,
    variations_of,
)
from tfpipe.recipes.parts import Part

logger = logging.getLogger(__name__)


class Shape(NamedTuple):
    up: Histogram
    down: Histogram


@dataclass
class Template:
    """One process. Each systematic is a factor on its yield, or a pair of shapes."""

    nominal: Histogram
    norms: dict[str, float] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)


@dataclass
class Templates:
    """`processes` has the signals first. `data` counts the collision data, blind or not."""

    hypothesis: Hypothesis
    edges: Array
    processes: dict[str, Template]
    data: Array | None

    def total(self, names: Sequence[str]) -> Histogram:
        return sum((self.processes[name].nominal for name in names), histogram(self.edges))

    @property
    def signal(self) -> Array:
        return self.total(self.hypothesis.signals).values()

    @property
    def background(self) -> Array:
        return self.total(self.hypothesis.backgrounds).values()

    def background_error(self) -> Array:
        """Before any fit: the simulation's statistics and each systematic, in quadrature."""
        shifts: dict[str, Array] = {}
        for template in map(self.processes.__getitem__, self.hypothesis.backgrounds):
            changes = {
                n: template.nominal.values() * (k - 1 / k) / 2 for n, k in template.norms.items()
            }
            changes |= {
                n: (s.up.values() - s.down.values()) / 2 for n, s in template.shapes.items()
            }
            shifts |= {name: shifts.get(name, 0) + change for name, change in changes.items()}
        squares = variances(self.total(self.hypothesis.backgrounds))
        return np.sqrt(squares + sum(shift**2 for shift in shifts.values()))


def nominal_templates(analysis: Analysis, events: HeldOut, hypothesis: Hypothesis) -> Templates:
    settings = analysis_of(analysis.settings)
    scores = events.column(score_column(hypothesis.class_name, hypothesis.point))

    def of(*names: str) -> Weighted:
        rows = events.of(*names)
        return Weighted(scores[rows], events.physics[rows])

    signal, background = of(*hypothesis.signals), of(*hypothesis.backgrounds)
    if min(signal.weights.sum(), background.weights.sum()) <= 0:
        raise DataError(
            f"Signal {hypothesis.name!r} has the yield {signal.weights.sum():g} and its background "
            f"{background.weights.sum():g}. Both must be positive."
        )
    if isinstance(settings.bins, int):
        edges = choose_edges(signal, background, settings.bins, settings.min_effective_events)
    else:
        edges = np.array(settings.bins)
    names = [*hypothesis.signals, *hypothesis.backgrounds]
    collisions = [p.name for p in analysis.processes if p.settings.role == "data"]
    templates = Templates(
        hypothesis,
        edges,
        {name: Template(histogram(edges, of(name))) for name in names},
        histogram(edges, of(*collisions)).values() if collisions else None,
    )
    if (empty := np.flatnonzero(templates.background <= 0)).size:
        low, high = edges[empty[0] : empty[0] + 2]
        raise DataError(
            f"analysis.bins: the background from {low:g} to {high:g} is not positive. Widen that "
            "bin, or give the number of bins."
        )
    return templates


def add_systematics(
    analysis: Analysis,
    varied: Sequence[tuple[Part, Path]],
    models: Callable[[], FoldModels],
    tests: Sequence[Templates],
) -> None:
    for process in analysis.processes:
        users = [test for test in tests if process.name in test.processes]
        if not users:
            continue
        found: dict[str, list[Histogram]] = {}
        for sample, weights in _varied_samples(analysis, process, varied):
            common_inputs([process, sample])
            found |= _fill_variations(analysis, sample, weights, models(), users)
        for index, template in enumerate(test.processes[process.name] for test in users):
            for name, systematic in systematics_of(analysis.settings, process.settings).items():
                if systematic.norm:
                    template.norms[name] = systematic.norm
                    continue
                up, down = found[f"{name}Up"][index], found.get(f"{name}Down")
                template.shapes[name] = Shape(
                    up, down[index] if down else _mirrored(template.nominal, up)
                )


def _mirrored(nominal: Histogram, up: Histogram) -> Histogram:
    """As far below the nominal histogram as `up` is above it, but not below nothing."""
    down = nominal.copy()
    floor = np.minimum(nominal.values(), 0)
    down.values()[:] = np.maximum(2 * nominal.values() - up.values(), floor)
    return down


def _varied_samples(
    analysis: Analysis, process: PreparedProcess, varied: Sequence[tuple[Part, Path]]
) -> Iterator[tuple[PreparedProcess, dict[str, tuple[str | None, float]]]]:
    """Yield events, and for each variation that they serve its weight's spectator and scale."""
    data = analysis.settings.data
    changes = variations_of(analysis.settings, process.settings)
    readings: dict[str, list[Reading]] = {}
    for part, path in varied:
        assert isinstance(part, EventPart)
        if part.owner == process.name:
            reading = read_preprocessed(analysis.settings, part.file, path)
            readings.setdefault(part.variation.name, []).append(reading)
    for name, of_variation in readings.items():
        if isinstance(changes.get(name), OtherFiles):
            _warn_of_unpaired_rows(process, name, of_variation)
            stand_in = of_variation[0].file.process
            yield PreparedProcess(data, stand_in, of_variation), {name: (None, 1.0)}
            continue
        # These are the process's own events, whose normalisation stays as it is.
        unscaled = process.settings.model_copy(update={"xsec": None, "sum_of_weights": None})
        sample = PreparedProcess(data, unscaled, of_variation)
        if name == WEIGHTS:
            weighted = (side for side, change in changes.items() if isinstance(change, str))
            yield sample, {side: (weight_name(side), process.scale) for side in weighted}
        else:
            yield sample, {name: (None, process.cross_section_scale)}


def _warn_of_unpaired_rows(process: PreparedProcess, name: str, others: Sequence[Reading]) -> None:
    """Without ids, only its row says which nominal event one of other files is."""
    if process.data.event_id or process.settings.role != "train":
        return
    rows = {each.file.first_id: each.tally.cut_flow[0][1] for each in process.readings}
    for other in others:
        if rows.get(other.file.first_id) != other.tally.cut_flow[0][1]:
            logger.warning(
                "warning: %s of %s matches no file of %r row for row, so it counts as other "
                "events. If it holds the same ones, set data.event_id, or models will score events "
                "that they have trained on.",
                *(other.file.label, name, process.name),
            )
            return


def _fill_variations(
    analysis: Analysis,
    sample: PreparedProcess,
    weights: dict[str, tuple[str | None, float]],
    models: FoldModels,
    tests: Sequence[Templates],
) -> dict[str, list[Histogram]]:
    filled = {name: [histogram(test.edges) for test in tests] for name in weights}
    factors, classes = {name: YieldFactor() for name in weights}, [c.name for c in analysis.classes]
    for events in stored_events(analysis, [sample]):
        held_out, points = events.fold >= 0, {test.hypothesis.point for test in tests}
        scores = {point: models.scores(events.features, events.fold, point) for point in points}
        for name, (column, scale) in weights.items():
            weight = (events.spectators[column] if column else events.weight).astype(float) * scale
            if not np.isfinite(weight).all():
                raise DataError(
                    f"{events.file.label}: the weight of {name} is not finite for a selected event."
                )
            factors[name].add(weight, held_out)
            for test, each in zip(tests, filled[name], strict=True):
                values = scores[test.hypothesis.point][:, classes.index(test.hypothesis.class_name)]
                fill(each, Weighted(values[held_out], weight[held_out]))
    return {name: [each * factors[name].value for each in filled[name]] for name in weights}
