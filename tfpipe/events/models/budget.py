"""The batch size, the number of steps and the rates, where the config leaves them to the data."""

import math
from typing import NamedTuple

from tfpipe.base.json_types import Json
from tfpipe.events.settings.model import EventTrainingSettings
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.settings import TrainingSettings

_REFERENCE_EVENTS = 14_000
_LEAST_STEPS = 200
_SMALLEST_BATCH = 256
_LARGEST_BATCH = 2048
_LEAST_EPOCHS = 4

# The learning rate of a training of up to so many steps. Beyond, it falls with their root.
_LEARNING_RATE = 0.08
_REFERENCE_STEPS = 550
# Rate times decay times steps: any training forgets as much (Wang and Aitchison 2024).
_FORGETTING = 4.4
_MOST_DECAY = 0.3
_LEAST_PROGRESS = 0.002


class _Budget(NamedTuple):
    """How long a training runs, and in what steps.

    Attributes:
        rows: how many it sees, up to the reference number of events.
        growth: the power of the number of events by which they grow beyond that.
        most_passes: the limit on the rows, in passes over the events.
        batch_factor: multiplies the batch size.
        epochs_per_pass, most_epochs: into how many epochs the steps are cut.
    """

    rows: int
    growth: float
    most_passes: int
    batch_factor: int
    epochs_per_pass: int
    most_epochs: int


# Muon's update costs the same for any batch, and makes better use of a large one.
_WITH_MUON = _Budget(
    rows=280_000, growth=0.45, most_passes=70, batch_factor=2, epochs_per_pass=4, most_epochs=12
)
_OTHERWISE = _Budget(
    rows=400_000, growth=0.55, most_passes=100, batch_factor=1, epochs_per_pass=2, most_epochs=20
)


def resolved_training(settings: EventSettings, events: int) -> TrainingSettings:
    """The training settings, with all filled in that the config leaves to the data.

    `events` are those of all folds. An epoch that the user asks for is one pass.
    """
    training = settings.training
    budget = _WITH_MUON if training.uses_muon else _OTHERWISE
    count = max(1.0, events * (1 - settings.split.test) * (1 - settings.split.stopping))
    batch_size = training.batch_size or _fitting_batch_size(count) * budget.batch_factor
    plan: Json = {"batch_size": batch_size}
    if training.batch_size is None:
        plan["batch_size"] = max(batch_size, settings.objective().least_batch_size)
    if training.epochs is None:
        plan |= _length(training, budget, count, batch_size)
        if _stops_when_flat_by_default(settings):
            plan["least_progress"] = _LEAST_PROGRESS
    planned: TrainingSettings = training.model_copy(update=plan)
    steps = planned.epochs * (planned.steps_per_epoch or count / planned.batch_size)
    rates = _rates(steps)
    left_open = {name: rate for name, rate in rates.items() if getattr(training, name) is None}
    return planned.model_copy(update=left_open)


def _fitting_batch_size(count: float) -> int:
    """The largest power of two up to the root of the number of events, within the limits."""
    size = 2 ** int(math.log2(count) / 2)
    return min(max(size, _SMALLEST_BATCH), _LARGEST_BATCH)


def _stops_when_flat_by_default(settings: EventSettings) -> bool:
    """Whether to stop unasked. Not if the user has said when to, as any callback may do."""
    training = settings.training
    default_patience = TrainingSettings().early_stopping_patience
    has_own_patience = training.early_stopping_patience != default_patience
    if training.least_progress is not None or has_own_patience or training.callbacks:
        return False
    return training.uses_muon and settings.can_stop_when_flat


def _rates(steps: float) -> dict[str, float]:
    """The learning rate and weight decay, to two digits so that people can read and repeat them."""
    rate = _LEARNING_RATE * min(1.0, _REFERENCE_STEPS / steps) ** 0.5
    decay = min(_FORGETTING / (rate * steps), _MOST_DECAY)
    return {"learning_rate": float(f"{rate:.2g}"), "weight_decay": float(f"{decay:.2g}")}


def _length(
    training: EventTrainingSettings, budget: _Budget, count: float, batch_size: int
) -> Json:
    """The epochs and their steps, for `count` training events in a fold."""
    rows = budget.rows * max(1, count / _REFERENCE_EVENTS) ** budget.growth
    rows = min(rows, budget.most_passes * count)
    effort = training.effort or 1
    steps = effort * max(_LEAST_STEPS, max(rows, count) / batch_size)
    if training.steps_per_epoch:
        return {"epochs": math.ceil(steps / training.steps_per_epoch)}
    epochs = round(budget.epochs_per_pass * effort * rows / count)
    epochs = min(max(epochs, _LEAST_EPOCHS), budget.most_epochs)
    return {"epochs": epochs, "steps_per_epoch": math.ceil(steps / epochs)}
