"""A capped sample of the events that were trained on, for all that would cost too much on more."""

from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import stored_events
from tfpipe.order.hashing import derive_key, random_uniform
from tfpipe.reporting import metrics

_MOST_EVENTS = 100_000
_LEAST_EVENTS = 2000
_MOST_VALUES = 2_500_000


class Sample(NamedTuple):
    """Some events, each with its inputs, id, fold and the number of its process.

    Attributes:
        physics: its weight, scaled up for the events of its process that were left out.
        truth: the number of its class.
        truths: a column for each that the objective names.
        place: its row among the held-out scores, if its `fold` is not -1.
        chance: a uniform number, by which a smaller sample is cut.
    """

    features: Array
    physics: Array
    event_id: Array
    fold: Array
    process: Array
    truth: Array
    truths: Array
    place: Array
    chance: Array

    def where(self, rows: Array) -> "Sample":
        return Sample(*(column[rows] for column in self))

    def at_most(self, events: int) -> "Sample":
        """Small processes stay whole, and the others share the rest equally."""
        return self.thinned(_fractions(np.bincount(self.process), events))._shuffled()

    def thinned(self, fractions: Array) -> "Sample":
        """With these fractions of the processes."""
        kept = np.minimum(fractions, 1)[self.process]
        return self._replace(physics=self.physics / kept).where(self.chance < kept)

    def _shuffled(self) -> "Sample":
        return self._replace(chance=random_uniform(derive_key("again"), self.chance * 2**53))

    def mix(self, analysis: Analysis) -> Array:
        shares = [analysis.shares[process.name] for process in analysis.trained]
        return metrics.mix_weights(self.physics, self.process, shares)


def _fractions(counts: Array, total: int) -> Array:
    ordered = np.sort(counts)
    quotas = (total - np.cumsum(ordered) + ordered) / np.arange(len(counts), 0, -1)
    return quotas.max() / np.maximum(counts, 1) if counts.sum() > total else np.ones(len(counts))


def draw_sample(analysis: Analysis, held_out: HeldOut) -> Sample:
    wanted = min(max(_MOST_VALUES // len(analysis.layout.inputs), _LEAST_EVENTS), _MOST_EVENTS)
    fractions = _fractions(np.array([process.trainable[0] for process in analysis.trained]), wanted)
    pieces = []
    done = 0
    places = {p.name: int(held_out.of(p.name).argmax()) for p in analysis.trained}
    for events in stored_events(analysis, analysis.trained):
        index = analysis.trained.index(events.process)
        count = len(events.weight)
        is_scored = events.fold >= 0
        first = places[events.process.name]
        places[events.process.name] += int(is_scored.sum())
        block = Sample(
            events.features,
            events.weight,
            events.event_id.astype(np.int64),
            events.fold,
            np.full(count, index),
            np.full(count, analysis.class_index(events.process)),
            np.empty((count, 0)) if events.truths is None else events.truths,
            first + np.cumsum(is_scored) - 1,
            random_uniform(derive_key("report"), np.arange(done, done := done + count)),
        )
        pieces.append(block.where(events.trainable).thinned(fractions))
    return Sample(*map(np.concatenate, zip(*pieces, strict=True)))._shuffled()
