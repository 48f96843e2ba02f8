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
        """A sample of about so many events at most.

        Small processes stay whole, and the others share the rest equally.
        """
        return self.thinned(_fractions(np.bincount(self.process), events))._shuffled()

    def thinned(self, fractions: Array) -> "Sample":
        """Keep this fraction of each process, and scale its weights up to make up for that."""
        kept = np.minimum(fractions, 1)[self.process]
        return self._replace(physics=self.physics / kept).where(self.chance < kept)

    def _shuffled(self) -> "Sample":
        """Draw `chance` anew, since the events that a cut has left all have small ones."""
        return self._replace(chance=random_uniform(derive_key("again"), self.chance * 2**53))

    def mix(self, analysis: Analysis) -> Array:
        """The signed weights, with each process scaled to its share of the training mix."""
        shares = [analysis.shares[process.name] for process in analysis.trained]
        return metrics.mix_weights(self.physics, self.process, shares)


def _fractions(counts: Array, total: int) -> Array:
    """The fraction to keep of each count, so that all get one quota. One above 1 stays whole."""
    if counts.sum() <= total:
        return np.ones(len(counts))
    ordered = np.sort(counts)
    # What is left for each count and the larger ones, if all smaller ones stay whole.
    left = total - np.cumsum(ordered) + ordered
    quotas = left / np.arange(len(counts), 0, -1)
    return quotas.max() / np.maximum(counts, 1)


def draw_sample(analysis: Analysis, held_out: HeldOut) -> Sample:
    """Draw the report's sample from the preprocessed events that may be trained on."""
    wanted = min(max(_MOST_VALUES // len(analysis.layout.inputs), _LEAST_EVENTS), _MOST_EVENTS)
    counts = np.array([process.trainable[0] for process in analysis.trained])
    fractions = _fractions(counts, wanted)
    pieces = []
    done = 0
    # For each process, the row of its next scored event among the held-out ones.
    places = {each.name: int(held_out.of(each.name).argmax()) for each in analysis.trained}
    for events in stored_events(analysis, analysis.trained):
        index = analysis.trained.index(events.process)
        count = len(events.weight)
        is_scored = events.fold >= 0
        first = places[events.process.name]
        places[events.process.name] += int(is_scored.sum())
        block = Sample(
            features=events.features,
            physics=events.weight,
            event_id=events.event_id.astype(np.int64),
            fold=events.fold,
            process=np.full(count, index),
            truth=np.full(count, analysis.class_index(events.process)),
            truths=np.empty((count, 0)) if events.truths is None else events.truths,
            place=first + np.cumsum(is_scored) - 1,
            chance=random_uniform(derive_key("report"), np.arange(done, done + count)),
        )
        done += count
        pieces.append(block.where(events.trainable).thinned(fractions))
    columns = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    return Sample(*columns)._shuffled()
