"""What `tfpipe check` counts of each process, and the warnings that follow from it."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from tfpipe.base.errors import listing
from tfpipe.events.expressions.parsing import parse
from tfpipe.events.reading.events import Events, Tally
from tfpipe.events.reading.reader import fold_rule
from tfpipe.events.reading.repeats import EventKeys, is_repeat
from tfpipe.events.reading.samples import Totals
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.whole import EventSettings

# A warning is due when at most this many events, and under a tenth of all, carry half the weight.
_HEAVY_EVENTS = 10
_MANY_REPEATS = 20
# Equal rows are reported once they outnumber those that chance would give by this much.
BEYOND_CHANCE = 10


class Census:
    """Sums over the selected events of one process, in its unscaled weights.

    Attributes:
        negative: the number of events with a negative weight.
        training: the number that fold 0 trains on.
        squares: the sum of the squared weights.
        magnitude: the sum of the absolute weights.
        heaviest: the largest of those, in falling order.
        held_out: the number of trainable events that each fold holds out.
    """

    def __init__(self, process: ProcessSettings, settings: EventSettings) -> None:
        self.process = process
        self._rule = fold_rule(settings)
        self.tallies: dict[str, Tally] = {}
        self.keys = EventKeys(settings.data, process)
        self.negative = 0
        self.training = 0
        self.squares = 0.0
        self.magnitude = 0.0
        self.heaviest: list[float] = []
        self.held_out = np.zeros(self._rule.folds, np.int64)

    def add(self, events: Events) -> None:
        weights = events.weight
        self.negative += int((weights < 0).sum())
        is_trained = self._rule.members(events.event_id, 0, "train", events.trainable)
        self.training += int(is_trained.sum())
        folds = events.fold if events.trainable is None else events.fold[events.trainable]
        self.held_out += np.bincount(folds[folds >= 0], minlength=len(self.held_out))
        self.squares += float(np.square(weights).sum())
        self.magnitude += float(np.abs(weights).sum())
        largest = np.sort(np.abs(weights))[-_HEAVY_EVENTS:].tolist()
        self.heaviest = heapq.nlargest(_HEAVY_EVENTS, self.heaviest + largest)
        self.keys.add(events)


def process_warnings(
    process: Totals, census: Census, row: Mapping[str, object], is_hidden: bool
) -> list[str]:
    """The warnings for a process with this `row` in the table. A hidden one's give no number."""
    if not is_hidden:
        return [*_of_weights(process, census), *_of_events(process, census, row)]
    if _repeats(process, census):
        return ["some events are exact repeats of others. Set drop_repeats: true."]
    return []


def _of_weights(process: Totals, census: Census) -> Iterator[str]:
    """Warn of weights that a few events dominate, or that are not scaled as was likely meant."""
    data = process.data
    settings = process.settings
    if process.total_weight <= 0:
        yield f"the weights sum to {process.total_weight:.4g}."
    running_sums = np.cumsum(census.heaviest)
    heavy = int(np.searchsorted(running_sums, census.magnitude / 2, "right")) + 1
    if heavy <= min(len(census.heaviest), process.events / 10):
        share = sum(census.heaviest[:heavy]) / census.magnitude
        yield f"{heavy} of {process.events:,} events carry {share:.0%} of the weight."
    weight = settings.weight or data.weight
    if settings.xsec and weight and settings.sum_of_weights is None and not data.generator_weight:
        columns = max(len(tally.weight_columns) for tally in process.tallies.values())
        if columns > 1 or not parse(weight).is_name:
            yield (
                f"xsec divides by the sum of the whole weight ({weight}), so a luminosity or scale "
                "factor in it cancels. Set data.generator_weight or sum_of_weights."
            )
    has_own_scale = settings.xsec or settings.sum_of_weights or settings.lumi
    if data.lumi != 1 and settings.role != "data" and not has_own_scale:
        yield f"it has no xsec, so its weights are multiplied by lumi ({data.lumi:g}) alone."


def _repeats(process: Totals, census: Census) -> str | None:
    """Words for the events that repeat others, if there are any that will not be dropped."""
    if process.settings.drop_repeats:
        return None
    ids = census.keys.ids
    repeated_ids = ids[is_repeat(ids)]
    if len(repeated_ids):
        example = f", such as {repeated_ids.min()}" if len(process.data.id_columns) == 1 else ""
        return f"{len(repeated_ids):,} duplicate event ids{example}."
    repeats = int(is_repeat(census.keys.rows.values).sum())
    if repeats > BEYOND_CHANCE * census.keys.repeats_by_chance():
        return f"{repeats:,} of {process.events:,} rows are exact repeats of others."
    return None


def _of_events(process: Totals, census: Census, row: Mapping[str, object]) -> Iterator[str]:
    """Warn of events that are repeated, in the files or by the training, or are not finite."""
    repeats = _repeats(process, census)
    if repeats:
        is_data = process.settings.role == "data"
        remedy = "Set drop_repeats: true." if is_data else "Is a file included twice?"
        yield f"{repeats} {remedy}"
    passes = row.get("repeats per epoch")
    if isinstance(passes, float) and passes >= _MANY_REPEATS:
        yield (
            f"its {census.training:,} training events are repeated {passes:,.0f} times per epoch, "
            "and will be learnt by heart. Lower its share, or merge it with another process."
        )
    nonfinite: Counter[str] = Counter()
    for tally in process.tallies.values():
        nonfinite += Counter(tally.nonfinite)
    if nonfinite:
        counts = listing(f"{name} {count:,}" for name, count in nonfinite.items())
        yield f"non-finite values in {counts}."
